"""The generation module of the papers (DEG-Net, section 4.1), with each term optional."""

from dataclasses import dataclass
from math import sqrt
from typing import Literal

import torch
from torch import Tensor

from degnet.data.pixels import to_float, to_uint8
from degnet.errors import DegnetError
from degnet.loop import Descent, train
from degnet.methods.losses import (
    classification_loss,
    diversity_loss,
    largest_distance,
    similarity_loss,
)
from degnet.methods.method import Problem
from degnet.settings import Count, Several, Weight, Whole
from degnet.zoo.generator import CODE_WIDTH, Generator

MOST_PIXELS = 8_000_000


@dataclass(frozen=True)
class GenerationSettings:
    generator_steps: Count = 500
    generator_rate: Weight = 1e-3
    per_class: Several = 32
    separate: bool = False
    """One generator for each class."""
    classification: Weight = 1.0
    similarity: Weight = 0.9
    """λ of Eq. 8."""
    compare: Literal["features", "pixels"] = "features"
    diversity: Weight = 0.1
    """β of Eq. 11."""
    diversity_from: Whole = 300


class Generation:
    """A generator in training."""

    def __init__(self, problem: Problem, settings: GenerationSettings) -> None:
        self.problem, self.settings = problem, settings
        source, shots = problem.source, problem.shots
        if (most := MOST_PIXELS // (problem.classes * source.shape.size**2)) < settings.per_class:
            raise DegnetError(
                "This method draws every class in one step, which would not fit in memory. Use "
                "the default method" + (f", or --set per_class={most}." if most > 1 else ".")
            )
        self.generator = Generator(problem.classes, source.shape, settings.separate)
        self.generator.to(problem.device)
        self.descend = Descent(
            (self.generator.parameters(), settings.generator_rate), betas=(0.5, 0.999)
        )
        classes = torch.arange(problem.classes, device=problem.device)
        self.labels = classes.repeat_interleave(settings.per_class)
        self.latest = torch.zeros(len(self.labels), *shots.images.shape[1:], device=problem.device)
        if settings.compare == "features":
            targets = source.read_all(shots.images).features
            self.largest: Tensor | float = largest_distance(targets)
        else:
            targets = to_float(shots.images).flatten(1)
            self.largest = sqrt(targets.shape[1])
        self.targets = targets[shots.table]

    @property
    def pool(self) -> Tensor:
        """Its latest images as uint8, class by class."""
        return to_uint8(self.latest)

    def draw(self) -> Tensor:
        """Images from fresh noise, which replace the pool."""
        noise = torch.randn(len(self.labels), CODE_WIDTH, device=self.labels.device)
        images: Tensor = self.generator(noise, self.labels)
        self.latest.copy_(images.detach())
        return images

    def step(self, diverse: bool = True) -> Tensor:
        """One update by Eq. 11, or by Eq. 8 while not yet `diverse`."""
        settings, by_class = self.settings, (self.problem.classes, -1)
        images = self.draw()
        features, _, logits = self.problem.source.read(images)
        compared = features if settings.compare == "features" else images.flatten(1)
        loss = settings.classification * classification_loss(logits, self.labels)
        if settings.similarity:
            counts = self.problem.shots.counts
            near = similarity_loss(
                compared.unflatten(0, by_class), self.targets, counts, self.largest
            )
            loss = loss + settings.similarity * near
        if settings.diversity and diverse:
            loss = loss + settings.diversity * diversity_loss(features.unflatten(0, by_class))
        return self.descend(loss)

    def run(self, steps: int) -> None:
        plain = min(steps, self.settings.diversity_from) if self.settings.diversity else 0
        device = self.problem.device
        train("Pretraining the generator", lambda: self.step(diverse=False), plain, device)
        train("Generating", self.step, steps - plain, device)
