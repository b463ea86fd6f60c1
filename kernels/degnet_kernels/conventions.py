"""Numerical conventions that both backends follow."""

import torch
from torch import Tensor

# A squared distance below this counts as zero. Its root and reciprocal fit float32 with ease.
TINY = 1e-30


def result_dtype(x: Tensor, y: Tensor | None) -> torch.dtype:
    """The type of sums and results: float32, unless an input is float64."""
    double = x.dtype is torch.float64 or (y is not None and y.dtype is torch.float64)
    return torch.float64 if double else torch.float32
