"""Adam's update in one launch. PyTorch's gives each 65,536 weights to a single processor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from degnet_kernels.layers.adam_kernels import adam_kernel
from degnet_kernels.tiled.launch import Launch, cached_plan, ceil_div

BLOCK = 1024


def adam(
    weights: Sequence[Tensor],
    grads: Sequence[Tensor],
    means: Sequence[Tensor],
    squares: Sequence[Tensor],
    counts: Sequence[Tensor],
    rates: Sequence[Tensor],
    betas: tuple[float, float],
    epsilon: float,
) -> None:
    """One step in place, on dense float32 tensors that are laid out like their weights."""
    torch._foreach_add_(list(counts), 1)
    launch = _plan(tuple(each.numel() for each in weights), betas, epsilon)
    launch(*map(tuple, (weights, grads, means, squares, counts, rates)))


@cached_plan
def _plan(sizes: tuple[int, ...], betas: tuple[float, float], epsilon: float) -> Launch:
    return Launch(
        adam_kernel, sum(ceil_div(size, BLOCK) for size in sizes), sizes=sizes,
        BETA_1=float(betas[0]), BETA_2=float(betas[1]), EPSILON=epsilon, BLOCK=BLOCK,
    )  # fmt: skip
