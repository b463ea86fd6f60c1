"""The plain formulas on (B, rows, D) tensors, which store every pair. They are the baseline."""

import torch
from torch import Tensor

from degnet_kernels.conventions import TINY


def pairwise_l1(x: Tensor, y: Tensor, weighted: bool = False) -> Tensor:
    size = (x.float()[:, :, None] - y.float()[:, None]).abs()
    if not weighted:
        return size.sum(-1)
    squares = size * size
    return (squares * size).sum(-1) * squares.sum(-1).clamp_min(TINY).rsqrt()


def mean_l1(x: Tensor, y: Tensor, weighted: bool = False, lengths: Tensor | None = None) -> Tensor:
    distances = pairwise_l1(x, y, weighted)
    if lengths is None:
        return distances.mean((1, 2))
    valid = torch.arange(y.shape[1], device=y.device) < lengths[:, None]
    return (distances.mean(1) * valid).sum(1) / lengths


def hsic(x: Tensor) -> Tensor:
    z = standardised(x)
    squares = z.square().sum(-1, keepdim=True)
    kernel = (2 * (z @ z.mT) - squares - squares.mT).exp()
    return centred_trace(kernel.square().sum(-1), kernel.sum(-1))


def standardised(x: Tensor) -> Tensor:
    """The z for which K = exp(−‖zᵢ − zⱼ‖²) under the default bandwidth."""
    x = x.float()
    x = x - x.mean(1, keepdim=True)
    return x * (2 * x.square().sum((1, 2), keepdim=True) / x.shape[1]).clamp_min(TINY).rsqrt()


def centred_trace(square_sums: Tensor, row_sums: Tensor) -> Tensor:
    """tr(KHKH) / (N − 1)² from the row sums of K² and of K."""
    n = row_sums.shape[1]
    trace = square_sums.sum(1) - 2 / n * row_sums.square().sum(1) + (row_sums.sum(1) / n).square()
    return trace / max(n - 1, 1) ** 2
