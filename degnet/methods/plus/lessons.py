"""What each step teaches: shots, generated images and, if there are any, unlabelled ones."""

from math import sqrt

import torch
import torch.nn.functional as F
from torch import Tensor

from degnet.data.pixels import to_float
from degnet.data.sampler import Sampler
from degnet.data.warp import warp
from degnet.methods.budget import affordable
from degnet.methods.method import Problem
from degnet.methods.plus.augmentation import Augmentation
from degnet.methods.plus.reading import Reading
from degnet.methods.plus.settings import AdaptationSettings
from degnet.zoo.classifier import Classifier

SURE_ENOUGH = 0.6
FEATURE_WEIGHT = 1.5

Part = tuple[Tensor, Tensor]
"""Some images of a batch, and the class probabilities to teach for them."""


class Lessons:
    """Draws batches, and gives each one's loss."""

    def __init__(
        self, problem: Problem, model: Classifier, reading: Reading, settings: AdaptationSettings
    ) -> None:
        self.problem, self.model, self.reading = problem, model, reading
        self.augment = Augmentation(problem, reading, settings.restyle)
        # Sketched photos are varied enough for smaller batches, which pay for generating them.
        pixel_share = 0.75 if reading.photos_to_drawings else 1
        self.size = affordable(settings.batch, model.shape, pixel_share)
        self.generated_count = 0
        if problem.generated:
            _, self.embeddings, logits = problem.source.read_all(problem.generated.images)
            self.beliefs = (logits / (1 + 0.5 * reading.push)).softmax(-1)
            self.generated_count = max(2, int(_generated_share(problem, reading) * self.size))

    def batches(self, steps: int) -> list[Tensor]:
        """For several steps, all that does not depend on the model: what `loss` takes."""
        parts = [self._shots(steps * max(2, self.size - self.generated_count))]
        embeddings = []
        if self.problem.generated:
            rows = self.problem.generated.balanced_rows(steps * self.generated_count)
            parts.append(self._generated(self.problem.generated, rows))
            if self.reading.photos_to_drawings:
                embeddings.append(self.embeddings[rows])
        return [
            torch.cat([part.unflatten(0, (steps, -1)) for part in kind], dim=1)
            for kind in (*zip(*parts, strict=True), embeddings)
            if kind
        ]

    def loss(
        self, images: Tensor, targets: Tensor, remembered: Tensor | None = None, *, progress: Tensor
    ) -> Tensor:
        """`remembered` holds the source model's embeddings of the last images, before sketching."""
        if self.problem.unlabeled is not None:
            more, guesses = self._guessed(self.size // 2, progress)
            images, targets = torch.cat([more, images]), torch.cat([guesses, targets])
        if remembered is None:
            return F.cross_entropy(self.model.read(images).logits, targets)
        # In passes of their own, batch norm removes what tells sketched photos from real drawings.
        real, sketched = map(self.model.read, images.tensor_split([-len(remembered)]))
        loss = F.cross_entropy(torch.cat([real.logits, sketched.logits]), targets)
        kept = F.cosine_similarity(sketched.embedding, remembered)
        return loss + FEATURE_WEIGHT * (1 - kept.mean())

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

    def _generated(self, generated: Sampler, rows: Tensor) -> Part:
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


def _generated_share(problem: Problem, reading: Reading) -> float:
    """5/8 of a batch at one shot, and less as shots grow: least where bending them does as well."""
    if reading.photos_to_drawings:
        return 0.6  # No bending of the shots shows what sketched photos do.
    least = 0.42 * (1 - reading.freehand)
    return least + (0.62 - least) / sqrt(len(problem.shots) / problem.classes)
