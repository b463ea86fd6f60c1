"""Recovering images that the source model takes for its own."""

import torch
import torch.nn.functional as F
from torch import Tensor

from degnet.data.images import LabelledImages
from degnet.data.pixels import to_uint8
from degnet.data.sampler import shuffled
from degnet.data.warp import sometimes, warp
from degnet.loop import Descent, train
from degnet.methods.batch_norm import statistics_gaps
from degnet.methods.budget import affordable, affordable_steps
from degnet.methods.losses import diversity_loss, similarity_loss
from degnet.methods.method import Problem
from degnet.methods.plus.settings import EFFORTS, PlusSettings
from degnet.zoo.generator import CODE_WIDTH, Generator

BATCH = 160
FEWEST_OF_A_CLASS = 4
VISITS_AN_IMAGE_NEEDS = 60
DETAIL_SIZE = 32


def total_variation(images: Tensor) -> Tensor:
    return images.diff(dim=2).abs().mean() + images.diff(dim=3).abs().mean()


def generate(problem: Problem, settings: PlusSettings) -> LabelledImages:
    """One generator draws every class. Each image also has a code and pixels of its own."""
    source, shots, classes, device = problem.source, problem.shots, problem.classes, problem.device
    effort, batch = EFFORTS[settings.effort], affordable(BATCH, source.shape)
    steps = settings.generator_steps or affordable_steps(effort.generator_steps, source.shape)
    visited = steps * batch // (VISITS_AN_IMAGE_NEEDS * classes)
    per_class = settings.per_class or min(effort.per_class, max(FEWEST_OF_A_CLASS, visited))
    together = min(per_class, max(FEWEST_OF_A_CLASS, batch // classes))

    generator = Generator(classes, source.shape, smooth=True).to(device)
    codes = torch.randn(classes * per_class, CODE_WIDTH, device=device, requires_grad=True)
    side = min(source.shape.size // 2, DETAIL_SIZE)
    details = codes.new_zeros(len(codes), source.shape.channels, side, side).requires_grad_()
    groups = (generator.parameters(), 3e-3), ([codes], 0.1), ([details], 0.03)
    descend = Descent(*groups, betas=(0.5, 0.99), decay_over=steps)
    targets = source.read_all(shots.images).features[shots.table]

    def draw(rows: Tensor) -> Tensor:
        chosen = codes.index_select(0, rows), rows // per_class, details.index_select(0, rows)
        images: Tensor = generator(*chosen)
        return images

    def step() -> Tensor:
        labels = shuffled(classes, device)[: batch // together]
        members = shuffled(per_class, device)[:together].sort().values
        rows = (labels[:, None] * per_class + members).flatten()
        images = draw(rows)
        with statistics_gaps(source) as gaps:
            features, _, logits = source.read(sometimes(0.5, warp(images, 0.6), images))
        features = features.unflatten(0, (-1, together))
        # Only the first images of a class are pulled to the shots: the rest keep its variety.
        pulled = features[:, : max(1, together // 4)]
        apart = similarity_loss(pulled, targets[labels], shots.counts[labels], largest=1.0)
        return descend(
            F.cross_entropy(logits, rows // per_class, label_smoothing=0.1)
            + settings.statistics * sum([*gaps, *gaps[-1:]]) * min(1, 3 / max(1, len(gaps)))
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
    return problem.labelled(images[order.argsort()])
