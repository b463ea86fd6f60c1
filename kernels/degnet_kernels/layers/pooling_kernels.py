"""Triton kernels for 2 × 2 max pooling, over maps of even height and width."""

import triton
import triton.language as tl


@triton.jit
def _corner(
    items: tl.tensor, corner: tl.constexpr, WIDTH: tl.constexpr, CHANNELS: tl.constexpr
) -> tl.tensor:
    """Where one of the four values lies that each pooled item is chosen from."""
    pixel = items // CHANNELS
    row, column = 2 * (pixel // WIDTH) + corner // 2, 2 * (pixel % WIDTH) + corner % 2
    return (row * 2 * WIDTH + column) * CHANNELS + items % CHANNELS


@triton.jit
def pool_kernel(
    maps: tl.tensor, pooled: tl.tensor, choices: tl.tensor, size: tl.tensor,
    WIDTH: tl.constexpr, CHANNELS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The largest of each four, and which it was. As in PyTorch, NaN wins, and else the first."""
    items = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    best = tl.full((BLOCK,), -float("inf"), tl.float32)
    choice = tl.zeros((BLOCK,), tl.int32)
    for corner in tl.static_range(4):
        value = tl.load(maps + _corner(items, corner, WIDTH, CHANNELS), items < size).to(tl.float32)
        wins = (value > best) | (value != value)
        best, choice = tl.where(wins, value, best), tl.where(wins, corner, choice)
    tl.store(pooled + items, best, items < size)
    tl.store(choices + items, choice, items < size)


@triton.jit
def unpool_kernel(
    grad: tl.tensor, choices: tl.tensor, out: tl.tensor, size: tl.tensor,
    WIDTH: tl.constexpr, CHANNELS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    items = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    slope, choice = tl.load(grad + items, items < size), tl.load(choices + items, items < size)
    for corner in tl.static_range(4):
        target = out + _corner(items, corner, WIDTH, CHANNELS)
        tl.store(target, tl.where(choice == corner, slope, 0.0), items < size)
