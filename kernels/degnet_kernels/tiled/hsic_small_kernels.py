"""HSIC and its gradients in one launch, for classes whose Gram matrix fits in registers."""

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
from degnet_kernels.tiled.shared_kernels import divide, program_index, valid_count


@triton.jit
def _load_centred(
    x: tl.tensor, rows: tl.tensor, features: tl.tensor, count: tl.tensor, width: tl.tensor
) -> tl.tensor:
    block, valid = load_relative(x, rows, features, count, width)
    return tl.where(valid, block - (tl.sum(block, 0) / tl.maximum(count, 1))[None, :], 0.0)


@triton.jit
def _gram(
    x: tl.tensor, rows: tl.tensor, count: tl.tensor, width: tl.tensor, precision: tl.tensor,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """log₂ K, HKH and the decay rate."""
    products = tl.zeros((rows.shape[0], rows.shape[0]), tl.float32)
    for first in range(0, width, BLOCK):
        block = _load_centred(x, rows, first + tl.arange(0, BLOCK), count, width)
        products = tl.dot(block, tl.trans(block), products, input_precision="ieee")
    squares = tl.sum(tl.where(rows[:, None] == rows[None, :], products, 0.0), 1)
    rate = decay_rate(precision, nonzero(tl.sum(squares)), count)
    exponents = tl.minimum(2 * products - squares[:, None] - squares[None, :], 0.0) * rate
    pairs = (rows[:, None] < count) & (rows[None, :] < count)
    kernel = tl.where(pairs, shifted_kernel(exponents, precision), 0.0)
    means = tl.sum(kernel, 1) / tl.maximum(count, 1)
    offsets = means - 0.5 * tl.sum(means) / tl.maximum(count, 1)
    return exponents, tl.where(pairs, kernel - offsets[:, None] - offsets[None, :], 0.0), rate


@triton.jit
def _store_gradient(
    x: tl.tensor, dx: tl.tensor, exponents: tl.tensor, other_centred: tl.tensor, factor: tl.tensor,
    rows: tl.tensor, features: tl.tensor, n: tl.tensor, count: tl.tensor, width: tl.tensor,
    precision: tl.tensor,
) -> None:  # fmt: skip
    """dxᵢ = factor · Σⱼ pullᵢⱼ (xⱼ − xᵢ), where pull = K ∘ HLH, for one block of features."""
    diagonal = rows[:, None] == rows[None, :]
    pull = tl.where(diagonal, 0.0, tl.exp2(exponents) * other_centred)
    own = tl.sum(pull, 1)
    if precision is None:  # the default bandwidth undoes any change of scale
        own += tl.sum(pull * exponents) * LN_2 / tl.maximum(count, 1)
    block = _load_centred(x, rows, features, count, width)
    gradient = tl.dot(tl.where(diagonal, -own[:, None], pull), block, input_precision="ieee")
    inside = (rows[:, None] < n) & (features[None, :] < width)
    tl.store(dx + rows[:, None] * width + features[None, :], gradient * factor, inside)


@triton.jit
def small_hsic_kernel(
    x: tl.tensor, y: tl.tensor, lengths: tl.tensor, values: tl.tensor, dx: tl.tensor, dy: tl.tensor,
    n: tl.tensor, x_width: tl.tensor, y_width: tl.tensor, blocks: tl.tensor, precision: tl.tensor,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """One program per batch entry and block of gradient features; each forms the whole of K."""
    entry, block = divide(program_index(), blocks)
    count = valid_count(lengths, entry, n)
    rows = tl.arange(0, ROWS)
    features = block * BLOCK + tl.arange(0, BLOCK)
    x += entry * n * x_width
    x_exponents, x_centred, x_rate = _gram(x, rows, count, x_width, precision, BLOCK)
    factor = 4 * LN_2 * normaliser(count)
    if y is None:
        y_centred = x_centred
        factor *= 2  # alone, x stands on both sides
    else:
        y += entry * n * y_width
        y_exponents, y_centred, y_rate = _gram(y, rows, count, y_width, precision, BLOCK)
    tl.store(values + entry, tl.sum(x_centred * y_centred) * normaliser(count), block == 0)
    if dx is not None:
        _store_gradient(
            x, dx + entry * n * x_width, x_exponents, y_centred, factor * x_rate,
            rows, features, n, count, x_width, precision,
        )  # fmt: skip
    if dy is not None:
        _store_gradient(
            y, dy + entry * n * y_width, y_exponents, x_centred, factor * y_rate,
            rows, features, n, count, y_width, precision,
        )  # fmt: skip
