"""The problems that `profile_kernels` times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from degnet.errors import DegnetError, listed

OPERATIONS = ("l1", "weighted-l1", "mean-l1", "mean-weighted-l1", "hsic")
DTYPES = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Case:
    """One operation at one size: (classes, N, D) for `hsic`, else (classes, N, M, D)."""

    operation: str
    shape: tuple[int, ...]
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if self.operation not in OPERATIONS:
            raise DegnetError(f"No operation '{self.operation}'. Choose from {listed(OPERATIONS)}.")
        if self.dtype not in DTYPES:
            raise DegnetError(f"No dtype '{self.dtype}'. Choose from {listed(DTYPES)}.")
        axes = ("classes", "N", "D") if self.operation == "hsic" else ("classes", "N", "M", "D")
        if len(self.shape) != len(axes) or min(self.shape) < 1:
            raise DegnetError(f"{self.operation} takes the positive sizes {','.join(axes)}.")

    @classmethod
    def parse(cls, text: str) -> "Case":
        """Read the form `weighted-l1:10,32,7,120`."""
        operation, _, sizes = text.partition(":")
        try:
            shape = tuple(int(size) for size in sizes.split(","))
        except ValueError:
            raise DegnetError(f"{text!r} is not of the form hsic:10,32,128.") from None
        return cls(operation, shape)

    def __str__(self) -> str:
        return f"{self.operation}:{','.join(map(str, self.shape))}"

    @property
    def weighted(self) -> bool:
        return "weighted" in self.operation

    @property
    def mean(self) -> bool:
        return self.operation.startswith("mean")

    @property
    def pairs(self) -> int:
        classes, n = self.shape[:2]
        return classes * n * n if self.operation == "hsic" else math.prod(self.shape[:3])

    @property
    def elements(self) -> int:
        """Pairs times features, which the work is proportional to."""
        return self.pairs * self.shape[-1]

    def inputs(self, device: torch.device) -> list[Tensor]:
        """Seeded Gaussian inputs that all require gradients."""
        classes, *row_counts, width = self.shape
        generator = torch.Generator().manual_seed(0)
        return [
            torch.randn(classes, rows, width, generator=generator)
            .to(device, getattr(torch, self.dtype))
            .requires_grad_()
            for rows in row_counts
        ]


def _cases(l1: list[tuple[int, ...]], hsic: list[tuple[int, ...]]) -> tuple[Case, ...]:
    distances = [Case(operation, shape) for operation in ("weighted-l1", "l1") for shape in l1]
    return (*distances, *(Case("hsic", shape) for shape in hsic))


PRESETS = {
    "paper": (
        *_cases(l1=[(10, 32, 7, 120)], hsic=[(10, 32, 128)]),
        Case("mean-weighted-l1", (10, 32, 7, 120)),
    ),
    "large": _cases(
        l1=[(65, 256, 64, 512), (10, 1024, 1024, 128), (1, 4096, 4096, 256)],
        hsic=[(65, 256, 128), (10, 2048, 128), (1, 16384, 128)],
    ),
    "odd": _cases(
        l1=[(31, 777, 333, 64), (7, 1001, 515, 333), (3, 515, 257, 2048)],
        hsic=[(7, 3001, 64), (3, 4099, 333), (5, 1501, 2048)],
    ),
    "scaling": _cases(
        l1=[(1, n, n, 128) for n in (128, 512, 2048, 8192)],
        hsic=[(1, n, 128) for n in (256, 1024, 4096, 16384, 65536)],
    ),
    "cpu": _cases(
        l1=[(10, 32, 7, 120), (4, 256, 64, 256)],
        hsic=[(10, 32, 128), (2, 1024, 128)],
    ),
}


def preset_cases(name: str | None, device: torch.device) -> Sequence[Case]:
    name = name or ("large" if device.type == "cuda" else "cpu")
    if name not in PRESETS:
        raise DegnetError(f"Unknown preset '{name}'. Choose one of {listed(PRESETS)}.")
    return PRESETS[name]
