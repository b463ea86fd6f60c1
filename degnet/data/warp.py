"""Random changes of geometry, on batches of images in [0, 1]."""

import torch
import torch.nn.functional as F
from torch import Tensor


def uniform(like: Tensor, low: float, high: float) -> Tensor:
    """One draw for each image of `like`, shaped to broadcast against it."""
    return like.new_empty(len(like), 1, 1, 1).uniform_(low, high)


def sometimes(chance: float | Tensor, changed: Tensor, images: Tensor) -> Tensor:
    """`changed` with that chance, which may differ by image, and otherwise `images`."""
    chosen = uniform(images, 0, 1).flatten() < chance
    return torch.where(chosen[:, None, None, None], changed, images)


def mirror(images: Tensor, chance: float | Tensor) -> Tensor:
    return sometimes(chance, images.flip(-1), images)


def coordinates(images: Tensor) -> Tensor:
    """Pixel centres along a side, from -1 to 1."""
    size = images.shape[-1]
    return (torch.arange(size, device=images.device) * 2 + 1) / size - 1


def transform(images: Tensor, matrices: Tensor, field: Tensor | None = None) -> Tensor:
    """Read each image at `matrices @ (x, y, 1) + field`, repeating its border."""
    along_x, along_y, shift = matrices[:, :, None, None].unbind(-1)
    steps = coordinates(images)
    grid: Tensor = along_x * steps + (along_y * steps[:, None] + shift)
    if field is not None:
        grid = grid + field
    grid = grid.expand(len(images), -1, -1, -1).permute(0, 2, 3, 1)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def affine(
    turn: Tensor, log_width: Tensor, log_height: Tensor, shear: Tensor, x: Tensor, y: Tensor
) -> Tensor:
    """Matrices (N, 2, 3) for `transform`. Shifts are in half-widths."""
    cos, sin, width, height = turn.cos(), turn.sin(), log_width.exp(), log_height.exp()
    entries = [width * cos, width * (shear - sin), x, height * sin, height * cos, y]
    return torch.stack(entries, dim=-1).view(-1, 2, 3)


def scaling(log_width: Tensor, log_height: Tensor, x: Tensor | float = 0) -> Tensor:
    """Matrices that only stretch and shift sideways. A positive log shrinks the picture."""
    none = torch.zeros_like(log_width)
    return affine(none, log_width, log_height, none, none + x, none)


def warp(images: Tensor, strength: float, elastic: float = 0.06, freehand: float = 0) -> Tensor:
    """Turn, scale, stretch, shear, shift and bend each image. Strength 1 keeps digits legible.

    `freehand`, up to 1, adds the slants and uneven proportions of things drawn by hand.
    """
    draws = images.new_empty(6, len(images)).uniform_(-strength, strength)
    turn, scale, aspect, shear, x, y = draws
    turn, shear = (0.22 + 0.045 * freehand) * turn, (0.25 + 0.15 * freehand) * shear
    scale, aspect = 0.25 * scale, (0.1 + 0.05 * freehand) * aspect
    matrices = affine(turn, scale + aspect, scale - aspect, shear, 0.14 * x, 0.14 * y)
    knots = images.new_empty(len(images), 2, 4, 4).normal_(0, elastic * strength)
    # Bilinear interpolation, as two products: `F.interpolate` is slow on so few channels.
    corners = torch.eye(4, device=images.device)[None]
    spread = F.interpolate(corners, images.shape[-1], mode="linear", align_corners=True)[0]
    field = spread.T @ (knots @ spread)
    if freehand:
        field += _uneven_proportions(images, 0.25 * freehand)
    return transform(images, matrices, field)


def _uneven_proportions(images: Tensor, most: float) -> Tensor:
    """A field that, along each axis, moves the middle, tapers the figure and bows it."""
    x = coordinates(images).expand(images.shape[-2:])
    along, across = torch.stack([x, x.T]), torch.stack([x.T, x])
    moved, tapered, bowed = images.new_empty(3, len(images), 2, 1, 1).uniform_(-most, most)
    field: Tensor = moved * (1 - along**2) + tapered * along * across + bowed / 2 * (1 - across**2)
    return field


def jitter(images: Tensor) -> Tensor:
    """The DEG-Net paper's plain augmentation: some of resizing, shifting, cropping and turning."""
    used = torch.rand(4, len(images), device=images.device)
    resize, shift, crop, turn = (used < 0.5) | (used == used.min(0).values)
    draws = images.new_empty(5, len(images)).uniform_(-1, 1)
    scale = 0.1 * resize * draws[0] - 0.16 * crop * draws[1].abs()
    x, y = 0.2 * shift * draws[2:4]
    return transform(images, affine(0.35 * turn * draws[4], scale, scale, 0 * scale, x, y))
