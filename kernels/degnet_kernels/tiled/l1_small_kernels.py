"""The mean ℓ1 distance and its gradients in one launch, for classes that fit in registers.

A matrix is a tuple of tiles, each of LANES features. Few threads then share a row, so its sums
take few exchanges.
"""

import triton
import triton.language as tl

from degnet_kernels.tiled.shared_kernels import TINY, divide, program_index, valid_count


@triton.jit
def _load_tiles(
    rows: tl.tensor, wanted: tl.tensor, width: tl.tensor, TILES: tl.constexpr, LANES: tl.constexpr
) -> tl.tuple:
    tiles: tl.tuple = ()
    for tile in tl.static_range(TILES):
        features = tile * LANES + tl.arange(0, LANES)[None, :]
        tiles += (tl.load(rows + features, wanted & (features < width), 0.0).to(tl.float32),)
    return tiles


@triton.jit
def _store_tile(
    rows: tl.tensor, tile: tl.constexpr, values: tl.tensor, wanted: tl.tensor, width: tl.tensor
) -> None:
    features = tile * values.shape[1] + tl.arange(0, values.shape[1])[None, :]
    tl.store(rows + features, values, wanted & (features < width))


@triton.jit
def _add_pairs(
    left: tl.tuple, right: tl.tuple, slopes: tl.tuple, WEIGHTED: tl.constexpr
) -> tuple[tl.tensor, tl.tuple]:
    """The distances between matching rows, and `slopes` plus those with respect to `left`."""
    totals, squares = tl.zeros_like(left[0]), tl.zeros_like(left[0])
    for tile in tl.static_range(len(left)):
        size = tl.abs(left[tile] - right[tile])
        squares += size * size
        totals += size * size * size if WEIGHTED else size
    distances = tl.sum(totals, 1, keep_dims=True)
    inverse = tl.rsqrt(tl.maximum(tl.sum(squares, 1, keep_dims=True), TINY))
    if WEIGHTED:
        distances *= inverse
    added: tl.tuple = ()
    for tile in tl.static_range(len(left)):
        delta = left[tile] - right[tile]
        if WEIGHTED:
            slope = delta * (tl.abs(delta) * (3 * inverse) - distances * inverse * inverse)
        else:
            slope = (delta > 0).to(tl.float32) - (delta < 0).to(tl.float32)
        added += (slopes[tile] + slope,)
    return distances, added


@triton.jit(do_not_specialize=["n", "m", "roles"])
def small_mean_l1_kernel(
    x: tl.tensor, y: tl.tensor, lengths: tl.tensor, values: tl.tensor, dx: tl.tensor, dy: tl.tensor,
    n: tl.tensor, m: tl.tensor, width: tl.tensor, roles: tl.tensor,
    WEIGHTED: tl.constexpr, ROWS: tl.constexpr, TILES: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """A batch entry's first program makes its mean and dx, and each further one a row of dy."""
    entry, role = divide(program_index(), roles)
    count = valid_count(lengths, entry, m)
    share = 1.0 / tl.maximum(1.0 * n * count, 1.0)
    rows = tl.arange(0, ROWS)[:, None]
    in_x, real = (entry * n + rows) * width, rows < n
    left = _load_tiles(x + in_x, real, width, TILES, LANES)
    total = tl.zeros((ROWS, 1), tl.float32)
    slopes: tl.tuple = ()
    for _ in tl.static_range(TILES):
        slopes += (tl.zeros((ROWS, LANES), tl.float32),)
    for j in range(tl.maximum(role - 1, 0), tl.minimum(tl.where(role == 0, m, role), count)):
        right = _load_tiles(y + (entry * m + j + 0 * rows) * width, real, width, TILES, LANES)
        distances, slopes = _add_pairs(left, right, slopes, WEIGHTED)
        total += distances
    if role == 0:
        tl.store(values + entry, tl.sum(total) * share)
        if dx is not None:
            for tile in tl.static_range(TILES):
                _store_tile(dx + in_x, tile, slopes[tile] * share, real, width)
    elif dy is not None:
        for tile in tl.static_range(TILES):
            summed = tl.sum(slopes[tile], 0, keep_dims=True)
            _store_tile(dy + (entry * m + role - 1) * width, tile, -share * summed, True, width)
