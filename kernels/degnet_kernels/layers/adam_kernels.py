"""The Triton kernel of Adam."""

import triton
import triton.language as tl


@triton.jit
def _update(
    block: tl.tensor, weight: tl.tensor, grad: tl.tensor, mean: tl.tensor, square: tl.tensor,
    count: tl.tensor, rate: tl.tensor, size: tl.tensor,
    BETA_1: tl.constexpr, BETA_2: tl.constexpr, EPSILON: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    items = block * BLOCK + tl.arange(0, BLOCK)
    inside = items < size
    slope = tl.load(grad + items, inside)
    first = BETA_1 * tl.load(mean + items, inside) + (1 - BETA_1) * slope
    second = BETA_2 * tl.load(square + items, inside) + (1 - BETA_2) * slope * slope
    taken = tl.load(count)
    length = tl.load(rate) / (1 - tl.exp2(taken * tl.log2(BETA_1)))
    spread = tl.sqrt(second / (1 - tl.exp2(taken * tl.log2(BETA_2)))) + EPSILON
    tl.store(weight + items, tl.load(weight + items, inside) - length * first / spread, inside)
    tl.store(mean + items, first, inside)
    tl.store(square + items, second, inside)


@triton.jit
def adam_kernel(
    weights: tl.tuple, grads: tl.tuple, means: tl.tuple, squares: tl.tuple, counts: tl.tuple,
    rates: tl.tuple, sizes: tl.tuple,
    BETA_1: tl.constexpr, BETA_2: tl.constexpr, EPSILON: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """One program per block of each tensor, the tensors in turn."""
    block = tl.program_id(0)
    for n in tl.static_range(len(weights)):
        blocks = tl.cdiv(sizes[n], BLOCK)
        if (block >= 0) & (block < blocks):
            _update(
                block, weights[n], grads[n], means[n], squares[n], counts[n], rates[n], sizes[n],
                BETA_1, BETA_2, EPSILON, BLOCK,
            )  # fmt: skip
        block -= blocks
