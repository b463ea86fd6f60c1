"""Planning and launching the HSIC kernels."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from degnet_kernels.tiled import hsic_kernels
from degnet_kernels.tiled.hsic_small_kernels import small_hsic_kernel
from degnet_kernels.tiled.launch import (
    H100,
    Hardware,
    Launch,
    cached_plan,
    ceil_div,
    floats,
    hardware,
    power_of_two,
    split_axis,
)

# One launch does it all for up to this many rows, and multiply-adds in a Gram matrix.
SMALL_ROWS, SMALL_PRODUCT = 64, 2**20
SMALL_BLOCK = 64
RESIDENT_WIDTH = 128  # the widest gradient tile that stays in registers
LARGE_TILE_ROWS = 1024  # fewer rows make too few large tiles to fill a device
ELEMENTWISE_ROWS = 32


def hsic(
    x: Tensor,
    y: Tensor | None,
    lengths: Tensor | None,
    bandwidth: float | None,
    need_dx: bool,
    need_dy: bool,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """HSIC of each batch entry, and its gradients."""
    batch, n, x_width = x.shape
    x = x.contiguous()
    y, y_width = (None, 0) if y is None else (y.contiguous(), y.shape[2])
    precision = None if bandwidth is None else 0.5 / bandwidth / bandwidth
    values = floats(x, batch)
    dx = floats(x, batch, n, x_width) if need_dx else None
    dy = floats(x, batch, n, y_width) if need_dy else None
    if n <= SMALL_ROWS and max(n, 32) ** 2 * max(x_width, y_width) <= SMALL_PRODUCT:
        gradient_width = max(x_width * need_dx, y_width * need_dy, 1)
        launch = _plan_small(batch, n, x_width, y_width, gradient_width, precision)
        launch(x, y, lengths, values, dx, dy)
        return values, dx, dy

    x_passes = _plan_passes(batch, n, x_width, y_width, precision, x.device)
    x_gram = x_passes.prepare(x, lengths)
    if y is None:
        x_passes.reduce(x_gram, None, lengths, values, dx)
        return values, dx, None
    y_passes = _plan_passes(batch, n, y_width, x_width, precision, x.device)
    y_gram = y_passes.prepare(y, lengths)
    if need_dy:
        y_passes.reduce(y_gram, x_gram, lengths, values, dy)
    if need_dx or not need_dy:
        x_passes.reduce(x_gram, y_gram, lengths, values, dx)
    return values, dx, dy


@cached_plan
def _plan_small(
    batch: int, n: int, x_width: int, y_width: int, gradient_width: int, precision: float | None
) -> Launch:
    rows = power_of_two(n, 32, SMALL_ROWS)
    blocks = ceil_div(gradient_width, SMALL_BLOCK)
    return Launch(
        small_hsic_kernel, batch * blocks, warps=rows // 8, n=n, x_width=x_width, y_width=y_width,
        blocks=blocks, precision=precision, ROWS=rows, BLOCK=SMALL_BLOCK,
    )  # fmt: skip


class _Gram(NamedTuple):
    """All that is needed to recompute any tile of one input's centred Gram matrix."""

    points: Tensor
    squares: Tensor
    scalars: Tensor
    offsets: Tensor


class _Tiling(NamedTuple):
    tile: int  # rows and columns of a tile of pairs
    block: int  # most features in one product
    warps: int
    stages: int
    programs_per_processor: int

    def fit(self, width: int) -> tuple[int, int]:
        """The padded width of an input, and the block that it is walked in."""
        block = power_of_two(width, 32, self.block)
        return ceil_div(width, block) * block, block


def _choose_tiling(n: int, widest: int, alone: bool, card: Hardware) -> _Tiling:
    if card.shared_memory < 99 * 1024:
        return _Tiling(64, 64, warps=4, stages=1, programs_per_processor=1)
    if widest <= RESIDENT_WIDTH and alone:
        return _Tiling(64, RESIDENT_WIDTH, warps=4, stages=2, programs_per_processor=2)
    if (
        widest > RESIDENT_WIDTH
        and alone
        and n >= LARGE_TILE_ROWS
        and card.capability == H100.capability
    ):
        # Wide rows are read again for every tile, so large tiles save the most traffic.
        # They fit the shared memory of no other generation.
        return _Tiling(128, 64, warps=8, stages=3, programs_per_processor=1)
    return _Tiling(64, 64, warps=4, stages=2, programs_per_processor=2)


class _Passes:
    """The launches for one input; `other_width` is 0 if it is compared with itself."""

    def __init__(
        self,
        batch: int,
        n: int,
        width: int,
        other_width: int,
        precision: float | None,
        device: torch.device,
    ) -> None:
        card = hardware(device)
        tiling = _choose_tiling(n, max(width, other_width), not other_width, card)
        tile, rows = tiling.tile, ELEMENTWISE_ROWS
        padded_width, block = tiling.fit(width)
        other_padded_width, other_block = tiling.fit(other_width)
        row_tiles = ceil_div(n, tile)
        padded = row_tiles * tile
        slots = card.processors * tiling.programs_per_processor
        parts, span = split_axis(n, tile, batch * row_tiles, slots)
        strips = row_tiles * parts
        self.batch, self.padded, self.padded_width = batch, padded, padded_width
        self.parts, self.strips = parts, strips

        sizes: dict[str, Any] = {"n": n, "padded": padded, "precision": precision}
        sizes |= {"WIDTH": padded_width, "BLOCK": block}
        pairs = sizes | {"span": span, "TILE": tile, "warps": tiling.warps, "stages": tiling.stages}
        self.moments = Launch(
            hsic_kernels.moments_kernel, batch * ceil_div(width, 8), warps=8,
            n=n, width=width, ROWS=power_of_two(n, 256, 1024), BLOCK=8,
        )  # fmt: skip
        self.points = Launch(
            hsic_kernels.points_kernel, batch * padded // rows, width=width, ROWS=rows, **sizes
        )
        self.row_sums = Launch(hsic_kernels.row_sums_kernel, batch * strips, **pairs)
        self.offsets = Launch(
            hsic_kernels.offsets_kernel, batch, warps=8,
            n=n, padded=padded, parts=parts, BLOCK=power_of_two(n, 1024, 4096),
        )  # fmt: skip
        self.centred_products = Launch(
            hsic_kernels.centred_products_kernel, batch * strips,
            OTHER_WIDTH=other_padded_width, OTHER_BLOCK=other_block, **pairs,
        )  # fmt: skip
        self.finish_value, self.finish_gradient = (
            Launch(
                hsic_kernels.finish_kernel, batch * blocks, width=width, parts=parts, strips=strips,
                blocks=blocks, SIDES=1 if other_width else 2, ROWS=rows, **sizes,
            )
            for blocks in (1, ceil_div(n, rows) * padded_width // block)
        )  # fmt: skip

    def prepare(self, x: Tensor, lengths: Tensor | None) -> _Gram:
        batch, padded = self.batch, self.padded
        moments, sums = floats(x, batch, 2, x.shape[2]), floats(x, batch, self.parts, padded)
        points = x.new_empty((batch, padded, 2, self.padded_width), dtype=torch.float16)
        squares, scalars = floats(x, batch, padded), floats(x, batch, 2)
        self.moments(x, lengths, moments)
        self.points(x, lengths, moments, points, squares, scalars)
        self.row_sums(points, squares, scalars, lengths, sums)
        offsets = floats(x, batch, padded)
        self.offsets(sums, lengths, offsets)
        return _Gram(points, squares, scalars, offsets)

    def reduce(
        self,
        own: _Gram,
        other: _Gram | None,
        lengths: Tensor | None,
        values: Tensor,
        gradient: Tensor | None,
    ) -> None:
        """Fill `values` and, if given, the `gradient` of the input behind `own`."""
        traces = floats(values, self.batch, self.strips)
        radials = pull_sums = pulled = None
        if gradient is not None:
            radials = torch.empty_like(traces)
            pull_sums = floats(values, self.batch, self.parts, self.padded)
            pulled = floats(values, self.batch, self.parts, self.padded, self.padded_width)
        sums = traces, radials, pull_sums, pulled
        self.centred_products(*own, *(other or [None] * len(own)), lengths, *sums)
        finish = self.finish_value if gradient is None else self.finish_gradient
        finish(own.points, own.scalars, lengths, *sums, values, gradient)


_plan_passes = cached_plan(_Passes)
