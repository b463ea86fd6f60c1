"""Autograd for the three operations, on (B, rows, D) tensors."""

from typing import Any

import torch
from torch import Tensor

from degnet_kernels import chunked


class _Reduction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor | None, compute: Any, *options: Any) -> Any:
        value, dx, dy = compute(x, y, *options)
        ctx.save_for_backward(dx, dy)
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        slopes = [s if s is None else s * grad[:, None, None] for s in ctx.saved_tensors]
        return *slopes, None, None, None, None, None


class _Pairwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, weighted: bool, keep: bool) -> Any:
        distances, inverse_norms = chunked.pairwise_l1(x, y, weighted, keep)
        ctx.save_for_backward(x, y, distances if keep else None, inverse_norms)
        return distances

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, y, distances, inverse_norms = ctx.saved_tensors
        dx, dy = ctx.needs_input_grad[:2]
        return (
            *chunked.pairwise_l1_backward(grad, x, y, distances, inverse_norms, dx, dy),
            None,
            None,
        )


def _needs(x: Tensor | None) -> bool:
    return x is not None and x.requires_grad and torch.is_grad_enabled()


def pairwise_l1(x: Tensor, y: Tensor, weighted: bool) -> Any:
    return _Pairwise.apply(x, y, weighted, weighted and (_needs(x) or _needs(y)))


def mean_l1(x: Tensor, y: Tensor, lengths: Tensor | None, weighted: bool) -> Any:
    return _Reduction.apply(x, y, chunked.mean_l1, lengths, weighted, _needs(x), _needs(y))


def hsic(x: Tensor, y: Tensor | None, lengths: Tensor | None, bandwidth: float | None) -> Any:
    return _Reduction.apply(x, y, chunked.hsic, lengths, bandwidth, _needs(x), _needs(y))
