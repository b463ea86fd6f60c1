"""Turning the slopes of a reduction into gradients."""

import torch
from torch import Tensor


def scale(
    grad: Tensor,
    x_slopes: Tensor | None,
    y_slopes: Tensor | None,
    x_dtype: torch.dtype,
    y_dtype: torch.dtype,
) -> tuple[Tensor | None, Tensor | None]:
    """Multiply each batch entry of the slopes by its `grad`, into the types of the inputs."""
    grad = grad[:, None, None]
    return (
        None if x_slopes is None else (x_slopes * grad).to(x_dtype),
        None if y_slopes is None else (y_slopes * grad).to(y_dtype),
    )
