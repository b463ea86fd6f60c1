"""Planning and launching the ℓ1 kernels."""

from typing import NamedTuple

import torch
from torch import Tensor

from degnet_kernels.tiled import l1_kernels
from degnet_kernels.tiled.l1_small_kernels import small_mean_l1_kernel
from degnet_kernels.tiled.launch import (
    Launch,
    Split,
    cached_plan,
    ceil_div,
    floats,
    hardware,
    split_axis,
)


class Tile(NamedTuple):
    """The block sizes of `l1_kernels`, under the names that the kernels give them."""

    ROWS: int
    GROUPS: int
    LANES: int
    STEP: int

    @property
    def columns(self) -> int:
        return self.GROUPS * self.LANES

    def covering(self, rows: int, columns: int) -> int:
        """How many of these tiles cover a matrix."""
        return ceil_div(rows, self.ROWS) * ceil_div(columns, self.columns)


# Each tile of distances with its rough cost per pair: small ones load more for each subtraction.
DISTANCE_TILES = {Tile(64, 4, 16, 8): 1, Tile(32, 2, 16, 8): 2, Tile(4, 1, 8, 128): 5}
SLOPE_TILE = Tile(64, 4, 16, 4)
# Up to this many differences a call is bound by latency: many programs with one step each win.
SMALL_PROBLEM = 2**22
SMALL_SLOPE_TILE = Tile(4, 1, 32, 32)
SPLIT_STEP = 64
# One launch does all of a mean for up to this many rows of x, rows of y, and features.
SMALL_ROWS, SMALL_OTHERS, SMALL_WIDTH = 32, 10, 256


def pairwise_l1(x: Tensor, y: Tensor, weighted: bool, keep: bool) -> tuple[Tensor, Tensor | None]:
    """The distances and, if `keep`, the 1 / ‖δ‖₂ that the weighted gradient needs."""
    (batch, n, width), m = x.shape, y.shape[1]
    distances = floats(x, batch, n, m)
    inverse_norms = torch.empty_like(distances) if keep else None
    launch = _plan_distances(batch, n, m, width, weighted, x.device)
    launch(x.contiguous(), y.contiguous(), distances, inverse_norms)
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
    (batch, n, width), m = x.shape, y.shape[1]
    plan = _plan_slopes(batch, n, m, width, grad.stride(), need_dx, need_dy, x.device)
    dx = _gradient_parts(x, plan.x_parts, x.dtype) if need_dx else None
    dy = _gradient_parts(y, plan.y_parts, y.dtype) if need_dy else None
    plan.launch(x.contiguous(), y.contiguous(), grad, distances, inverse_norms, dx, dy)
    return _sum_parts(dx), _sum_parts(dy)


def mean_l1(
    x: Tensor, y: Tensor, lengths: Tensor | None, weighted: bool, need_dx: bool, need_dy: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The mean distance of each batch entry, and its gradients."""
    (batch, n, width), m = x.shape, y.shape[1]
    if n <= SMALL_ROWS and m <= SMALL_OTHERS and width <= SMALL_WIDTH:
        values = floats(x, batch)
        dx = floats(x, batch, n, width) if need_dx else None
        dy = floats(x, batch, m, width) if need_dy else None
        launch = _plan_small_mean(batch, n, m, width, weighted, need_dy)
        launch(x.contiguous(), y.contiguous(), lengths, values, dx, dy)
        return values, dx, dy
    plan = _plan_mean(batch, n, m, width, weighted, need_dy, x.device)
    sums = floats(x, batch, plan.x_programs // batch)
    dx = _gradient_parts(x, plan.x_parts, torch.float32) if need_dx else None
    dy = _gradient_parts(y, plan.y_parts, torch.float32) if need_dy else None
    scratch = floats(x, plan.scratch_size) if weighted and (need_dx or need_dy) else None
    plan.launch(x.contiguous(), y.contiguous(), lengths, sums, dx, dy, scratch)
    return sums.sum(1), _sum_parts(dx), _sum_parts(dy)


def _gradient_parts(like: Tensor, parts: int, dtype: torch.dtype) -> Tensor:
    """Room for a gradient: its final form in `dtype`, or float32 parts along a new axis."""
    batch, rows, width = like.shape
    if parts == 1:
        return like.new_empty((batch, rows, width), dtype=dtype)
    return floats(like, batch, parts, rows, width)


def _sum_parts(gradient: Tensor | None) -> Tensor | None:
    return gradient.sum(1) if gradient is not None and gradient.ndim == 4 else gradient


class _TwoSidedPlan(NamedTuple):
    launch: Launch
    x_parts: int
    y_parts: int
    x_programs: int
    scratch_size: int = 0


@cached_plan
def _plan_distances(
    batch: int, n: int, m: int, width: int, weighted: bool, device: torch.device
) -> Launch:
    def duration(tile: Tile) -> int:
        waves = ceil_div(batch * tile.covering(n, m), hardware(device).processors)
        padded_width = ceil_div(width, tile.STEP) * tile.STEP
        return waves * tile.ROWS * tile.columns * padded_width * DISTANCE_TILES[tile]

    tile = min(DISTANCE_TILES, key=duration)
    if weighted and tile.GROUPS == 4:
        tile = tile._replace(STEP=4)  # two accumulators leave fewer registers for operands
    return Launch(
        l1_kernels.pairwise_l1_kernel, batch * tile.covering(n, m),
        n=n, m=m, width=width, WEIGHTED=weighted, **tile._asdict(),
    )  # fmt: skip


@cached_plan
def _plan_slopes(
    batch: int,
    n: int,
    m: int,
    width: int,
    grad_strides: tuple[int, ...],
    need_dx: bool,
    need_dy: bool,
    device: torch.device,
) -> _TwoSidedPlan:
    tile = SMALL_SLOPE_TILE if batch * n * m * width <= SMALL_PROBLEM else SLOPE_TILE
    x_split, x_programs = _side(batch * tile.covering(n, width) * need_dx, m, device)
    y_split, y_programs = _side(batch * tile.covering(m, width) * need_dy, n, device)
    entry_stride, x_stride, y_stride = grad_strides
    launch = Launch(
        l1_kernels.pairwise_l1_backward_kernel, x_programs + y_programs, n=n, m=m, width=width,
        grad_entry_stride=entry_stride, grad_x_stride=x_stride, grad_y_stride=y_stride,
        x_span=x_split.span, y_span=y_split.span, y_programs=y_programs, **tile._asdict(),
    )  # fmt: skip
    return _TwoSidedPlan(launch, x_split.parts, y_split.parts, x_programs)


@cached_plan
def _plan_small_mean(
    batch: int, n: int, m: int, width: int, weighted: bool, need_dy: bool
) -> Launch:
    # Eight threads share a row. Where rows are aligned, each loads four features at once.
    lanes, roles = 8 if width % 16 else 32, 1 + m * need_dy
    return Launch(
        small_mean_l1_kernel, batch * roles, warps=8, n=n, m=m, width=width, roles=roles,
        WEIGHTED=weighted, ROWS=SMALL_ROWS, TILES=ceil_div(width, lanes), LANES=lanes,
    )  # fmt: skip


@cached_plan
def _plan_mean(
    batch: int, n: int, m: int, width: int, weighted: bool, need_dy: bool, device: torch.device
) -> _TwoSidedPlan:
    # One program goes from distances to slopes, so the two tiles share ROWS and LANES.
    if batch * n * m * width > SMALL_PROBLEM:
        tile, slopes, warps = SLOPE_TILE, SLOPE_TILE, 4
    elif m <= 8 and not need_dy:
        tile, slopes, warps = Tile(4, 1, 8, 128), Tile(4, 16, 8, 8), 4
    else:
        tile, slopes, warps = Tile(2, 1, 32, 128), Tile(2, 4, 32, 32), 8
    x_split, x_programs = _side(batch * ceil_div(n, tile.ROWS), m, device)
    y_split, y_programs = _side(batch * ceil_div(m, tile.ROWS) * need_dy, n, device)
    launch = Launch(
        l1_kernels.mean_l1_kernel, x_programs + y_programs, warps, n=n, m=m, width=width,
        x_span=x_split.span, y_span=y_split.span, y_programs=y_programs, WEIGHTED=weighted,
        SLOPE_GROUPS=slopes.GROUPS, SLOPE_STEP=slopes.STEP, **tile._asdict(),
    )  # fmt: skip
    scratch_size = (x_programs + y_programs) * 2 * tile.ROWS * tile.columns
    return _TwoSidedPlan(launch, x_split.parts, y_split.parts, x_programs, scratch_size)


def _side(tiles: int, other_rows: int, device: torch.device) -> tuple[Split, int]:
    """How the `tiles` of one input split the rows of the other, and how many programs result."""
    split = split_axis(other_rows, SPLIT_STEP, tiles, 2 * hardware(device).processors)
    return split, tiles * split.parts
