"""What each operation saves for its backward pass, and how that pass uses it.

`hsic` and `mean_l1` give one number per batch entry, so their forward pass also makes its slopes
with respect to x and y, and backward only scales them. `pairwise_l1` has a true backward pass.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Gradients = tuple[Tensor | None, Tensor | None]


def save_slopes(ctx: Any, x: Tensor, y: Tensor | None, slopes: Gradients) -> None:
    ctx.save_for_backward(*slopes)
    ctx.dtypes = x.dtype, x.dtype if y is None else y.dtype


def reduction_gradients(ctx: Any, grad: Tensor, scale: Callable[..., Gradients]) -> Gradients:
    _refuse_second_order()
    return scale(grad, *ctx.saved_tensors, *ctx.dtypes)


def save_pairs(
    ctx: Any, x: Tensor, y: Tensor, distances: Tensor, inverse_norms: Tensor | None
) -> None:
    ctx.save_for_backward(x, y, None if inverse_norms is None else distances, inverse_norms)


def pairwise_gradients(ctx: Any, grad: Tensor, backward: Callable[..., Gradients]) -> Gradients:
    _refuse_second_order()
    return backward(grad, *ctx.saved_tensors, *ctx.needs_input_grad[:2])


def _refuse_second_order() -> None:
    """Autograd would take these gradients for constants, and get the next derivative wrong."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            "hsic, pairwise_l1 and mean_l1 have no second derivative; use create_graph=False"
        )
