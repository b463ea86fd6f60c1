"""Triton kernels for HSIC at any size, in the order that they run. No Gram matrix is stored.

Each input is first rewritten as `points`: centred, scaled to fill the range of float16, padded to
(N, WIDTH), and split into a high and a low float16 half. Three tensor-core products of the halves
give about the accuracy of one float32 product, and the passes over pairs load without masks.
"""

import triton
import triton.language as tl

from degnet_kernels.tiled.gaussian_kernels import (
    LN_2,
    decay_rate,
    load_relative,
    nonzero,
    normaliser,
    shifted_kernel,
)
from degnet_kernels.tiled.shared_kernels import TINY, divide, program_index, valid_count

POINTS_NORM = tl.constexpr(2.0**15)  # of a whole batch entry, so no coordinate can overflow


@triton.jit
def _split(values: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    high = values.to(tl.float16)
    return high, (values - high.to(tl.float32)).to(tl.float16)


@triton.jit
def _split_dot(
    a_high: tl.tensor, a_low: tl.tensor, b_high: tl.tensor, b_low: tl.tensor, total: tl.tensor
) -> tl.tensor:
    return tl.dot(a_high, b_high, tl.dot(a_high, b_low, tl.dot(a_low, b_high, total)))


@triton.jit
def _load_halves(
    points: tl.tensor, first_row: tl.tensor, first_feature: tl.tensor,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    offsets = tl.arange(0, ROWS)[:, None] * (2 * WIDTH) + tl.arange(0, BLOCK)[None, :]
    corner = points + first_row * (2 * WIDTH) + first_feature
    return tl.load(corner + offsets), tl.load(corner + WIDTH + offsets)


@triton.jit
def _sum_all(values: tl.tensor, size: tl.tensor) -> tl.tensor:
    total = tl.zeros((512,), tl.float32)
    for first in range(0, size, 512):
        items = first + tl.arange(0, 512)
        total += tl.load(values + items, items < size, 0.0)
    return tl.sum(total)


@triton.jit
def _sum_parts(
    first_part: tl.tensor, inside: tl.tensor, parts: tl.tensor, stride: tl.tensor
) -> tl.tensor:
    total = tl.load(first_part, inside, 0.0)
    for part in range(1, parts):
        total += tl.load(first_part + tl.cast(part, tl.int64) * stride, inside, 0.0)
    return total


@triton.jit
def _exponents(
    points: tl.tensor, squares: tl.tensor, rate: tl.tensor, row: tl.tensor, column: tl.tensor,
    TILE: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """The tile of log₂ K with its corner at (`row`, `column`), and the mask of K's diagonal."""
    products = tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, WIDTH, BLOCK):
        left_high, left_low = _load_halves(points, row, first, TILE, WIDTH, BLOCK)
        right_high, right_low = _load_halves(points, column, first, TILE, WIDTH, BLOCK)
        products = _split_dot(
            left_high, left_low, tl.trans(right_high), tl.trans(right_low), products
        )
    span = tl.arange(0, TILE)
    exponents = products * (2 * rate) - tl.load(squares + row + span)[:, None]
    exponents -= tl.load(squares + column + span)[None, :]
    diagonal = tl.where(row == column, span, -1)[:, None] == span[None, :]
    return tl.where(diagonal, 0.0, tl.minimum(exponents, 0.0)), diagonal


@triton.jit
def _centre(
    kernel: tl.tensor, offsets: tl.tensor, row: tl.tensor, column: tl.tensor, TILE: tl.constexpr
) -> tl.tensor:
    """From a tile of K to that of HKH."""
    span = tl.arange(0, TILE)
    return (
        kernel - tl.load(offsets + row + span)[:, None] - tl.load(offsets + column + span)[None, :]
    )


@triton.jit
def _strip(
    lengths: tl.tensor, n: tl.tensor, padded: tl.tensor, span: tl.tensor, TILE: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This program's tile of rows and its part of the columns, as rows of the padded batch.

    A part that is all padding keeps one tile, so that it still writes its zeros.
    """
    slab, row_tile = divide(program_index(), padded // TILE)
    entry, part = divide(slab, tl.cdiv(n, span))
    end = entry * padded + valid_count(lengths, entry, n)
    start = entry * padded + part * span
    stop = tl.maximum(tl.minimum(start + span, end), start + 1)
    return entry, entry * padded + row_tile * TILE, start, stop, end


@triton.jit
def moments_kernel(
    x: tl.tensor, lengths: tl.tensor, moments: tl.tensor, n: tl.tensor, width: tl.tensor,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The mean and the scatter Σ(x − mean)² of each feature; `moments` is (B, 2, D)."""
    entry, block = divide(program_index(), tl.cdiv(width, BLOCK))
    count = valid_count(lengths, entry, n)
    features = block * BLOCK + tl.arange(0, BLOCK)
    x += entry * n * width
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    for first in range(0, count, ROWS):
        values, valid = load_relative(x, first + tl.arange(0, ROWS), features, count, width)
        total += values
    mean = tl.sum(total, 0) / tl.maximum(count, 1)
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    for first in range(0, count, ROWS):
        values, valid = load_relative(x, first + tl.arange(0, ROWS), features, count, width)
        values = tl.where(valid, values - mean[None, :], 0.0)
        total += values * values
    tl.store(moments + 2 * entry * width + features, mean, features < width)
    tl.store(moments + (2 * entry + 1) * width + features, tl.sum(total, 0), features < width)


@triton.jit
def points_kernel(
    x: tl.tensor, lengths: tl.tensor, moments: tl.tensor,
    points: tl.tensor, squares: tl.tensor, scalars: tl.tensor,
    n: tl.tensor, width: tl.tensor, padded: tl.tensor, precision: tl.tensor,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The points, their squared norms times the decay rate, and each entry's (rate, scale)."""
    entry, row_tile = divide(program_index(), padded // ROWS)
    count = valid_count(lengths, entry, n)
    rows = row_tile * ROWS + tl.arange(0, ROWS)
    x += entry * n * width
    moments += 2 * entry * width
    scatter = nonzero(_sum_all(moments + width, width))
    scale = POINTS_NORM * tl.rsqrt(scatter)
    rate = decay_rate(precision, scatter, count) / scale / scale
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    for first in range(0, WIDTH, BLOCK):
        features = first + tl.arange(0, BLOCK)
        values, valid = load_relative(x, rows, features, count, width)
        mean = tl.load(moments + features, features < width, 0.0)
        values = tl.where(valid, (values - mean[None, :]) * scale, 0.0)
        total += values * values
        high, low = _split(values)
        target = points + (entry * padded + rows[:, None]) * (2 * WIDTH) + features[None, :]
        tl.store(target, high)
        tl.store(target + WIDTH, low)
    tl.store(squares + entry * padded + rows, tl.sum(total, 1) * rate)
    tl.store(scalars + 2 * entry, rate, row_tile == 0)
    tl.store(scalars + 2 * entry + 1, scale, row_tile == 0)


@triton.jit
def row_sums_kernel(
    points: tl.tensor, squares: tl.tensor, scalars: tl.tensor, lengths: tl.tensor, sums: tl.tensor,
    n: tl.tensor, padded: tl.tensor, span: tl.tensor, precision: tl.tensor,
    TILE: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The first pass over pairs: row sums of K, as (B, parts, padded)."""
    entry, row, start, stop, end = _strip(lengths, n, padded, span, TILE)
    rate = tl.load(scalars + 2 * entry)
    total = tl.zeros((TILE,), tl.float32)
    for column in range(start, stop, TILE):
        exponents, _ = _exponents(points, squares, rate, row, column, TILE, WIDTH, BLOCK)
        valid = tl.arange(0, TILE)[None, :] < (end - column).to(tl.int32)
        total += tl.sum(tl.where(valid, shifted_kernel(exponents, precision), 0.0), 1)
    tl.store(sums + program_index() * TILE + tl.arange(0, TILE), total)


@triton.jit
def offsets_kernel(
    sums: tl.tensor, lengths: tl.tensor, offsets: tl.tensor,
    n: tl.tensor, padded: tl.tensor, parts: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The o in (HKH)ᵢⱼ = Kᵢⱼ − oᵢ − oⱼ: each row's mean less half the mean of all."""
    entry = program_index()
    count = valid_count(lengths, entry, n)
    share = 1.0 / tl.maximum(count, 1)
    sums += entry * parts * padded
    total = tl.zeros((BLOCK,), tl.float32)
    for first in range(0, count, BLOCK):
        rows = first + tl.arange(0, BLOCK)
        total += _sum_parts(sums + rows, rows < count, parts, padded)
    half_mean = 0.5 * tl.sum(total) * share * share
    for first in range(0, padded, BLOCK):
        rows = first + tl.arange(0, BLOCK)
        means = _sum_parts(sums + rows, rows < count, parts, padded) * share
        tl.store(offsets + entry * padded + rows, means - half_mean, rows < padded)


@triton.jit
def centred_products_kernel(
    points: tl.tensor, squares: tl.tensor, scalars: tl.tensor, offsets: tl.tensor,
    other_points: tl.tensor, other_squares: tl.tensor, other_scalars: tl.tensor,
    other_offsets: tl.tensor, lengths: tl.tensor,
    traces: tl.tensor, radials: tl.tensor, pull_sums: tl.tensor, pulled: tl.tensor,
    n: tl.tensor, padded: tl.tensor, span: tl.tensor, precision: tl.tensor,
    TILE: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
    OTHER_WIDTH: tl.constexpr, OTHER_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The second pass over pairs: Σ HKH ∘ HLH, in which nothing cancels, and the gradient's sums.

    With pull = K ∘ HLH those are Σⱼ pullᵢⱼ pointⱼ, Σⱼ pullᵢⱼ and Σ pull ∘ log₂ K.
    """
    entry, row, start, stop, end = _strip(lengths, n, padded, span, TILE)
    rate = tl.load(scalars + 2 * entry)
    out_rows = program_index() * TILE + tl.arange(0, TILE)
    out_offsets = out_rows[:, None] * WIDTH + tl.arange(0, BLOCK)[None, :]
    trace = tl.zeros((TILE,), tl.float32)
    radial = tl.zeros((TILE,), tl.float32)
    pull_sum = tl.zeros((TILE,), tl.float32)
    resident = tl.zeros((TILE, BLOCK), tl.float32)
    for column in range(start, stop, TILE):
        valid = tl.arange(0, TILE)[None, :] < (end - column).to(tl.int32)
        exponents, diagonal = _exponents(points, squares, rate, row, column, TILE, WIDTH, BLOCK)
        centred = _centre(shifted_kernel(exponents, precision), offsets, row, column, TILE)
        if other_points is None:
            other = centred
        else:
            other_exponents, _ = _exponents(
                other_points, other_squares, tl.load(other_scalars + 2 * entry), row, column,
                TILE, OTHER_WIDTH, OTHER_BLOCK,
            )  # fmt: skip
            other_kernel = shifted_kernel(other_exponents, precision)
            other = _centre(other_kernel, other_offsets, row, column, TILE)
        other = tl.where(valid, other, 0.0)
        trace += tl.sum(centred * other, 1)
        if pulled is not None:
            pull = tl.where(diagonal, 0.0, tl.exp2(exponents) * other)
            pull_sum += tl.sum(pull, 1)
            radial += tl.sum(pull * exponents, 1)
            peak = tl.maximum(tl.max(tl.abs(pull), 1), TINY)  # brings each row into float16's range
            pull_high, pull_low = _split(pull * (1.0 / peak)[:, None])
            for first in range(0, WIDTH, BLOCK):
                high, low = _load_halves(points, column, first, TILE, WIDTH, BLOCK)
                # Tensor cores round toward zero, so the long sum is kept outside them.
                step = _split_dot(pull_high, pull_low, high, low, tl.zeros_like(resident))
                if WIDTH == BLOCK:
                    resident += step * peak[:, None]
                else:  # too wide for registers: add to this program's own rows in memory
                    so_far = tl.load(pulled + out_offsets + first, column > start, 0.0)
                    tl.store(pulled + out_offsets + first, so_far + step * peak[:, None])
            if WIDTH != BLOCK:
                tl.debug_barrier()
    valid_rows = row + tl.arange(0, TILE) < end
    tl.store(traces + program_index(), tl.sum(tl.where(valid_rows, trace, 0.0)))
    if pulled is not None:
        tl.store(radials + program_index(), tl.sum(tl.where(valid_rows, radial, 0.0)))
        tl.store(pull_sums + out_rows, pull_sum)
        if WIDTH == BLOCK:
            tl.store(pulled + out_offsets, resident)


@triton.jit
def finish_kernel(
    points: tl.tensor, scalars: tl.tensor, lengths: tl.tensor,
    traces: tl.tensor, radials: tl.tensor, pull_sums: tl.tensor, pulled: tl.tensor,
    values: tl.tensor, dx: tl.tensor,
    n: tl.tensor, width: tl.tensor, padded: tl.tensor, parts: tl.tensor, strips: tl.tensor,
    blocks: tl.tensor, precision: tl.tensor,
    SIDES: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Add up the parts: the value, and one block of dxᵢ ∝ Σⱼ pullᵢⱼ (pointⱼ − pointᵢ)."""
    entry, block = divide(program_index(), blocks)
    count = valid_count(lengths, entry, n)
    if block == 0:
        tl.store(values + entry, _sum_all(traces + entry * strips, strips) * normaliser(count))
    if dx is not None:
        row_tile, feature_tile = divide(block, WIDTH // BLOCK)
        rows = row_tile * ROWS + tl.arange(0, ROWS)
        features = feature_tile * BLOCK + tl.arange(0, BLOCK)
        part_rows = entry * parts * padded + rows
        own = _sum_parts(pull_sums + part_rows, rows < count, parts, padded)
        if precision is None:  # the default bandwidth undoes any change of scale
            own += _sum_all(radials + entry * strips, strips) * LN_2 / tl.maximum(count, 1)
        others = _sum_parts(
            pulled + part_rows[:, None] * WIDTH + features[None, :],
            rows[:, None] < count, parts, tl.cast(padded, tl.int64) * WIDTH,
        )  # fmt: skip
        high, low = _load_halves(
            points, entry * padded + row_tile * ROWS, feature_tile * BLOCK, ROWS, WIDTH, BLOCK
        )
        gradient = others - own[:, None] * (high.to(tl.float32) + low.to(tl.float32))
        factor = tl.load(scalars + 2 * entry) * tl.load(scalars + 2 * entry + 1)
        factor *= SIDES * 4 * LN_2 * normaliser(count)
        inside = (rows[:, None] < n) & (features[None, :] < width)
        target = dx + (entry * n + rows[:, None]) * width + features[None, :]
        tl.store(target, gradient * factor, inside)
