"""The Triton kernel behind the backward pass of the two reductions."""

import triton
import triton.language as tl

from degnet_kernels.tiled.shared_kernels import divide, program_index


@triton.jit
def _scale_block(
    index: tl.tensor, grad: tl.tensor, grad_stride: tl.tensor,
    slopes: tl.tensor, out: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    if slopes is not None:
        entry, block = divide(index, tl.cdiv(size, BLOCK))
        items = block * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(slopes + entry * size + items, items < size)
        factor = tl.load(grad + entry * grad_stride)
        tl.store(out + entry * size + items, values * factor, items < size)


@triton.jit
def scale_kernel(
    grad: tl.tensor, x_slopes: tl.tensor, y_slopes: tl.tensor, dx: tl.tensor, dy: tl.tensor,
    grad_stride: tl.tensor, x_size: tl.tensor, y_size: tl.tensor, x_programs: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The first `x_programs` programs make dx, the others dy."""
    index = program_index()
    if index < x_programs:
        _scale_block(index, grad, grad_stride, x_slopes, dx, x_size, BLOCK)
    else:
        _scale_block(index - x_programs, grad, grad_stride, y_slopes, dy, y_size, BLOCK)
