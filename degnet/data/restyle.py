"""Changes of appearance, on batches of images in [0, 1]. Most take their cue from a reference."""

import torch
import torch.nn.functional as F
from torch import Tensor

from degnet.data.sampler import shuffled
from degnet.data.warp import coordinates, scaling, sometimes, transform, uniform

TONE_LEVELS = 128


def standardised(images: Tensor) -> Tensor:
    centred = images - images.mean((2, 3), keepdim=True)
    return centred * (centred.square().mean((2, 3), keepdim=True) + 1e-5).rsqrt()


def sorted_tones(images: Tensor) -> Tensor:
    """Each channel's values in order, (N, C, pixels): a histogram that is quick to match."""
    return images.flatten(2).sort().values


def match_tones(images: Tensor, tones: Tensor) -> Tensor:
    """Histogram matching. Counting into levels finds each pixel's rank without a sort."""
    scores = standardised(images).flatten(2)
    dither = torch.rand(scores.shape[-1], device=scores.device)
    levels = (TONE_LEVELS * (scores / 8 + 0.5) + dither).clamp(0, TONE_LEVELS - 1).long()
    counts = scores.new_zeros(*scores.shape[:2], TONE_LEVELS)
    counts.scatter_add_(2, levels, scores.new_ones(()).expand_as(scores))
    ranks = (counts.cumsum(2) - counts / 2) * (tones.shape[-1] / scores.shape[-1])
    by_level = tones.expand(len(images), -1, -1).gather(
        2, ranks.long().clamp(max=tones.shape[-1] - 1)
    )
    return by_level.gather(2, levels).view(images.shape)


def match_contrast(images: Tensor, references: Tensor) -> Tensor:
    mean = references.mean((2, 3), keepdim=True)
    deviation = (references - mean).square().mean((2, 3), keepdim=True).sqrt()
    return mean + deviation * standardised(images)


def match_saturation(images: Tensor, references: Tensor) -> Tensor:
    """Drain colour until there is no more of it than in the reference."""
    if images.shape[1] == 1:
        return images
    ours, theirs = (
        standardised(each).diff(dim=1).abs().mean((1, 2, 3)) for each in (images, references)
    )
    kept = (theirs / (ours + 1e-6)).clamp(max=1)
    return images.mean(1, keepdim=True).lerp(images, kept[:, None, None, None])


def vary_tones(images: Tensor) -> Tensor:
    mean = images.mean((2, 3), keepdim=True)
    return mean + uniform(images, -0.1, 0.1) + (images - mean) * uniform(images, -0.4, 0.4).exp()


def neighbours(images: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Each pixel's two neighbours along an axis."""
    padded = F.pad(images, (1, 1, 0, 0) if axis == 3 else (0, 0, 1, 1), mode="replicate")
    return padded.narrow(axis, 0, images.shape[axis]), padded.narrow(axis, 2, images.shape[axis])


def blurred(images: Tensor) -> Tensor:
    for axis in (2, 3):
        before, after = neighbours(images, axis)
        images = (before + images + after) / 3
    return images


def vary_focus(images: Tensor) -> Tensor:
    """From slightly sharper to clearly blurred."""
    return images.lerp(blurred(blurred(images)), uniform(images, -0.3, 1))


def vary_weight(images: Tensor, strength: float) -> Tensor:
    """Thicken or thin the strokes."""
    amount = uniform(images, -strength, strength)
    grown = images * amount.sign()
    for axis in (2, 3):
        grown = torch.maximum(grown, torch.maximum(*neighbours(grown, axis)))
    return images.lerp(grown * amount.sign(), amount.abs())


def _beyond(places: Tensor, edge: Tensor) -> Tensor:
    return (8 * (places - edge) + 0.5).clamp(0, 1)


def borrow_margins(images: Tensor, references: Tensor) -> Tensor:
    """Fade into the reference's left and right margins."""
    return images.lerp(references, _beyond(coordinates(images).abs(), uniform(images, 0.45, 1.2)))


def crowd(images: Tensor, chance: float) -> Tensor:
    """Narrow each image, and let others of the batch push in from the sides."""
    narrowing = uniform(images, 0, 0.5 * chance).flatten()
    crowded = images = transform(images, scaling(narrowing, 0 * narrowing))
    for side in (-1, 1):
        edge = uniform(images, 0.35, 0.65)
        moved = scaling(0 * narrowing, 0 * narrowing, x=-2 * side * edge.flatten())
        beside = transform(images[shuffled(len(images), images.device)], moved)
        joined = crowded.lerp(beside, _beyond(side * coordinates(images), edge))
        crowded = sometimes(chance, joined, crowded)
    return crowded


def erase_patch(images: Tensor) -> Tensor:
    places = coordinates(images)
    across, down = (
        (each - uniform(images, -1, 1)).abs() < 0.25 for each in (places, places[:, None])
    )
    return torch.where(across & down, images.mean((2, 3), keepdim=True), images)


def polarity(images: Tensor) -> Tensor:
    """Positive where the middle of an image is brighter than its corners and edges."""
    places = coordinates(images)
    middle = torch.exp(-(places.square() / 0.18 + places[:, None].square() / 0.6))
    around = (1 - middle) ** 8
    return (images * (middle / middle.sum() - around / around.sum())).sum((1, 2, 3))
