"""The public functions."""

import torch
from torch import Tensor

from degnet_kernels import autograd
from degnet_kernels.arguments import (
    Lengths,
    check_rows,
    checked_bandwidth,
    common_batch,
    flatten,
    flatten_lengths,
)
from degnet_kernels.conventions import result_dtype


def pairwise_l1(x: Tensor, y: Tensor, weighted: bool = False) -> Tensor:
    """The ℓ1 distance between every row of `x` and every row of `y`.

    Args:
        x: Shape (..., N, D).
        y: Shape (..., M, D). The leading axes of the two broadcast.
        weighted: Give Σ|δ|³ / ‖δ‖₂ in place of Σ|δ|. At δ = 0 it is 0, with gradient 0.

    Returns:
        Shape (..., N, M), in float32 unless an input is float64.
    """
    batch = common_batch(x, y, same_axis=-1)
    if not (x.numel() and y.numel()):
        return _zeros((*batch, x.shape[-2], y.shape[-2]), x, y)
    distances = autograd.pairwise_l1(flatten(x, batch), flatten(y, batch), bool(weighted))
    return _unflatten(distances, batch)


def mean_l1(x: Tensor, y: Tensor, weighted: bool = False, lengths: Lengths | None = None) -> Tensor:
    """The mean of `pairwise_l1` over all pairs, without storing the N × M matrix.

    Args:
        x: Shape (..., N, D).
        y: Shape (..., M, D). The leading axes of the two broadcast.
        weighted: As in `pairwise_l1`.
        lengths: Shape (...): how many rows of `y` are valid in each batch entry.

    Returns:
        Shape (...), in float32 unless an input is float64. The mean of no pairs is 0.
    """
    batch = common_batch(x, y, same_axis=-1)
    counts = flatten_lengths(lengths, batch, y)
    if not (x.numel() and y.numel()):
        return _zeros(batch, x, y)
    means = autograd.mean_l1(flatten(x, batch), flatten(y, batch), counts, bool(weighted))
    return _unflatten(means, batch)


def hsic(
    x: Tensor,
    y: Tensor | None = None,
    bandwidth: float | None = None,
    lengths: Lengths | None = None,
) -> Tensor:
    """The biased Hilbert-Schmidt independence criterion tr(KHLH) / (N − 1)², Gaussian kernels.

    Args:
        x: Shape (..., N, D).
        y: Shape (..., N, E), or None for `x` with itself. The leading axes broadcast.
        bandwidth: σ in exp(−‖a − b‖² / 2σ²). By default 2σ² is the mean squared distance over
            all N² pairs of each input and batch entry, and the gradient flows through it.
        lengths: Shape (...): how many rows are valid in each batch entry.

    Returns:
        Shape (...), in float32 unless an input is float64. Fewer than two rows give 0.
    """
    if y is None:
        check_rows("x", x)
        batch = x.shape[:-2]
    else:
        batch = common_batch(x, y, same_axis=-2)
    bandwidth = checked_bandwidth(bandwidth)
    counts = flatten_lengths(lengths, batch, x)
    if not (x.numel() and (y is None or y.numel())):
        return _zeros(batch, x, x if y is None else y)
    other = None if y is None else flatten(y, batch)
    return _unflatten(autograd.hsic(flatten(x, batch), other, counts, bandwidth), batch)


def _unflatten(result: Tensor, batch: torch.Size) -> Tensor:
    return result if len(batch) == 1 else result.reshape((*batch, *result.shape[1:]))


def _zeros(shape: tuple[int, ...], x: Tensor, y: Tensor) -> Tensor:
    """The result for empty input, joined to the graph so that backward gives zero gradients."""
    nothing = x[..., :0].sum() + y[..., :0].sum()
    return x.new_zeros(shape, dtype=result_dtype(x, y)) + nothing
