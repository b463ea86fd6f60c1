"""Batch norm in at most two launches each way."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from degnet_kernels.layers import batch_norm_kernels as kernels
from degnet_kernels.layers.maps import channels_last
from degnet_kernels.tiled.launch import Launch, cached_plan, ceil_div, floats

ROWS, BLOCK = 256, 32
MOST_PARTS: int = kernels.MOST_PARTS.value


def batch_norm(
    maps: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    epsilon: float,
    leak: float,
) -> Tensor:
    """`F.batch_norm` with float32 parameters. Negative results are multiplied by `leak`."""
    options = training, float(momentum), float(epsilon), float(leak)
    out: Tensor = _BatchNorm.apply(
        channels_last(maps), weight, bias, running_mean, running_variance, options
    )
    return out


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        maps: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_variance: Tensor | None,
        options: tuple[bool, float, float, float],
    ) -> Tensor:
        ctx.training, momentum, epsilon, ctx.leak = options
        out, moments = torch.empty_like(maps), floats(maps, 2, maps.shape[1])
        sums = floats(maps, 2, MOST_PARTS, maps.shape[1]) if ctx.training else None
        for launch in _plan(
            kernels.batch_norm_kernel, maps.shape, ctx.training,
            momentum=momentum, epsilon=epsilon, LEAK=ctx.leak, TRAINING=ctx.training,
        ):  # fmt: skip
            launch(maps, weight, bias, running_mean, running_variance, sums, out, moments)
        ctx.save_for_backward(maps, weight, bias, moments)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight, bias, moments = ctx.saved_tensors
        _, need_weight, need_bias, *_ = ctx.needs_input_grad
        d_maps = torch.empty_like(maps)
        d_weight = torch.empty_like(weight) if need_weight else None
        d_bias = torch.empty_like(bias) if need_bias else None
        summing = ctx.training or need_weight or need_bias
        sums = floats(maps, 2, MOST_PARTS, maps.shape[1]) if summing else None
        grad = channels_last(grad)
        for launch in _plan(
            kernels.batch_norm_backward_kernel, maps.shape, summing,
            LEAK=ctx.leak, TRAINING=ctx.training,
        ):  # fmt: skip
            launch(maps, weight, bias, moments, grad, sums, d_maps, d_weight, d_bias)
        return d_maps, d_weight, d_bias, None, None, None


@cached_plan
def _plan(kernel: Any, shape: torch.Size, summing: bool, **scalars: float) -> list[Launch]:
    channels = shape[1]
    rows = shape.numel() // channels
    span = ROWS * ceil_div(rows, ROWS * MOST_PARTS)
    if not summing:
        span, phases = ROWS, [(False, True)]
    elif rows <= 2 * ROWS:
        span, phases = 2 * ROWS, [(True, True)]
    else:
        phases = [(True, False), (False, True)]
    return [
        Launch(
            kernel, ceil_div(rows, span) * ceil_div(channels, BLOCK), warps=8, stages=1,
            rows=rows, channels=channels, span=span,
            SUM=sums, APPLY=applies, ROWS=ROWS, BLOCK=BLOCK, **scalars,
        )
        for sums, applies in phases
    ]  # fmt: skip
