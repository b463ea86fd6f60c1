"""Device functions that several kernels use."""

import triton
import triton.language as tl

from degnet_kernels import conventions

TINY = tl.constexpr(conventions.TINY)


@triton.jit
def program_index() -> tl.tensor:
    """In 64 bits, so that every offset made from it can pass 2³¹."""
    return tl.program_id(0).to(tl.int64)


@triton.jit
def divide(index: tl.tensor, size: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """`divmod` for a program index, in 32 bits because 64-bit division is a slow subroutine."""
    narrow = index.to(tl.int32)
    return (narrow // size).to(tl.int64), (narrow % size).to(tl.int64)


@triton.jit
def valid_count(lengths: tl.tensor, entry: tl.tensor, size: tl.tensor) -> tl.tensor:
    """How many of the `size` rows of a batch entry are valid."""
    if lengths is None:
        count = size
    else:
        count = tl.minimum(tl.maximum(tl.load(lengths + entry), 0), size).to(tl.int32)
    return count
