"""Triton kernels for a small linear layer. Operands take the type of the output as they load."""

import triton
import triton.language as tl


@triton.jit
def _product(
    index: tl.tensor, left: tl.tensor, gate: tl.tensor, right: tl.tensor, out: tl.tensor,
    bias: tl.tensor, row_sums: tl.tensor, n: tl.tensor, m: tl.tensor, depth: tl.tensor,
    left_strides: tl.tuple, right_strides: tl.tuple,
    dtype: tl.constexpr, LEAK: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """One tile of (n, depth) @ (depth, m) + `bias`, and the `row_sums` of the left matrix.

    `LEAK` scales the left matrix where `gate` is not positive, or without one a negative result.
    """
    column_tile = index % tl.cdiv(m, TILE)
    rows = index // tl.cdiv(m, TILE) * TILE + tl.arange(0, TILE)
    i, j = rows[:, None], column_tile * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    sums = tl.zeros((TILE, STEP), tl.float32)
    for first in range(0, depth, STEP):
        k = first + tl.arange(0, STEP)
        across, down = k[None, :], k[:, None]
        places, inside = i * left_strides[0] + across * left_strides[1], (i < n) & (across < depth)
        a = tl.load(left + places, inside, 0.0)
        if gate is not None:
            a = tl.where(tl.load(gate + places, inside, 0.0) > 0, a, LEAK * a)
        b = tl.load(
            right + down * right_strides[0] + j * right_strides[1], (down < depth) & (j < m), 0.0
        )
        total = tl.dot(a.to(dtype), b.to(dtype), total)
        if row_sums is not None:
            sums += a
    if bias is not None:
        total += tl.load(bias + j, j < m)
    if gate is None:
        total = tl.where(total < 0, LEAK * total, total)
    tl.store(out + i * m + j, total, (i < n) & (j < m))
    if row_sums is not None:
        tl.store(row_sums + rows, tl.sum(sums, 1), (rows < n) & (column_tile == 0))


@triton.jit(do_not_specialize=["rows"])
def linear_kernel(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, out: tl.tensor,
    rows: tl.tensor, inputs: tl.tensor, outputs: tl.tensor,
    LEAK: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    _product(
        tl.program_id(0), x, None, weight, out, bias, None, rows, outputs, inputs,
        (inputs, 1), (1, inputs), out.dtype.element_ty, LEAK, TILE, STEP,
    )  # fmt: skip


@triton.jit(do_not_specialize=["rows", "x_programs"])
def linear_backward_kernel(
    x: tl.tensor, weight: tl.tensor, grad: tl.tensor, out: tl.tensor,
    dx: tl.tensor, d_weight: tl.tensor, d_bias: tl.tensor,
    rows: tl.tensor, inputs: tl.tensor, outputs: tl.tensor, x_programs: tl.tensor,
    LEAK: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """The first `x_programs` programs make dx, the others the gradients of weight and bias."""
    index = tl.program_id(0)
    if index < x_programs:
        if dx is not None:
            _product(
                index, grad, out, weight, dx, None, None, rows, inputs, outputs,
                (outputs, 1), (inputs, 1), grad.dtype.element_ty, LEAK, TILE, STEP,
            )  # fmt: skip
    elif d_weight is not None:
        _product(
            index - x_programs, grad, out, x, d_weight, None, d_bias, outputs, inputs, rows,
            (1, outputs), (inputs, 1), grad.dtype.element_ty, LEAK, TILE, STEP,
        )  # fmt: skip
