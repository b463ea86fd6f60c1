"""Plain and weighted ℓ1 distances in torch."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from degnet_kernels.chunked.rows import chunk_elements, chunks, valid_rows, without_padding
from degnet_kernels.conventions import TINY, result_dtype

MAX_COLUMNS = 256
LONG_AXIS = 64
ALL_PAIRS = slice(None), slice(None), slice(None)
FEWEST_ROWS = 16  # each chunk adds to the gradient of all its columns, which few rows do not repay
CDIST_WIDTH = 128  # on narrower rows the one pass of `cdist` beats three vectorised ones
VECTOR_WIDTH = 16  # the gradient of `cdist` needs a vector of features for each core


def pairwise_l1(x: Tensor, y: Tensor, weighted: bool, keep: bool) -> tuple[Tensor, Tensor | None]:
    """The distances and, if `keep`, the 1 / ‖δ‖₂ that the weighted gradient needs."""
    x, y = _widen(x, y)
    if whole := _one_chunk(x, y, with_spare=weighted):
        distances, inverse_norms = whole.distances(weighted)
        return distances, inverse_norms if keep else None
    if x.is_cpu and not weighted and x.shape[2] < CDIST_WIDTH:
        return torch.cdist(x, y, p=1), None
    distances = x.new_empty(*x.shape[:2], y.shape[1])
    inverse_norms = torch.empty_like(distances) if keep else None
    for chunk in _differences(x, y, with_spare=weighted):
        distances[chunk.pairs], inverse_norm = chunk.distances(weighted)
        if inverse_norms is not None and inverse_norm is not None:
            inverse_norms[chunk.pairs] = inverse_norm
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
    weighted = distances is not None
    if whole := _one_chunk(x, y, with_spare=weighted):
        slopes = whole.slopes(grad, distances, inverse_norms)
        return slopes.sum(2) if need_dx else None, slopes.sum(1).neg_() if need_dy else None
    if x.is_cpu and not weighted and x.shape[2] >= VECTOR_WIDTH:
        return (
            _cdist_gradient(grad, x, y) if need_dx else None,
            _cdist_gradient(grad.mT, y, x) if need_dy else None,
        )
    dx, dy = _zeros_if(need_dx, x), _zeros_if(need_dy, y)
    for chunk in _differences(x, y, with_spare=weighted):
        saved = [t if t is None else t[chunk.pairs] for t in (distances, inverse_norms)]
        chunk.add_gradients(dx, dy, chunk.slopes(grad[chunk.pairs], *saved))
    return dx, dy


def mean_l1(
    x: Tensor, y: Tensor, lengths: Tensor | None, weighted: bool, need_dx: bool, need_dy: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The mean distance of each batch entry, and its gradients."""
    x, y = _widen(x, y)
    valid, count = valid_rows(y, lengths)
    y = without_padding(y, valid)
    shares = without_padding((1 / (count * x.shape[1])).expand(-1, y.shape[1], 1), valid).mT
    row_means = x.new_zeros(x.shape[:2])
    dx, dy = _zeros_if(need_dx, x), _zeros_if(need_dy, y)
    for chunk in _differences(x, y, with_spare=weighted or need_dx or need_dy):
        entries, rows, columns = chunk.pairs
        share = shares[entries, :, columns]
        distance, inverse_norm = chunk.distances(weighted)
        row_means[entries, rows].add_((distance * share).sum(-1))
        if need_dx or need_dy:
            chunk.add_gradients(dx, dy, chunk.slopes(share, distance, inverse_norm))
    return row_means.sum(-1), dx, dy


class _Chunk(NamedTuple):
    """δ = xᵢ − yⱼ for some of the pairs."""

    pairs: tuple[slice, slice, slice]  # batch entries, rows of x, rows of y
    delta: Tensor  # (entries, rows of x, rows of y, features), or with the last two swapped
    spare: Tensor  # room for intermediate results; δ itself, if that may be overwritten
    feature_axis: int

    def distances(self, weighted: bool) -> tuple[Tensor, Tensor | None]:
        """The distances and, if weighted, 1 / ‖δ‖₂."""
        _, delta, spare, axis = self
        if not weighted:
            return torch.abs(delta, out=spare).sum(axis), None
        inverse_norm = torch.mul(delta, delta, out=spare).sum(axis).clamp_min_(TINY).rsqrt_()
        return spare.mul_(delta).abs_().sum(axis).mul_(inverse_norm), inverse_norm

    def slopes(self, grad: Tensor, distance: Tensor | None, inverse_norm: Tensor | None) -> Tensor:
        """The gradient with respect to δ."""
        _, delta, spare, axis = self
        if distance is None or inverse_norm is None:
            slopes = delta.sign_()
        else:  # δ (3|δ| − distance / ‖δ‖) / ‖δ‖
            slopes = torch.abs(delta, out=spare)
            slopes.sub_((distance * inverse_norm).unsqueeze(axis), alpha=1 / 3).mul_(delta)
            grad = 3 * grad * inverse_norm
        return slopes.mul_(grad.unsqueeze(axis))

    def add_gradients(self, dx: Tensor | None, dy: Tensor | None, slopes: Tensor) -> None:
        (entries, rows, columns), axis = self.pairs, self.feature_axis
        if dx is not None:
            dx[entries, rows].add_(slopes.sum(2 if axis == 3 else 3))
        if dy is not None:
            dy[entries, columns].sub_(slopes.sum(1).movedim(axis - 1, 2))


def _one_chunk(x: Tensor, y: Tensor, with_spare: bool) -> _Chunk | None:
    """All pairs at once, if they nearly fit: cutting them up costs more than it saves."""
    m, width = y.shape[1:]
    if width < LONG_AXIS or x.numel() * m * (1 + with_spare) > 2 * chunk_elements(x):
        return None
    delta, spare = x.new_empty(2, *x.shape[:2], m, width).unbind() if with_spare else (None, None)
    delta = torch.sub(x.unsqueeze(2), y.unsqueeze(1), out=delta)
    return _Chunk(ALL_PAIRS, delta, delta if spare is None else spare, 3)


def _cdist_gradient(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Each core keeps to its own features, so unlike our chunks nothing moves between caches.

    Its sums are sequential, and short runs of columns keep their digits.
    """
    if y.shape[1] > MAX_COLUMNS:
        runs = zip(grad.split(MAX_COLUMNS, 2), y.split(MAX_COLUMNS, 1), strict=True)
        return reduce(Tensor.add_, (_cdist_gradient(part, x, columns) for part, columns in runs))
    unread_distances = grad = grad.contiguous()
    dx: Tensor = torch.ops.aten._cdist_backward.default(grad, x, y, 1.0, unread_distances)
    return dx


def _differences(x: Tensor, y: Tensor, with_spare: bool) -> Iterator[_Chunk]:
    m, width = y.shape[1:]
    per_pair = width * (1 + with_spare)
    fitting = chunk_elements(x) // (min(x.shape[1], FEWEST_ROWS) * per_pair)
    column_count = min(m, MAX_COLUMNS, max(1, fitting))
    # Torch vectorises along the last axis, so narrow rows give that place to the columns.
    if width >= min(column_count, LONG_AXIS):
        feature_axis, column_axis, left, right = 3, 2, x[:, :, None], y[:, None]
    else:
        feature_axis, column_axis, left, right = 2, 3, x[..., None], y.mT.contiguous()[:, None]
    # One allocation serves every chunk: fresh memory would cost more than the arithmetic.
    workspace = None
    for entries, rows in chunks(x, column_count * per_pair):
        these = left[entries, rows]
        for start in range(0, m, column_count):
            those = right[entries].narrow(column_axis, start, min(column_count, m - start))
            shape = (*these.shape[:2], *those.shape[2:])
            if workspace is None:
                workspace = x.new_empty(1 + with_spare, math.prod(shape))
            buffers = workspace[:, : math.prod(shape)].view(-1, *shape).unbind()
            delta = torch.sub(these, those, out=buffers[0])
            pairs = entries, rows, slice(start, start + column_count)
            yield _Chunk(pairs, delta, buffers[-1], feature_axis)


def _widen(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    dtype = result_dtype(x, y)
    return x.to(dtype).contiguous(), y.to(dtype).contiguous()


def _zeros_if(needed: bool, like: Tensor) -> Tensor | None:
    return like.new_zeros(like.shape) if needed else None
