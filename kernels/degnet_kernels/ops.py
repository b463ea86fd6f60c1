"""The operations as `torch.ops.degnet.*`, which tracers such as `torch.compile` keep whole.

An operator cannot return None, so an empty tensor stands for each result that was not asked for.
"""

from typing import Any

import torch
from torch import Tensor

from degnet_kernels import chunked, gradients
from degnet_kernels.conventions import result_dtype
from degnet_kernels.dispatch import backend


@torch.library.custom_op("degnet::hsic", mutates_args=())
def hsic(
    x: Tensor,
    y: Tensor | None,
    lengths: Tensor | None,
    bandwidth: float | None,
    need_dx: bool,
    need_dy: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    value, dx, dy = backend(x, y).hsic(x, y, lengths, bandwidth, need_dx, need_dy)
    return value, _or_empty(dx, value), _or_empty(dy, value)


@torch.library.custom_op("degnet::mean_l1", mutates_args=())
def mean_l1(
    x: Tensor, y: Tensor, lengths: Tensor | None, weighted: bool, need_dx: bool, need_dy: bool
) -> tuple[Tensor, Tensor, Tensor]:
    value, dx, dy = backend(x, y).mean_l1(x, y, lengths, weighted, need_dx, need_dy)
    return value, _or_empty(dx, value), _or_empty(dy, value)


@torch.library.custom_op("degnet::pairwise_l1", mutates_args=())
def pairwise_l1(x: Tensor, y: Tensor, weighted: bool, keep: bool) -> tuple[Tensor, Tensor]:
    distances, inverse_norms = backend(x, y).pairwise_l1(x, y, weighted, keep)
    return distances, _or_empty(inverse_norms, distances)


@torch.library.custom_op("degnet::pairwise_l1_backward", mutates_args=())
def pairwise_l1_backward(
    grad: Tensor,
    x: Tensor,
    y: Tensor,
    distances: Tensor | None,
    inverse_norms: Tensor | None,
    need_dx: bool,
    need_dy: bool,
) -> tuple[Tensor, Tensor]:
    backward = backend(x, y).pairwise_l1_backward
    dx, dy = backward(grad, x, y, distances, inverse_norms, need_dx, need_dy)
    return _or_empty(dx, x).to(x.dtype), _or_empty(dy, y).to(y.dtype)


def _or_empty(result: Tensor | None, like: Tensor) -> Tensor:
    return like.new_empty(0) if result is None else result


def _or_none(result: Tensor) -> Tensor | None:
    return None if result.ndim == 1 else result


def _fake_reduction(
    x: Tensor, y: Tensor | None, lengths: Tensor | None, option: Any, need_dx: bool, need_dy: bool
) -> tuple[Tensor, Tensor, Tensor]:
    value = x.new_empty(x.shape[0], dtype=result_dtype(x, y))
    dx = value.new_empty(x.shape if need_dx else (0,))
    return value, dx, value.new_empty(y.shape if need_dy and y is not None else (0,))


@pairwise_l1.register_fake
def _fake_pairwise(x: Tensor, y: Tensor, weighted: bool, keep: bool) -> tuple[Tensor, Tensor]:
    distances = x.new_empty((*x.shape[:2], y.shape[1]), dtype=result_dtype(x, y))
    return distances, distances.new_empty(distances.shape if keep else (0,))


@pairwise_l1_backward.register_fake
def _fake_pairwise_backward(
    grad: Tensor,
    x: Tensor,
    y: Tensor,
    distances: Tensor | None,
    inverse_norms: Tensor | None,
    need_dx: bool,
    need_dy: bool,
) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape if need_dx else (0,)), y.new_empty(y.shape if need_dy else (0,))


def _set_up_reduction(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    _, dx, dy = output
    ctx.mark_non_differentiable(dx, dy)
    gradients.save_slopes(ctx, inputs[0], inputs[1], (_or_none(dx), _or_none(dy)))


def _differentiate_reduction(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    # In plain torch, which the compiler can fuse with whatever comes next.
    return *gradients.reduction_gradients(ctx, grad, chunked.scale), None, None, None, None


def _set_up_pairwise(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, y, weighted, keep = inputs
    if weighted and not keep:
        raise ValueError("the gradient of the weighted distance needs keep=True")
    distances, inverse_norms = output
    ctx.mark_non_differentiable(inverse_norms)
    gradients.save_pairs(ctx, x, y, distances, _or_none(inverse_norms))


def _differentiate_pairwise(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    dx, dy = gradients.pairwise_gradients(ctx, grad, pairwise_l1_backward)
    need_dx, need_dy = ctx.needs_input_grad[:2]
    return dx if need_dx else None, dy if need_dy else None, None, None


pairwise_l1.register_autograd(_differentiate_pairwise, setup_context=_set_up_pairwise)
for _reduction in (hsic, mean_l1):
    _reduction.register_fake(_fake_reduction)
    _reduction.register_autograd(_differentiate_reduction, setup_context=_set_up_reduction)
