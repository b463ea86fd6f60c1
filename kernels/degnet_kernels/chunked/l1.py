"""Plain and weighted ℓ1 distances in torch."""

from collections.abc import Iterator

import torch
from torch import Tensor

from degnet_kernels.chunked.rows import chunks, valid_rows, without_padding
from degnet_kernels.conventions import TINY, result_dtype

Chunk = tuple[slice, slice, slice]  # batch entries, rows of x, rows of y
MAX_COLUMNS = 256


def pairwise_l1(x: Tensor, y: Tensor, weighted: bool, keep: bool) -> tuple[Tensor, Tensor | None]:
    """The distances and, if `keep`, the 1 / ‖δ‖₂ that the weighted gradient needs."""
    x, y = _widen(x, y)
    distances = x.new_empty(*x.shape[:2], y.shape[1])
    inverse_norms = torch.empty_like(distances) if keep else None
    for chunk, delta in _differences(x, y):
        distances[chunk], inverse_norm = _reduce(delta.abs_(), weighted)
        if inverse_norms is not None and inverse_norm is not None:
            inverse_norms[chunk] = inverse_norm
    return distances, inverse_norms


def pairwise_l1_backward(
    grad: Tensor,
    x: Tensor,
    y: Tensor,
    distances: Tensor | None,
    inverse_norms: Tensor | None,
    need_dx: bool,
    need_dy: bool,
) -> tuple[Tensor | None, Tensor | None]:
    """Gradients of `pairwise_l1`; the two saved matrices are None for the plain distance."""
    x, y = _widen(x, y)
    gradients = _Gradients(x, y, need_dx, need_dy)
    for chunk, delta in _differences(x, y):
        if distances is None or inverse_norms is None:
            gradients.add(chunk, delta.sign_().mul_(grad[chunk][..., None]))
        else:
            slopes = _weighted_slopes(delta, grad[chunk], distances[chunk], inverse_norms[chunk])
            gradients.add(chunk, slopes)
    return gradients.dx, gradients.dy


def mean_l1(
    x: Tensor, y: Tensor, lengths: Tensor | None, weighted: bool, need_dx: bool, need_dy: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The mean distance of each batch entry, and its gradients."""
    x, y = _widen(x, y)
    valid, count = valid_rows(y, lengths)
    y = without_padding(y, valid)
    shares = without_padding((1 / (count * x.shape[1])).expand(-1, y.shape[1], 1), valid).mT
    row_means = x.new_zeros(x.shape[:2])
    gradients = _Gradients(x, y, need_dx, need_dy)
    for chunk, delta in _differences(x, y):
        entries, rows, columns = chunk
        share = shares[entries, :, columns]
        distance, inverse_norm = _reduce(delta.abs(), weighted)
        row_means[entries, rows].add_((distance * share).sum(-1))
        if not (need_dx or need_dy):
            continue
        if inverse_norm is None:
            gradients.add(chunk, delta.sign_().mul_(share[..., None]))
        else:
            gradients.add(chunk, _weighted_slopes(delta, share, distance, inverse_norm))
    return row_means.sum(-1), gradients.dx, gradients.dy


def _widen(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    dtype = result_dtype(x, y)
    return x.to(dtype).contiguous(), y.to(dtype).contiguous()


def _differences(x: Tensor, y: Tensor) -> Iterator[tuple[Chunk, Tensor]]:
    """Yield δ = xᵢ − yⱼ chunk by chunk, for the caller to overwrite."""
    m, width = y.shape[1:]
    for entries, rows in chunks(x, min(m, MAX_COLUMNS) * width):
        left = x[entries, rows, None]
        for start in range(0, m, MAX_COLUMNS):
            columns = slice(start, start + MAX_COLUMNS)
            yield (entries, rows, columns), left - y[entries, None, columns]


def _reduce(size: Tensor, weighted: bool) -> tuple[Tensor, Tensor | None]:
    """From |δ|, which is overwritten, to the distance and (if weighted) 1 / ‖δ‖₂."""
    if not weighted:
        return size.sum(-1), None
    inverse_norm = torch.linalg.vector_norm(size, dim=-1).clamp_min_(TINY**0.5).reciprocal_()
    return size.pow_(3).sum(-1).mul_(inverse_norm), inverse_norm


def _weighted_slopes(delta: Tensor, grad: Tensor, distance: Tensor, inverse_norm: Tensor) -> Tensor:
    """grad · ∂distance/∂δ = grad · δ (3|δ| − distance / ‖δ‖) / ‖δ‖."""
    slopes = delta.abs().sub_((distance * inverse_norm)[..., None], alpha=1 / 3)
    return slopes.mul_(delta).mul_((3 * grad * inverse_norm)[..., None])


class _Gradients:
    """Sums the slopes with respect to δ into whichever of dx and dy is wanted."""

    def __init__(self, x: Tensor, y: Tensor, need_dx: bool, need_dy: bool) -> None:
        self.dx = x.new_zeros(x.shape) if need_dx else None
        self.dy = y.new_zeros(y.shape) if need_dy else None

    def add(self, chunk: Chunk, slopes: Tensor) -> None:
        entries, rows, columns = chunk
        if self.dx is not None:
            self.dx[entries, rows].add_(slopes.sum(2))
        if self.dy is not None:
            self.dy[entries, columns].sub_(slopes.sum(1))
