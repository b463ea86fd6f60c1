"""Recovering images that the source model takes for its own."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from degnet.data.images import LabelledImages
from degnet.data.pixels import Shape, to_float, to_uint8
from degnet.data.sampler import Sampler, shuffled
from degnet.data.warp import sometimes, warp
from degnet.loop import Descent, train
from degnet.methods.batch_norm import statistics_gaps
from degnet.methods.budget import LARGE_SIZE, affordable_steps
from degnet.methods.losses import diversity_loss, similarity_loss
from degnet.methods.method import Problem
from degnet.methods.plus.settings import EFFORTS, PlusSettings
from degnet.zoo.generator import CODE_WIDTH, Generator

FEWEST_OF_A_CLASS = 4
VISITS_AN_IMAGE_NEEDS = 60
DETAIL_SIZE = 56
FAINTEST_COLOUR = 0.005
PHOTO_BRIGHTNESS, PHOTO_CONTRAST = 0.5, 0.22


class Manner(NamedTuple):
    """How images of some size are best drawn."""

    batch: int
    step_factor: int
    warp_chance: float
    detail_rate: float
    skipped_layers: float
    """The share of batch norm layers, from the first, whose statistics are left out."""
    last_layer_repeats: int
    fades: bool
    """Whether images fade to black when there is no batch norm to hold them."""


SMALL = Manner(
    160, 1, warp_chance=0.5, detail_rate=0.03, skipped_layers=0, last_layer_repeats=1, fades=False
)
# Whole objects, not textures, take many small steps and no regard for the finest statistics.
LARGE = Manner(
    32, 2, warp_chance=1, detail_rate=0.05, skipped_layers=0.25, last_layer_repeats=0, fades=True
)


def total_variation(images: Tensor) -> Tensor:
    return images.diff(dim=2).abs().mean() + images.diff(dim=3).abs().mean()


def exposure_loss(images: Tensor) -> Tensor:
    contrast, brightness = torch.std_mean(images, (1, 2, 3))
    return ((brightness - PHOTO_BRIGHTNESS).square() + (contrast - PHOTO_CONTRAST).square()).mean()


def statistics_loss(gaps: list[Tensor], manner: Manner) -> Tensor | float:
    counted = gaps[int(manner.skipped_layers * len(gaps)) :] + gaps[-1:] * manner.last_layer_repeats
    return sum(counted) * min(1, 3 / max(1, len(gaps)))


def channels_in_use(shots: Sampler) -> int:
    """1 for a target without colour, so that no class is drawn by its colour alone."""
    for images in map(to_float, shots.images.split(64)):
        colour = (images - images.mean(1, keepdim=True)).abs().mean((1, 2, 3))
        if colour.max() > FAINTEST_COLOUR:
            return images.shape[1]
    return 1


def generate(problem: Problem, settings: PlusSettings) -> LabelledImages:
    """One generator draws every class. Each image also has a code and pixels of its own."""
    source, shots, classes, device = problem.source, problem.shots, problem.classes, problem.device
    canvas = Shape(source.shape.size, channels_in_use(shots))
    effort, manner = EFFORTS[settings.effort], LARGE if canvas.size > LARGE_SIZE else SMALL
    usual_steps = manner.step_factor * affordable_steps(effort.generator_steps, canvas)
    batch, steps = manner.batch, settings.generator_steps or usual_steps
    visited = steps * batch // (VISITS_AN_IMAGE_NEEDS * classes)
    per_class = settings.per_class or min(effort.per_class, max(FEWEST_OF_A_CLASS, visited))
    together = min(per_class, max(FEWEST_OF_A_CLASS, batch // classes))

    generator = Generator(classes, canvas, smooth=True).to(device)
    codes = torch.randn(classes * per_class, CODE_WIDTH, device=device, requires_grad=True)
    side = min(canvas.size // 2, DETAIL_SIZE)
    details = codes.new_zeros(len(codes), canvas.channels, side, side).requires_grad_()
    groups = (generator.parameters(), 3e-3), ([codes], 0.1), ([details], manner.detail_rate)
    descend = Descent(*groups, betas=(0.5, 0.99), decay_over=steps)
    targets = source.read_all(shots.images).features[shots.table]

    def draw(rows: Tensor) -> Tensor:
        chosen = codes.index_select(0, rows), rows // per_class, details.index_select(0, rows)
        images: Tensor = generator(*chosen)
        return images

    def in_all_channels(images: Tensor) -> Tensor:
        return images.expand(-1, source.shape.channels, -1, -1)

    def step() -> Tensor:
        labels = shuffled(classes, device)[: batch // together]
        members = shuffled(per_class, device)[:together].sort().values
        rows = (labels[:, None] * per_class + members).flatten()
        images = draw(rows)
        shown = sometimes(manner.warp_chance, warp(images, 0.6), images)
        with statistics_gaps(source) as gaps:
            features, _, logits = source.read(in_all_channels(shown))
        features = features.unflatten(0, (-1, together))
        # Only the first images of a class are pulled to the shots: the rest keep its variety.
        pulled = features[:, : max(1, together // 4)]
        apart = similarity_loss(pulled, targets[labels], shots.counts[labels], largest=1.0)
        fading = manner.fades and not gaps
        unusual = exposure_loss(images) if fading else statistics_loss(gaps, manner)
        return descend(
            F.cross_entropy(logits, rows // per_class, label_smoothing=0.1)
            + settings.statistics * unusual
            + settings.smoothness * total_variation(images)
            + settings.diversity * diversity_loss(features)
            # The log stands in for M, which is tiny when the source cannot tell shots apart.
            + settings.similarity * (apart + 1e-6).log()
        )

    train("Generating", step, steps, device)
    with torch.no_grad():
        # In mixed batches, as the generator's batch norm saw them in training.
        order = shuffled(len(codes), device)
        parts = order.tensor_split(max(1, len(codes) // batch))
        images = torch.cat([to_uint8(draw(rows)) for rows in parts])
    return problem.labelled(in_all_channels(images)[order.argsort()])
