"""Device functions for the Gaussian kernel, which both HSIC plans use.

`precision` is 1 / 2σ², or None for the default bandwidth. Exponents are in base 2, the base of
the hardware's exponential.
"""

import math

import triton
import triton.language as tl

from degnet_kernels.tiled.shared_kernels import TINY

LN_2 = tl.constexpr(math.log(2))


@triton.jit
def load_relative(
    x: tl.tensor, rows: tl.tensor, features: tl.tensor, count: tl.tensor, width: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """A block of x less its first row, which makes identical rows exactly zero, and its mask."""
    valid = (rows[:, None] < count) & (features[None, :] < width)
    block = tl.load(x + rows[:, None].to(tl.int64) * width + features[None, :], valid, 0.0)
    origin = tl.load(x + features, features < width, 0.0)
    return tl.where(valid, block.to(tl.float32) - origin.to(tl.float32)[None, :], 0.0), valid


@triton.jit
def nonzero(scatter: tl.tensor) -> tl.tensor:
    """Σ‖x − mean‖², or 1 where the rows are all alike and any bandwidth will do."""
    return tl.where(scatter < TINY, 1.0, scatter)


@triton.jit
def decay_rate(precision: tl.tensor, scatter: tl.tensor, count: tl.tensor) -> tl.tensor:
    """The r in K = 2^(−r‖a − b‖²)."""
    if precision is None:  # noqa: SIM108 (only a statement drops the other branch when compiled)
        rate = 0.5 * count / scatter
    else:
        rate = precision
    return rate / LN_2


@triton.jit
def shifted_kernel(exponents: tl.tensor, precision: tl.tensor) -> tl.tensor:
    """K, up to a constant that centring removes.

    A wide fixed bandwidth leaves K ≈ 1 with few digits in its variation, so that takes K − 1.
    """
    kernel = tl.exp2(exponents)
    if precision is not None:
        t = exponents * LN_2
        series = t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120)))))
        kernel = tl.where(t > -0.125, series, kernel - 1)
    return kernel


@triton.jit
def normaliser(count: tl.tensor) -> tl.tensor:
    """1 / (N − 1)², and 1 for fewer than two rows, whose sums are zero."""
    degrees = tl.maximum(count - 1.0, 1.0)
    return 1.0 / (degrees * degrees)
