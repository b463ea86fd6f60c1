"""Ways of drawing a photo. Each takes images in [0, 1], and gives one channel of ink on white."""

import torch
from torch import Tensor

from degnet.data.restyle import blurred, neighbours, standardised
from degnet.data.warp import coordinates, sometimes, uniform


def shaded(images: Tensor) -> Tensor:
    """Darker where the picture changes faster, like pencil."""
    return _on_paper(torch.hypot(*_slopes(images)))


def outlined(images: Tensor) -> Tensor:
    """Thin lines along the steepest places, like pen."""
    down, across = _slopes(images)
    slope = torch.hypot(down, across)
    above_or_below, beside = (torch.maximum(*neighbours(slope, axis)) for axis in (2, 3))
    steepest = slope >= torch.where(down.abs() > across.abs(), above_or_below, beside)
    return _on_paper(slope * steepest, level=slope)


def inked(images: Tensor) -> Tensor:
    """Solid black on white, like a woodcut, of either the dark or the bright parts."""
    tones = standardised(images.mean(1, keepdim=True))
    tones = sometimes(0.5, -tones, tones)
    return (4 * (tones + uniform(images, 0, 1))).sigmoid()


STYLES = shaded, outlined, inked


def vignetted(drawings: Tensor) -> Tensor:
    """Blank toward the edges: people draw a thing without its background."""
    places = coordinates(drawings)
    beyond = torch.hypot(places, places[:, None]) - uniform(drawings, 0.7, 1.1)
    return drawings.lerp(torch.ones_like(drawings), (8 * beyond).sigmoid())


def _slopes(images: Tensor) -> list[Tensor]:
    smooth = blurred(images.mean(1, keepdim=True))
    return [torch.sub(*neighbours(smooth, axis)) for axis in (2, 3)]


def _on_paper(lines: Tensor, level: Tensor | None = None) -> Tensor:
    """Lines that are faint for this picture vanish, and strong ones are black."""
    usual = (lines if level is None else level).mean((2, 3), keepdim=True) + 1e-4
    return 1 - ((lines / usual - uniform(lines, 0.3, 1)) / 2).clamp(0, 1)
