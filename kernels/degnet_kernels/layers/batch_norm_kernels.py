"""Triton kernels for batch norm and a leaky ReLU after it, on a matrix of (rows, channels).

A program has a span of rows and a block of channels. Each direction needs two sums over all rows,
so its kernel runs twice: to `SUM` each span, and to add the parts and `APPLY` them. With one span,
a single launch does both.
"""

import triton
import triton.language as tl

MOST_PARTS = tl.constexpr(128)


@triton.jit
def _share(
    rows: tl.tensor, channels: tl.tensor, span: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This program's part, where its rows stop, its channels, and which of those exist."""
    blocks = tl.cdiv(channels, BLOCK)
    part = tl.program_id(0) // blocks
    columns = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    return part, tl.minimum(part * span + span, rows), columns, columns < channels


@triton.jit
def _tile(
    first: tl.tensor, stop: tl.tensor, columns: tl.tensor, channels: tl.tensor, ROWS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    rows = first + tl.arange(0, ROWS)[:, None]
    return rows * channels + columns[None, :], (rows < stop) & (columns[None, :] < channels)


@triton.jit
def _load_or(
    values: tl.tensor, columns: tl.tensor, real: tl.tensor, default: tl.constexpr
) -> tl.tensor:
    if values is None:
        loaded = tl.full(columns.shape, default, tl.float32)
    else:
        loaded = tl.load(values + columns, real, default)
    return loaded


@triton.jit
def _store_part(
    sums: tl.tensor, part: tl.tensor, columns: tl.tensor, channels: tl.tensor,
    first: tl.tensor, second: tl.tensor,
) -> None:  # fmt: skip
    tl.store(sums + part * channels + columns, first, columns < channels)
    tl.store(sums + (MOST_PARTS + part) * channels + columns, second, columns < channels)


@triton.jit
def _add_parts(
    sums: tl.tensor, parts: tl.tensor, columns: tl.tensor, channels: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    offsets, inside = _tile(0, parts, columns, channels, MOST_PARTS)
    first = tl.load(sums + offsets, inside, 0.0)
    second = tl.load(sums + MOST_PARTS * channels + offsets, inside, 0.0)
    return tl.sum(first, 0), tl.sum(second, 0)


@triton.jit(do_not_specialize=["rows", "span"])
def batch_norm_kernel(
    maps: tl.tensor, weight: tl.tensor, bias: tl.tensor,
    running_mean: tl.tensor, running_variance: tl.tensor,
    sums: tl.tensor, out: tl.tensor, moments: tl.tensor,
    rows: tl.tensor, channels: tl.tensor, span: tl.tensor, momentum: tl.tensor, epsilon: tl.tensor,
    LEAK: tl.constexpr, TRAINING: tl.constexpr, SUM: tl.constexpr, APPLY: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """`moments` receives the mean and the inverse deviation that were applied."""
    part, stop, columns, real = _share(rows, channels, span, BLOCK)
    # Sums relative to the first row keep their digits when the mean dwarfs the deviation.
    origin = tl.load(maps + columns, real, 0.0).to(tl.float32)
    if SUM:
        totals = tl.zeros((ROWS, BLOCK), tl.float32)
        squares = tl.zeros((ROWS, BLOCK), tl.float32)
        for first in range(part * span, stop, ROWS):
            offsets, inside = _tile(first, stop, columns, channels, ROWS)
            shifted = tl.where(inside, tl.load(maps + offsets, inside) - origin[None, :], 0.0)
            totals += shifted
            squares += shifted * shifted
        total, square = tl.sum(totals, 0), tl.sum(squares, 0)
    elif TRAINING:
        total, square = _add_parts(sums, tl.cdiv(rows, span), columns, channels)
    if not APPLY:
        _store_part(sums, part, columns, channels, total, square)
    else:
        leading = real & (part == 0)
        mean = _load_or(running_mean, columns, real, 0.0)
        variance = _load_or(running_variance, columns, real, 1.0)
        if TRAINING:
            old_mean, old_variance = mean, variance
            mean = origin + total / rows
            variance = tl.maximum(square - total * total / rows, 0.0) / rows
            if running_mean is not None:
                unbiased = variance * rows / (rows - 1)
                new_mean = (1 - momentum) * old_mean + momentum * mean
                new_variance = (1 - momentum) * old_variance + momentum * unbiased
                tl.store(running_mean + columns, new_mean, leading)
                tl.store(running_variance + columns, new_variance, leading)
        inverse = tl.rsqrt(variance + epsilon)
        tl.store(moments + columns, mean, leading)
        tl.store(moments + channels + columns, inverse, leading)
        gain, shift = _load_or(weight, columns, real, 1.0), _load_or(bias, columns, real, 0.0)
        for first in range(part * span, stop, ROWS):
            offsets, inside = _tile(first, stop, columns, channels, ROWS)
            scores = (tl.load(maps + offsets, inside) - mean[None, :]) * inverse[None, :]
            values = scores * gain[None, :] + shift[None, :]
            tl.store(out + offsets, tl.where(values > 0, values, LEAK * values), inside)


@triton.jit
def _scores_and_slopes(
    maps: tl.tensor, grad: tl.tensor, inside: tl.tensor,
    mean: tl.tensor, inverse: tl.tensor, gain: tl.tensor, shift: tl.tensor, LEAK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """A tile's standard scores, and the gradient before the activation."""
    scores = (tl.load(maps, inside, 0.0) - mean[None, :]) * inverse[None, :]
    slopes = tl.load(grad, inside, 0.0).to(tl.float32)
    return scores, tl.where(scores * gain[None, :] + shift[None, :] > 0, slopes, LEAK * slopes)


@triton.jit(do_not_specialize=["rows", "span"])
def batch_norm_backward_kernel(
    maps: tl.tensor, weight: tl.tensor, bias: tl.tensor, moments: tl.tensor, grad: tl.tensor,
    sums: tl.tensor, d_maps: tl.tensor, d_weight: tl.tensor, d_bias: tl.tensor,
    rows: tl.tensor, channels: tl.tensor, span: tl.tensor,
    LEAK: tl.constexpr, TRAINING: tl.constexpr, SUM: tl.constexpr, APPLY: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    part, stop, columns, real = _share(rows, channels, span, BLOCK)
    mean = tl.load(moments + columns, real, 0.0)
    inverse = tl.load(moments + channels + columns, real, 0.0)
    gain, shift = _load_or(weight, columns, real, 1.0), _load_or(bias, columns, real, 0.0)
    if SUM:
        totals = tl.zeros((ROWS, BLOCK), tl.float32)
        products = tl.zeros((ROWS, BLOCK), tl.float32)
        for first in range(part * span, stop, ROWS):
            offsets, inside = _tile(first, stop, columns, channels, ROWS)
            scores, slopes = _scores_and_slopes(
                maps + offsets, grad + offsets, inside, mean, inverse, gain, shift, LEAK
            )
            totals += slopes
            products += slopes * scores
        total, product = tl.sum(totals, 0), tl.sum(products, 0)
    elif sums is not None:
        total, product = _add_parts(sums, tl.cdiv(rows, span), columns, channels)
    if not APPLY:
        _store_part(sums, part, columns, channels, total, product)
    else:
        if d_weight is not None:
            tl.store(d_weight + columns, product, real & (part == 0))
        if d_bias is not None:
            tl.store(d_bias + columns, total, real & (part == 0))
        for first in range(part * span, stop, ROWS):
            offsets, inside = _tile(first, stop, columns, channels, ROWS)
            scores, slopes = _scores_and_slopes(
                maps + offsets, grad + offsets, inside, mean, inverse, gain, shift, LEAK
            )
            if TRAINING:
                slopes -= (total / rows)[None, :] + scores * (product / rows)[None, :]
            tl.store(d_maps + offsets, slopes * (gain * inverse)[None, :], inside)
