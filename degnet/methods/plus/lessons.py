"""What each step teaches: shots, generated images and, if there are any, unlabelled ones."""

from math import sqrt

import torch
from torch import Tensor

from degnet.data.pixels import to_float
from degnet.data.warp import warp
from degnet.methods.budget import affordable
from degnet.methods.method import Problem
from degnet.methods.plus.augmentation import Augmentation
from degnet.methods.plus.reading import Reading
from degnet.methods.plus.settings import AdaptationSettings
from degnet.zoo.classifier import Classifier

SURE_ENOUGH = 0.6

Part = tuple[Tensor, Tensor]
"""Some images of a batch, and the class probabilities to teach for them."""


class Lessons:
    """Draws each step's batch."""

    def __init__(
        self, problem: Problem, model: Classifier, reading: Reading, settings: AdaptationSettings
    ) -> None:
        self.problem, self.model, self.reading = problem, model, reading
        self.augment = Augmentation(problem.shots, reading, settings.restyle)
        self.size = affordable(settings.batch, model.shape)
        # Generated images matter less as shots grow: 5/8 of a batch at one shot, 1/2 at seven.
        share = 0.42 + 0.2 / sqrt(len(problem.shots) / problem.classes)
        # Generated photos make poor drawings, however they are restyled.
        share *= 1 - 0.7 * reading.push * reading.symmetric
        self.generated = int(share * self.size) if problem.generated else 0
        if problem.generated:
            logits = problem.source.read_all(problem.generated.images).logits
            self.beliefs = (logits / (1 + 0.5 * reading.push)).softmax(-1)

    def batch(self, progress: Tensor) -> Part:
        parts = [self._shots(self.size - self.generated)]
        if self.generated:
            parts.append(self._generated(self.generated))
        if self.problem.unlabeled is not None:
            parts.append(self._guessed(self.size // 2, progress))
        images, targets = zip(*parts, strict=True)
        return torch.cat(images), torch.cat(targets)

    def of_target_domain(self) -> Tensor:
        if self.problem.unlabeled is not None:
            return self._unlabelled(self.size)
        shots = self.problem.shots
        return warp(shots[shots.balanced_rows(self.size)], 0.5 * self.reading.push)

    def _shots(self, count: int) -> Part:
        shots = self.problem.shots
        rows = shots.balanced_rows(count)
        labels = shots.labels[rows]
        return self.augment.of_shots(shots[rows], labels), self._smoothed(labels)

    def _generated(self, count: int) -> Part:
        generated = self.problem.generated
        assert generated is not None
        rows = generated.balanced_rows(count)
        images = self.augment.of_generated(generated[rows], generated.labels[rows])
        if self.reading.distance < 0.5:
            # Near its own domain, the source model can judge the very image that is taught.
            return images, self.problem.source.read(images).logits.softmax(-1)
        return images, self.beliefs[rows]

    @torch.no_grad()
    def _guessed(self, count: int, progress: Tensor) -> Part:
        """What the model is sure of on a plain image, it should say of a varied one too."""
        images = self._unlabelled(count)
        sureness, labels = self.model.read(images).logits.softmax(-1).max(-1)
        weights = (sureness > SURE_ENOUGH) * (4 * progress).clamp(max=1) * 2
        return self.augment.vary(images, labels), self._smoothed(labels) * weights[:, None]

    def _unlabelled(self, count: int) -> Tensor:
        images = self.problem.unlabeled
        assert images is not None
        return to_float(images[torch.randint(len(images), (count,), device=images.device)])

    def _smoothed(self, labels: Tensor) -> Tensor:
        classes = torch.arange(self.problem.classes, device=labels.device)
        return 0.9 * (labels[:, None] == classes) + 0.1 / len(classes)
