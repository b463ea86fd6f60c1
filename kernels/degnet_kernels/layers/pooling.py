"""2 × 2 max pooling that remembers each choice in one byte, where PyTorch takes eight."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from degnet_kernels.layers.maps import channels_last, empty_maps
from degnet_kernels.layers.pooling_kernels import pool_kernel, unpool_kernel
from degnet_kernels.tiled.launch import Launch, cached_plan, ceil_div

BLOCK = 1024


def max_pool(maps: Tensor) -> Tensor:
    """`F.max_pool2d(maps, 2)`, for an even height and width."""
    pooled: Tensor = _MaxPool.apply(maps)
    return pooled


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> Tensor:
        batch, channels, height, width = ctx.shape = maps.shape
        pooled = empty_maps(maps, (batch, channels, height // 2, width // 2), maps.dtype)
        choices = torch.empty_like(pooled, dtype=torch.int8)
        _plan(pool_kernel, pooled.shape)(channels_last(maps), pooled, choices)
        ctx.save_for_backward(choices)
        return pooled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        out = empty_maps(grad, ctx.shape, grad.dtype)
        _plan(unpool_kernel, grad.shape)(channels_last(grad), *ctx.saved_tensors, out)
        return out


@cached_plan
def _plan(kernel: Any, pooled: torch.Size) -> Launch:
    size = pooled.numel()
    return Launch(
        kernel, ceil_div(size, BLOCK), size=size, WIDTH=pooled[3], CHANNELS=pooled[1], BLOCK=BLOCK
    )
