"""Triton kernels for the ℓ1 distances.

Distances and their gradients both have the form of a matrix product, so both use its register
tiles. A tile has the shape (GROUPS, ROWS, LANES), its columns being GROUPS × LANES. Triton deals
threads out from the last axis, so each thread holds all the groups of a few rows: an outer product
that needs few loads. The reduced axis comes in front of those three and stays within a thread.
"""

import triton
import triton.language as tl

from degnet_kernels.tiled.shared_kernels import TINY, divide, program_index, valid_count

LONGEST_SUM = tl.constexpr(256)
"""Equal terms round alike, so the error of one running sum would grow with its length."""


@triton.constexpr_function
def _stages(rows: int) -> int:
    """Large tiles load ahead. Small ones take only a step or two, and would just start later."""
    return 3 if rows >= 32 else 1


@triton.jit
def _columns(first: tl.tensor, GROUPS: tl.constexpr, LANES: tl.constexpr) -> tl.tensor:
    return first + tl.arange(0, GROUPS)[:, None] * LANES + tl.arange(0, LANES)[None, :]


@triton.jit
def _tile(
    rows: tl.tensor, columns: tl.tensor, n: tl.tensor, m: tl.tensor, row_stride: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Offsets of a tile in a matrix, and the mask of its first `n` rows and `m` columns."""
    i, j = rows[None, :, None], columns[:, None, :]
    return i * row_stride + j, (i < n) & (j < m)


@triton.jit
def _add_up(total: tl.tensor, terms: tl.tensor) -> tl.tensor:
    """`total` + Σ `terms` along the first axis.

    Added in turn, each product is one multiply-add. The tree of `tl.sum` costs half as much again.
    """
    if terms.shape[0] > 8:
        total += tl.sum(terms, 0)
    else:
        # Triton cannot index registers, but a masked sum of integers compiles to nothing.
        bits = terms.to(tl.int32, bitcast=True)
        for turn in tl.static_range(terms.shape[0]):
            chosen = tl.arange(0, terms.shape[0])[:, None, None, None] == turn
            total += tl.sum(tl.where(chosen, bits, 0), 0).to(tl.float32, bitcast=True)
    return total


@triton.jit
def _threshold(values: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The line that is exactly ½ at each value, and outside (0, 1) at every other float.

    It rises away from zero. Clamped, it is a three-way comparison in one instruction.
    """
    # A power of two takes each size into (2²², 2²³], where floats are ½ apart. Zeros get 2¹⁰⁰.
    exponents = tl.maximum((tl.abs(values).to(tl.int32, bitcast=True) - 1) >> 23, 49)
    steepness = ((2 * 127 + 22 - exponents) << 23).to(tl.float32, bitcast=True)
    return tl.where(values < 0, -steepness, steepness), 0.5 - tl.abs(values) * steepness


@triton.jit
def _distance_tile(
    x: tl.tensor, y: tl.tensor, rows: tl.tensor, columns: tl.tensor,
    n: tl.tensor, m: tl.tensor, width: tl.tensor,
    WEIGHTED: tl.constexpr, STEP: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Distances from `rows` of x to `columns`, which are rows of y, and each pair's 1 / ‖δ‖₂."""
    total = tl.zeros((columns.shape[0], rows.shape[0], columns.shape[1]), tl.float32)
    squares = tl.zeros_like(total)
    i, j = rows[None, :], columns[None, :, :]
    for first in tl.range(0, width, STEP, num_stages=_stages(rows.shape[0])):
        k = (first + tl.arange(0, STEP))[:, None]
        left = tl.load(x + i * width + k, (i < n) & (k < width), 0.0)
        right = tl.load(y + j * width + k[:, :, None], (j < m) & (k[:, :, None] < width), 0.0)
        size = tl.abs(left.to(tl.float32)[:, None, :, None] - right.to(tl.float32)[:, :, None, :])
        if WEIGHTED:
            square = size * size
            squares = _add_up(squares, square)
            total = _add_up(total, square * size)
        else:
            total += tl.sum(size, 0)
    inverse_norm = tl.rsqrt(tl.maximum(squares, TINY))
    if WEIGHTED:
        total *= inverse_norm
    return total, inverse_norm


@triton.jit
def _slope_tile(
    own: tl.tensor, other: tl.tensor, rows: tl.tensor, features: tl.tensor,
    n: tl.tensor, width: tl.tensor, start: tl.tensor, stop: tl.tensor,
    grad: tl.tensor, grad_own_stride: tl.tensor, grad_other_stride: tl.tensor,
    distances: tl.tensor, inverse_norms: tl.tensor, own_stride: tl.tensor, other_stride: tl.tensor,
    STEP: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Σⱼ gradᵢⱼ · ∂distanceᵢⱼ/∂ownᵢ over rows `start` to `stop` of `other`.

    Distances are symmetric, so this serves for x and for y. A `grad` of None is all ones, and
    `distances` of None means the plain distance.
    """
    offsets, inside = _tile(rows, features, n, width, width)
    left = tl.load(own + offsets, inside, 0.0).to(tl.float32)
    total = tl.zeros_like(left)
    rise, intercept = _threshold(left)
    weights = tl.zeros((1, left.shape[1], left.shape[2]), tl.float32)
    i, k = rows[None, :], features[None, :, :]
    for first in tl.range(start, stop, STEP, num_stages=_stages(rows.shape[0])):
        j = (first + tl.arange(0, STEP).to(tl.int64))[:, None]
        right = tl.load(
            other + j[:, :, None] * width + k, (j[:, :, None] < stop) & (k < width), 0.0
        )
        right = right.to(tl.float32)[:, :, None, :]
        pairs = (i < n) & (j < stop)
        if grad is None:
            weight = pairs.to(tl.float32)
        else:
            weight = tl.load(grad + i * grad_own_stride + j * grad_other_stride, pairs, 0.0)
        if distances is None:
            beyond = tl.clamp(right * rise[None, :, :, :] + intercept[None, :, :, :], 0.0, 1.0)
            # Both sums have the tile's lanes: they then round alike, and ties cancel exactly.
            weight = tl.broadcast_to(
                weight[:, None, :, None], STEP, 1, left.shape[1], left.shape[2]
            )
            total = _add_up(total, beyond * weight)
            weights = _add_up(weights, weight)
        else:
            # The slope is δ (3|δ| − distance / ‖δ‖) / ‖δ‖.
            pair = i * own_stride + j * other_stride
            inverse_norm = tl.load(inverse_norms + pair, pairs, 0.0)
            weight *= inverse_norm
            linear = tl.load(distances + pair, pairs, 0.0) * inverse_norm * weight
            delta = left[None, :, :, :] - right
            factor = tl.abs(delta) * (3 * weight)[:, None, :, None] - linear[:, None, :, None]
            total = _add_up(total, delta * factor)
    if distances is None:  # sign δ = sign(left) · (1 − 2 beyond)
        total = tl.where(left < 0, -1.0, 1.0) * (weights - 2 * total)
    return total


@triton.jit
def pairwise_l1_kernel(
    x: tl.tensor, y: tl.tensor, distances: tl.tensor, inverse_norms: tl.tensor,
    n: tl.tensor, m: tl.tensor, width: tl.tensor,
    WEIGHTED: tl.constexpr,
    ROWS: tl.constexpr, GROUPS: tl.constexpr, LANES: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """One program per tile of pairs."""
    index, column_tile = divide(program_index(), tl.cdiv(m, GROUPS * LANES))
    entry, row_tile = divide(index, tl.cdiv(n, ROWS))
    rows = row_tile * ROWS + tl.arange(0, ROWS)
    columns = _columns(column_tile * (GROUPS * LANES), GROUPS, LANES)
    distance, inverse_norm = _distance_tile(
        x + entry * n * width, y + entry * m * width, rows, columns, n, m, width, WEIGHTED, STEP
    )
    offsets, inside = _tile(rows, columns, n, m, m)
    tl.store(distances + entry * n * m + offsets, distance, inside)
    if inverse_norms is not None:
        tl.store(inverse_norms + entry * n * m + offsets, inverse_norm, inside)


@triton.jit
def _pairwise_side(
    index: tl.tensor, own: tl.tensor, other: tl.tensor, out: tl.tensor,
    n: tl.tensor, m: tl.tensor, width: tl.tensor, span: tl.tensor,
    grad: tl.tensor, grad_entry_stride: tl.tensor,
    grad_own_stride: tl.tensor, grad_other_stride: tl.tensor,
    distances: tl.tensor, inverse_norms: tl.tensor, own_stride: tl.tensor, other_stride: tl.tensor,
    ROWS: tl.constexpr, GROUPS: tl.constexpr, LANES: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """One tile of the gradient of `own`, from one part of `other`; `out` is (B, parts, n, D)."""
    index, feature_tile = divide(index, tl.cdiv(width, GROUPS * LANES))
    slab, row_tile = divide(index, tl.cdiv(n, ROWS))
    entry, part = divide(slab, tl.cdiv(m, span))
    rows = row_tile * ROWS + tl.arange(0, ROWS)
    features = _columns(feature_tile * (GROUPS * LANES), GROUPS, LANES)
    if distances is not None:
        distances += entry * n * m
        inverse_norms += entry * n * m
    slopes = tl.zeros((GROUPS, ROWS, LANES), tl.float32)
    stop = tl.minimum(part * span + span, m)
    for first in range(part * span, stop, LONGEST_SUM):
        slopes += _slope_tile(
            own + entry * n * width, other + entry * m * width, rows, features,
            n, width, first, tl.minimum(first + LONGEST_SUM, stop),
            grad + entry * grad_entry_stride, grad_own_stride, grad_other_stride,
            distances, inverse_norms, own_stride, other_stride, STEP,
        )  # fmt: skip
    offsets, inside = _tile(rows, features, n, width, width)
    tl.store(out + slab * n * width + offsets, slopes, inside)


@triton.jit
def pairwise_l1_backward_kernel(
    x: tl.tensor, y: tl.tensor, grad: tl.tensor, distances: tl.tensor, inverse_norms: tl.tensor,
    dx: tl.tensor, dy: tl.tensor,
    n: tl.tensor, m: tl.tensor, width: tl.tensor,
    grad_entry_stride: tl.tensor, grad_x_stride: tl.tensor, grad_y_stride: tl.tensor,
    x_span: tl.tensor, y_span: tl.tensor, y_programs: tl.tensor,
    ROWS: tl.constexpr, GROUPS: tl.constexpr, LANES: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """Both gradients in one launch: the first `y_programs` programs make dy, the others dx."""
    index = program_index()
    if index < y_programs:
        if dy is not None:
            _pairwise_side(
                index, y, x, dy, m, n, width, y_span,
                grad, grad_entry_stride, grad_y_stride, grad_x_stride,
                distances, inverse_norms, 1, m, ROWS, GROUPS, LANES, STEP,
            )  # fmt: skip
    elif dx is not None:
        _pairwise_side(
            index - y_programs, x, y, dx, n, m, width, x_span,
            grad, grad_entry_stride, grad_x_stride, grad_y_stride,
            distances, inverse_norms, m, 1, ROWS, GROUPS, LANES, STEP,
        )  # fmt: skip


@triton.jit
def _mean_side(
    index: tl.tensor, own: tl.tensor, other: tl.tensor, sums: tl.tensor, out: tl.tensor,
    scratch: tl.tensor, own_lengths: tl.tensor, other_lengths: tl.tensor,
    n: tl.tensor, m: tl.tensor, width: tl.tensor, span: tl.tensor,
    WEIGHTED: tl.constexpr,
    ROWS: tl.constexpr, GROUPS: tl.constexpr, LANES: tl.constexpr, STEP: tl.constexpr,
    SLOPE_GROUPS: tl.constexpr, SLOPE_STEP: tl.constexpr,
) -> None:  # fmt: skip
    """What a tile of rows of `own` and one part of `other` add to the mean and its gradient."""
    COLUMNS: tl.constexpr = GROUPS * LANES
    slab, row_tile = divide(index, tl.cdiv(n, ROWS))
    entry, part = divide(slab, tl.cdiv(m, span))
    own += entry * n * width
    other += entry * m * width
    own_count = valid_count(own_lengths, entry, n)
    other_count = valid_count(other_lengths, entry, m)
    share = 1.0 / tl.maximum(1.0 * own_count * other_count, 1.0)
    rows = row_tile * ROWS + tl.arange(0, ROWS)
    start = part * span
    stop = tl.minimum(start + span, other_count)
    total = 0.0
    # At least one round, so that a part which is all padding still writes its zeros.
    for first in range(start, tl.maximum(stop, start + 1), COLUMNS):
        columns = _columns(first, GROUPS, LANES)
        distance, inverse_norm = _distance_tile(
            own, other, rows, columns, own_count, stop, width, WEIGHTED, STEP
        )
        offsets, pairs = _tile(rows, columns, own_count, stop, COLUMNS)
        total += tl.sum(tl.where(pairs, distance, 0.0))
        if out is not None:
            # Registers cannot be sliced, so the tile goes through this program's own scratch.
            distances = None
            inverse_norms = None
            if WEIGHTED:
                distances = scratch + (2 * program_index() - row_tile) * (ROWS * COLUMNS) - first
                inverse_norms = distances + ROWS * COLUMNS
                tl.store(distances + offsets, distance)
                tl.store(inverse_norms + offsets, inverse_norm)
                tl.debug_barrier()
            for first_feature in range(0, width, SLOPE_GROUPS * LANES):
                features = _columns(first_feature, SLOPE_GROUPS, LANES)
                slopes = _slope_tile(
                    own, other, rows, features, own_count, width,
                    first, tl.minimum(first + COLUMNS, stop),
                    None, 0, 0, distances, inverse_norms, COLUMNS, 1, SLOPE_STEP,
                )  # fmt: skip
                places, inside = _tile(rows, features, n, width, width)
                target = out + slab * n * width + places
                so_far = tl.load(target, inside & (first > start), 0.0)
                tl.store(target, so_far + slopes * share, inside)
            tl.debug_barrier()
    if sums is not None:
        tl.store(sums + index, total * share)


@triton.jit
def mean_l1_kernel(
    x: tl.tensor, y: tl.tensor, lengths: tl.tensor,
    sums: tl.tensor, dx: tl.tensor, dy: tl.tensor, scratch: tl.tensor,
    n: tl.tensor, m: tl.tensor, width: tl.tensor,
    x_span: tl.tensor, y_span: tl.tensor, y_programs: tl.tensor,
    WEIGHTED: tl.constexpr,
    ROWS: tl.constexpr, GROUPS: tl.constexpr, LANES: tl.constexpr, STEP: tl.constexpr,
    SLOPE_GROUPS: tl.constexpr, SLOPE_STEP: tl.constexpr,
) -> None:  # fmt: skip
    """The first `y_programs` programs make dy; the others make dx and a share of the mean each."""
    index = program_index()
    if index < y_programs:
        if dy is not None:
            _mean_side(
                index, y, x, None, dy, scratch, lengths, None, m, n, width, y_span,
                WEIGHTED, ROWS, GROUPS, LANES, STEP, SLOPE_GROUPS, SLOPE_STEP,
            )  # fmt: skip
    else:
        _mean_side(
            index - y_programs, x, y, sums, dx, scratch, None, lengths, n, m, width, x_span,
            WEIGHTED, ROWS, GROUPS, LANES, STEP, SLOPE_GROUPS, SLOPE_STEP,
        )  # fmt: skip
