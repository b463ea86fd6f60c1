"""The generator's two formulas on float32, in one launch each way. PyTorch takes twenty."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from degnet_kernels.layers.formula_kernels import squared_doubt_kernel, squash_kernel
from degnet_kernels.tiled.launch import Launch, cached_plan, ceil_div, floats, power_of_two

BLOCK = 1024
MOST_LOGITS = 1 << 13


def squash(drawn: Tensor, reach: float) -> Tensor:
    """0.5 + `reach` · tanh, clamped to [0, 1]."""
    launch = _plan_squash(drawn.numel(), reach)
    pixels: Tensor = _WithSlopes.apply(drawn.contiguous(), drawn.shape, launch)
    return pixels


def squared_doubt(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean of (p − 1)² for each label's probability p, from up to `MOST_LOGITS` logits."""
    launch = _plan_doubt(*logits.shape)
    mean: Tensor = _WithSlopes.apply(logits.contiguous(), (), launch, labels.contiguous())
    return mean


class _WithSlopes(torch.autograd.Function):
    """A scalar or an elementwise result, whose kernel also gives the slopes."""

    @staticmethod
    def forward(
        ctx: Any, input: Tensor, shape: tuple[int, ...], launch: Callable[..., None], *more: Tensor
    ) -> Tensor:
        value, slopes = floats(input, *shape), torch.empty_like(input)
        launch(input, *more, value, slopes)
        ctx.save_for_backward(slopes)
        return value

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad * ctx.saved_tensors[0], *[None] * (len(ctx.needs_input_grad) - 1)


@cached_plan
def _plan_squash(size: int, reach: float) -> Launch:
    return Launch(squash_kernel, ceil_div(size, BLOCK), size=size, REACH=reach, BLOCK=BLOCK)


@cached_plan
def _plan_doubt(rows: int, classes: int) -> Launch:
    padded = power_of_two(classes, 16, MOST_LOGITS)
    return Launch(
        squared_doubt_kernel, 1, warps=16,
        rows=rows, classes=classes, ROWS=max(1, MOST_LOGITS // 4 // padded), CLASSES=padded,
    )  # fmt: skip
