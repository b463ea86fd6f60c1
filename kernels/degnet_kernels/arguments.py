"""Checking what callers pass, and flattening it to the (B, rows, D) form that backends take."""

import math
from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor

Lengths = Tensor | Sequence[int]

FLOAT_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
INTEGER_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def check_rows(name: str, rows: Tensor) -> None:
    if not isinstance(rows, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(rows).__name__}")
    if rows.dtype not in FLOAT_TYPES:
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, not {rows.dtype}")
    if rows.ndim < 2:
        raise ValueError(f"{name} must have shape (..., rows, features), not {tuple(rows.shape)}")


def common_batch(x: Tensor, y: Tensor, same_axis: int) -> torch.Size:
    """The broadcast leading shape of two inputs that must agree along `same_axis`."""
    check_rows("x", x)
    check_rows("y", y)
    if x.device != y.device:
        raise ValueError(f"x is on {x.device} and y is on {y.device}; move them to one device")
    x_shape, y_shape = x.shape, y.shape
    if x_shape[same_axis] != y_shape[same_axis]:
        what = "features" if same_axis == -1 else "rows"
        raise ValueError(
            f"x and y must have the same number of {what}, "
            f"but their shapes are {tuple(x_shape)} and {tuple(y_shape)}"
        )
    x_batch, y_batch = x_shape[:-2], y_shape[:-2]
    if x_batch == y_batch:
        return x_batch
    if any(a != b and 1 not in (a, b) for a, b in zip(x_batch[::-1], y_batch[::-1], strict=False)):
        raise ValueError(
            f"the batch shapes of x and y, {tuple(x_batch)} and {tuple(y_batch)}, do not broadcast"
        )
    return (x[..., :0, :0] + y[..., :0, :0]).shape[:-2]  # `broadcast_shapes` would import sympy


def flatten(rows: Tensor, batch: torch.Size) -> Tensor:
    if len(batch) == 1 and rows.shape[:-2] == batch:
        return rows  # a view would cost an autograd node
    return rows.expand(*batch, -1, -1).reshape(math.prod(batch), *rows.shape[-2:])


def flatten_lengths(lengths: Lengths | None, batch: torch.Size, rows: Tensor) -> Tensor | None:
    """One int64 count per batch entry, on the device of `rows`."""
    if lengths is None:
        return None
    lengths = torch.as_tensor(lengths)
    if lengths.dtype not in INTEGER_TYPES and lengths.numel():
        raise TypeError(f"lengths must hold integers, not {lengths.dtype}")
    if lengths.shape != batch:
        raise ValueError(
            f"lengths must have the batch shape {tuple(batch)}, not {tuple(lengths.shape)}"
        )
    lengths = lengths.long()
    # Reading an accelerator's tensor would stall it, so there the backends clamp instead.
    if lengths.is_cpu and not torch.compiler.is_compiling():
        limit = rows.shape[-2]
        wrong = lengths[(lengths < 0) | (lengths > limit)]
        if len(wrong):
            raise ValueError(f"lengths must be between 0 and {limit} rows, not {int(wrong[0])}")
    return lengths.to(rows.device).flatten().contiguous()


def checked_bandwidth(bandwidth: float | None) -> float | None:
    if bandwidth is None:
        return None
    if not isinstance(bandwidth, (float, int, Real)):
        raise TypeError(
            f"bandwidth must be a number or None, not {type(bandwidth).__name__}; "
            "to use a tensor, divide the inputs by it and pass bandwidth=1"
        )
    if not 0 < bandwidth < math.inf:
        raise ValueError(f"bandwidth must be positive and finite, not {bandwidth}")
    return float(bandwidth)
