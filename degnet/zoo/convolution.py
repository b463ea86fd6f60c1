"""Convolutions on a processor, rearranged to take less work or to fill its vector lanes."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from degnet.runtime import is_eager
from degnet_kernels.shortcuts import Shortcuts, biased

MOST_POINTS = 14
"""Rounding errors triple with each point. Here they reach 1e-3, still less than bfloat16's."""
FEWEST_CHANNELS = 16
FEWEST_OUTPUT_PIXELS = 1500
"""Below this many in a batch, transforming the weights costs more than it saves."""


def shortcuts(device: torch.device) -> AbstractContextManager[object]:
    """Within this context, `F.conv2d` takes a shortcut wherever one pays."""
    wanted = device.type == "cpu" and not is_eager()
    return Shortcuts({F.conv2d: _convolve}) if wanted else nullcontext()


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    # As `nn.Conv2d` passes them. Any other spelling takes the usual way.
    plain = stride == dilation == (1, 1) and padding in [(0, 0), (1, 1), (2, 2)] and groups == 1
    shortcut = _shortcut(input, weight, padding[0]) if plain else None
    if shortcut is None:
        return None
    layout = torch.channels_last if weight.stride(1) == 1 else torch.contiguous_format
    return biased(shortcut(input, weight, padding[0]).contiguous(memory_format=layout), bias)


def _shortcut(
    maps: Tensor, weight: Tensor, padding: int
) -> Callable[[Tensor, Tensor, int], Tensor] | None:
    channels, side, kernel = weight.shape[1], maps.shape[-1], weight.shape[-1]
    square = maps.shape[1:] == (channels, side, side) and weight.shape[2] == kernel
    points = side + 2 * padding
    if not square or maps.dtype != torch.float32 or not 3 <= kernel <= points:
        return None
    if channels == 1 and maps.requires_grad:
        return _by_columns
    if torch.is_autocast_enabled("cpu"):
        return None
    busy = len(maps) * (points - kernel + 1) ** 2 >= FEWEST_OUTPUT_PIXELS
    return _toom_cook if busy and channels >= FEWEST_CHANNELS and points <= MOST_POINTS else None


def _by_columns(images: Tensor, weight: Tensor, padding: int) -> Tensor:
    """The gradient to one channel fills one vector lane. Shifted copies of it fill more."""
    columns = F.pad(images[:, 0], [padding] * 4).unfold(2, weight.shape[-1], 1).contiguous()
    # Without oneDNN, torch refuses the strides that a mere transpose leaves.
    turned = weight.transpose(1, 3).clone(memory_format=torch.channels_last)
    return F.conv2d(columns.permute(0, 3, 1, 2), turned)


def _toom_cook(maps: Tensor, weight: Tensor, padding: int) -> Tensor:
    """Convolving is multiplying polynomials, which takes one product at each of some points.

    For a 5 x 5 kernel on 12 x 12 maps that is 144 products instead of 1,600.
    """
    side = maps.shape[-1]
    for_maps, for_weight, back = _transforms(side + 2 * padding, weight.shape[-1])
    at_points = _along_both_axes(for_maps[:, padding : padding + side], maps.permute(2, 3, 0, 1))
    products = at_points @ _along_both_axes(for_weight, weight.permute(2, 3, 0, 1)).mT
    return _along_both_axes(back, products).permute(2, 3, 0, 1)


def _along_both_axes(matrix: Tensor, grid: Tensor) -> Tensor:
    """Multiply along the first two axes, which moves no memory between the products."""
    rows = matrix.expand(len(grid), -1, -1).bmm(grid.flatten(2))
    return (matrix @ rows.flatten(1)).view(len(matrix), len(matrix), *grid.shape[2:])


@cache
@torch.inference_mode(False)
def _transforms(points: int, kernel: int) -> tuple[Tensor, ...]:
    """Points spread evenly over a half circle, as (cos, sin), keep rounding errors small."""
    angles = (torch.arange(points, dtype=torch.float64)[:, None] + 0.5) * torch.pi / points

    def evaluation(coefficients: int) -> Tensor:
        powers = torch.arange(coefficients)
        return angles.cos() ** powers.flip(0) * angles.sin() ** powers

    matrices = evaluation(points).inverse().T, evaluation(kernel), evaluation(points - kernel + 1).T
    return tuple(each.float().contiguous() for each in matrices)
