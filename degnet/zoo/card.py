"""Everything about a classifier but its weights."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from numbers import Integral
from typing import Any, Self

import numpy as np

from degnet.data.images import in_output_order
from degnet.data.pixels import Shape
from degnet.errors import DegnetError, listed
from degnet.limits import check_limit
from degnet.zoo.architectures import Architecture

CUSTOM = "custom"

ClassNames = Sequence[str] | Mapping[str, int] | Mapping[int, str]


def as_floats(values: Any) -> tuple[float, ...]:
    """From a number, a list, an array or a tensor."""
    return () if values is None else tuple(map(float, np.asarray(values).flat))


@dataclass(frozen=True)
class Card:
    arch: str
    classes: tuple[str, ...]
    size: int
    channels: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    features: str | None = None
    """The layer whose output is the semantic features; by default they are the embedding."""
    head: str | None = None
    """The layer whose input is the embedding; by default the last with an output per class."""

    def __post_init__(self) -> None:
        if not isinstance(self.size, Integral):
            raise DegnetError(f"The size is one number, the side of a square, not {self.size!r}.")
        object.__setattr__(self, "size", int(self.size))  # JSON cannot hold NumPy's
        check_limit("classes", len(self.classes), "The model", "Use a smaller label set.")
        check_limit("pixels a side of model input", self.size, "--size", "Choose a smaller one.")
        if len(self.classes) < 2:
            raise DegnetError(f"A classifier needs two classes or more, not {len(self.classes)}.")
        if repeated := [name for name, count in Counter(self.classes).items() if count > 1]:
            raise DegnetError(f"Class {listed(repeated)} is named twice. Give each its own name.")
        if self.size < 8 or self.channels not in (1, 3):
            raise DegnetError("--size must be at least 8, and --channels 1 or 3.")
        if {len(self.mean), len(self.std)} - {1, self.channels}:
            raise DegnetError("--mean and --std take one value, or one for each channel.")
        if min(self.std) <= 0 or not all(map(isfinite, self.mean + self.std)):
            raise DegnetError("--mean and --std must be finite, and --std above 0.")
        if max(self.mean + self.std) > 1:
            raise DegnetError("--mean and --std are for pixels in [0, 1]. Divide yours by 255.")

    @property
    def shape(self) -> Shape:
        return Shape(self.size, self.channels)

    @classmethod
    def of(
        cls,
        architecture: Architecture,
        classes: ClassNames,
        size: int | None = None,
        channels: int | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> Self:
        """What is not given comes from the architecture."""
        size = architecture.shape.size if size is None else size
        channels = architecture.shape.channels if channels is None else channels

        def usual(values: tuple[float, ...]) -> tuple[float, ...]:
            return values if len(values) == channels else (sum(values) / len(values),)

        return cls(
            architecture.name,
            tuple(map(str, in_output_order(classes))),
            size,
            channels,
            as_floats(mean) or usual(architecture.mean),
            as_floats(std) or usual(architecture.std),
            architecture.features,
        )
