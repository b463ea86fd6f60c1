"""A small linear layer in one launch each way, where mixed precision takes PyTorch eight."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from degnet_kernels.layers.linear_kernels import linear_backward_kernel, linear_kernel
from degnet_kernels.tiled.launch import Launch, cached_plan, ceil_div

TILE, STEP = 32, 128


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, leak: float
) -> Tensor:
    """`F.linear`, multiplying in `dtype`. Negative results are multiplied by `leak`."""
    out: Tensor = _Linear.apply(x.contiguous(), weight.contiguous(), bias, dtype, float(leak))
    return out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, leak: float
    ) -> Tensor:
        out = x.new_empty((*x.shape[:-1], len(weight)), dtype=dtype)
        ctx.form = x.shape[:-1].numel(), *weight.shape, leak
        _plan_forward(*ctx.form)(x, weight, bias, out)
        ctx.save_for_backward(x, weight, bias, None if leak == 1 else out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, out = ctx.saved_tensors
        need_x, need_weight, need_bias, *_ = ctx.needs_input_grad
        need_weight |= need_bias  # the same programs make both
        dx = torch.empty_like(x) if need_x else None
        d_weight = torch.empty_like(weight) if need_weight else None
        d_bias = torch.empty_like(bias) if need_bias else None
        launch = _plan_backward(*ctx.form, need_x, need_weight)
        launch(x, weight, grad.contiguous(), out, dx, d_weight, d_bias)
        return dx, d_weight, d_bias, None, None


def _tiles(rows: int, columns: int) -> int:
    return ceil_div(rows, TILE) * ceil_div(columns, TILE)


def _stages(depth: int) -> int:
    return min(3, ceil_div(depth, STEP))


@cached_plan
def _plan_forward(rows: int, outputs: int, inputs: int, leak: float) -> Launch:
    return Launch(
        linear_kernel, _tiles(rows, outputs), stages=_stages(inputs),
        rows=rows, inputs=inputs, outputs=outputs, LEAK=leak, TILE=TILE, STEP=STEP,
    )  # fmt: skip


@cached_plan
def _plan_backward(
    rows: int, outputs: int, inputs: int, leak: float, need_x: bool, need_weight: bool
) -> Launch:
    x_programs = _tiles(rows, inputs) * need_x
    programs = x_programs + _tiles(outputs, inputs) * need_weight
    return Launch(
        linear_backward_kernel, programs, stages=_stages(max(outputs, rows * need_weight)),
        rows=rows, inputs=inputs, outputs=outputs, x_programs=x_programs,
        LEAK=leak, TILE=TILE, STEP=STEP,
    )  # fmt: skip
