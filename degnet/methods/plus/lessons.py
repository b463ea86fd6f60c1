"""What each step teaches: shots, generated images and, if there are any, unlabelled ones."""

from math import sqrt

import torch
import torch.nn.functional as F
from torch import Tensor

from degnet.data.pixels import to_float
from degnet.data.warp import mirror, warp
from degnet.methods.budget import affordable
from degnet.methods.method import Problem
from degnet.methods.plus.augmentation import Augmentation
from degnet.methods.plus.reading import Reading
from degnet.methods.plus.settings import AdaptationSettings
from degnet.zoo.classifier import Classifier

SURE_ENOUGH = 0.6
REHEARSED_SHARE = 0.3

Part = tuple[Tensor, Tensor]
"""Some images of a batch, and the class probabilities to teach for them."""


class Lessons:
    """Draws batches, and gives each one's loss."""

    def __init__(
        self, problem: Problem, model: Classifier, reading: Reading, settings: AdaptationSettings
    ) -> None:
        self.problem, self.model, self.reading = problem, model, reading
        self.augment = Augmentation(problem, reading, settings.restyle)
        self.size = affordable(settings.batch, model.shape)
        self.restyled = self.rehearsed = 0
        if problem.generated:
            logits = problem.source.read_all(problem.generated.images).logits
            self.beliefs = (logits / (1 + 0.5 * reading.push)).softmax(-1)
            if reading.photos_to_drawings:
                self.rehearsed = max(2, int(REHEARSED_SHARE * self.size))
            else:
                self.restyled = int(_generated_share(problem, reading) * self.size)

    def batches(self, steps: int) -> list[Tensor]:
        """Images and targets for several steps: all that does not depend on the model."""
        parts = [self._shots(steps * max(2, self.size - self.restyled - self.rehearsed))]
        if self.restyled:
            parts.append(self._restyled(steps * self.restyled))
        return [
            torch.cat([part.unflatten(0, (steps, -1)) for part in kind], dim=1)
            for kind in zip(*parts, strict=True)
        ]

    def loss(self, images: Tensor, targets: Tensor, progress: Tensor) -> Tensor:
        if self.problem.unlabeled is not None:
            more, guesses = self._guessed(self.size // 2, progress)
            images, targets = torch.cat([images, more]), torch.cat([targets, guesses])
        loss = self._cross_entropy(images, targets)
        # A pass of their own keeps photos out of the drawings' batch statistics.
        return loss + self._cross_entropy(*self._rehearsal()) if self.rehearsed else loss

    def of_target_domain(self) -> Tensor:
        if self.problem.unlabeled is not None:
            return self._unlabelled(self.size)
        shots = self.problem.shots
        return warp(shots[shots.balanced_rows(self.size)], 0.5 * self.reading.push)

    def _cross_entropy(self, images: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(self.model.read(images).logits, targets)

    def _shots(self, count: int) -> Part:
        shots = self.problem.shots
        rows = shots.balanced_rows(count)
        labels = shots.labels[rows]
        return self.augment.of_shots(shots[rows], labels), self._smoothed(labels)

    def _generated(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        generated = self.problem.generated
        assert generated is not None
        rows = generated.balanced_rows(count)
        return generated[rows], generated.labels[rows], self.beliefs[rows]

    def _restyled(self, count: int) -> Part:
        images, labels, beliefs = self._generated(count)
        images = self.augment.of_generated(images, labels)
        if self.reading.distance < 0.5:
            # Near its own domain, the source model can judge the very image that is taught.
            return images, self.problem.source.read(images).logits.softmax(-1)
        return images, beliefs

    def _rehearsal(self) -> Part:
        """No restyling makes a drawing of a photo. As they are, they keep old features alive."""
        images, labels, beliefs = self._generated(self.rehearsed)
        images = warp(mirror(images, self.reading.mirroring[labels]), 1.0)
        return 1 - images if self.reading.negated else images, beliefs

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


def _generated_share(problem: Problem, reading: Reading) -> float:
    """5/8 of a batch at one shot, and less as shots grow: least where bending them does as well."""
    least = 0.42 * (1 - reading.freehand)
    return least + (0.62 - least) / sqrt(len(problem.shots) / problem.classes)
