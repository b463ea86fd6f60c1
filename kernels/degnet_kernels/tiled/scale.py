"""Turning the slopes of a reduction into gradients, for both inputs in one launch."""

import torch
from torch import Tensor

from degnet_kernels.tiled.launch import Launch, cached_plan, ceil_div
from degnet_kernels.tiled.scale_kernels import scale_kernel

BLOCK = 1024


def scale(
    grad: Tensor,
    x_slopes: Tensor | None,
    y_slopes: Tensor | None,
    x_dtype: torch.dtype,
    y_dtype: torch.dtype,
) -> tuple[Tensor | None, Tensor | None]:
    """Multiply each batch entry of the slopes by its `grad`, into the types of the inputs."""
    dx = None if x_slopes is None else torch.empty_like(x_slopes, dtype=x_dtype)
    dy = None if y_slopes is None else torch.empty_like(y_slopes, dtype=y_dtype)
    batch = grad.shape[0]
    x_size = 0 if dx is None else dx.numel() // batch
    y_size = 0 if dy is None else dy.numel() // batch
    _plan(batch, grad.stride(0), x_size, y_size)(grad, x_slopes, y_slopes, dx, dy)
    return dx, dy


@cached_plan
def _plan(batch: int, grad_stride: int, x_size: int, y_size: int) -> Launch:
    x_programs, y_programs = (batch * ceil_div(size, BLOCK) for size in (x_size, y_size))
    return Launch(
        scale_kernel, x_programs + y_programs,
        grad_stride=grad_stride, x_size=x_size, y_size=y_size, x_programs=x_programs, BLOCK=BLOCK,
    )  # fmt: skip
