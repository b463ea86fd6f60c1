"""Triton kernels for the generator's two formulas. Each gives a value and its slopes."""

import triton
import triton.language as tl


@triton.jit
def squash_kernel(
    drawn: tl.tensor, pixels: tl.tensor, slopes: tl.tensor,
    size: tl.tensor, REACH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    items = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tanh = 2 * tl.sigmoid(2 * tl.load(drawn + items, items < size)) - 1
    value = 0.5 + REACH * tanh
    clamped = (value <= 0) | (value >= 1)
    tl.store(pixels + items, tl.where(clamped, (value >= 1).to(tl.float32), value), items < size)
    tl.store(slopes + items, tl.where(clamped, 0.0, REACH * (1 - tanh * tanh)), items < size)


@triton.jit
def squared_doubt_kernel(
    logits: tl.tensor, labels: tl.tensor, mean: tl.tensor, slopes: tl.tensor,
    rows: tl.tensor, classes: tl.tensor, ROWS: tl.constexpr, CLASSES: tl.constexpr,
) -> None:  # fmt: skip
    """A single program."""
    k = tl.arange(0, CLASSES)[None, :]
    total = tl.zeros((ROWS, 1), tl.float32)
    for first in range(0, rows, ROWS):
        i = first + tl.arange(0, ROWS)[:, None]
        inside = (i < rows) & (k < classes)
        scores = tl.where(
            k < classes, tl.load(logits + i * classes + k, inside, 0.0), -float("inf")
        )
        odds = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
        beliefs = odds / tl.sum(odds, 1, keep_dims=True)
        own = (k == tl.load(labels + i, i < rows, 0)).to(tl.float32)
        belief = tl.sum(beliefs * own, 1, keep_dims=True)
        total += tl.where(i < rows, (belief - 1) * (belief - 1), 0.0)
        pull = 2 * (belief - 1) * belief / rows
        tl.store(slopes + i * classes + k, pull * (own - beliefs), inside)
    tl.store(mean, tl.sum(total) / rows)
