"""The three operations with autograd, on (B, rows, D) tensors.

Tracers get the registered operators. Ordinary calls skip their dispatcher, which costs more than
a small kernel, and without gradients they skip autograd too.
"""

from typing import Any

import torch
from torch import Tensor

from degnet_kernels import chunked, gradients, ops
from degnet_kernels.chunked.l1 import LONG_AXIS
from degnet_kernels.dispatch import backend

PLAIN_TYPES = (Tensor, torch.nn.Parameter)
TINY_WORK = 200_000  # below this, any Python in the backward pass costs more than the arithmetic
CDIST_ROWS = 384  # over more rows, the gradient of `cdist` is slower than ours


def hsic(x: Tensor, y: Tensor | None, lengths: Tensor | None, bandwidth: float | None) -> Tensor:
    return _reduce("hsic", x, y, lengths, bandwidth)


def mean_l1(x: Tensor, y: Tensor, lengths: Tensor | None, weighted: bool) -> Tensor:
    return _reduce("mean_l1", x, y, lengths, weighted)


def pairwise_l1(x: Tensor, y: Tensor, weighted: bool) -> Tensor:
    need_gradient = _needs_gradient(x) or _needs_gradient(y)
    distances: Tensor
    if _traced(x):
        distances = ops.pairwise_l1(x, y, weighted, weighted and need_gradient)[0]
    elif not weighted and _suits_cdist(x, y):
        distances = torch.cdist(x, y, p=1)
    elif need_gradient:
        distances = PairwiseL1.apply(x, y, weighted)
    else:
        distances = backend(x, y).pairwise_l1(x, y, weighted, False)[0]
    return distances


def _reduce(
    name: str, x: Tensor, y: Tensor | None, lengths: Tensor | None, option: float | None
) -> Tensor:
    need_dx, need_dy = _needs_gradient(x), _needs_gradient(y)
    if _traced(x):
        value: Tensor = getattr(ops, name)(x, y, lengths, option, need_dx, need_dy)[0]
    elif need_dx or need_dy:
        value = Reduction.apply(x, y, name, (lengths, option, need_dx, need_dy))
    else:
        value = getattr(backend(x, y), name)(x, y, lengths, option, False, False)[0]
    return value


def _needs_gradient(x: Tensor | None) -> bool:
    return x is not None and x.requires_grad and torch.is_grad_enabled()


def _suits_cdist(x: Tensor, y: Tensor) -> bool:
    if not (x.is_cpu and x.dtype is y.dtype is torch.float32):
        return False
    (batch, n, width), m = x.shape, y.shape[1]
    tiny = batch * n * m * width <= TINY_WORK
    few_narrow_rows = width < LONG_AXIS and max(n, m) <= CDIST_ROWS
    return (tiny or few_narrow_rows) and backend(x, y) is chunked


def _traced(x: Tensor) -> bool:
    return torch.compiler.is_compiling() or type(x) not in PLAIN_TYPES


class Reduction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor | None, name: str, options: tuple[Any, ...]) -> Any:
        ctx.backend = backend(x, y)
        value, dx, dy = getattr(ctx.backend, name)(x, y, *options)
        gradients.save_slopes(ctx, x, y, (dx, dy))
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *gradients.reduction_gradients(ctx, grad, ctx.backend.scale), None, None


class PairwiseL1(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, weighted: bool) -> Any:
        ctx.backend = backend(x, y)
        distances, inverse_norms = ctx.backend.pairwise_l1(x, y, weighted, keep=weighted)
        gradients.save_pairs(ctx, x, y, distances, inverse_norms)
        return distances

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *gradients.pairwise_gradients(ctx, grad, ctx.backend.pairwise_l1_backward), None
