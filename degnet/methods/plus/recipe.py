"""Adapting on shots, restyled generated images and, if there are any, unlabelled images."""

from math import sqrt

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from degnet.data.pixels import to_float
from degnet.data.warp import warp
from degnet.loop import train
from degnet.methods.batch_norm import reestimate
from degnet.methods.budget import affordable, affordable_steps
from degnet.methods.method import Method, Problem
from degnet.methods.plus.augmentation import Augmentation
from degnet.methods.plus.generation import generate
from degnet.methods.plus.muon import MuonDescent
from degnet.methods.plus.reading import Reading, read_domain
from degnet.methods.plus.settings import EFFORTS, AdaptationSettings, PlusSettings
from degnet.zoo.classifier import Classifier

LENET_WEIGHTS = 400_000
SURE_ENOUGH = 0.6

Part = tuple[Tensor, Tensor]
"""Some images of a batch, and the class probabilities to teach for them."""


def adapt(problem: Problem, settings: AdaptationSettings) -> Classifier:
    reading = read_domain(problem, settings.distance)
    model = problem.student()
    if reading.view.negative and reading.distance == 1:
        negate_input(model)
    lessons = Lessons(problem, model, reading, settings)
    steps = settings.steps or _steps(problem, reading, settings)
    rate = settings.rate * _share_of_rate(model, reading)
    descend = MuonDescent(model.parameters(), rate, decay_over=steps)

    def step() -> Tensor:
        images, targets = lessons.batch(progress=descend.taken / steps)
        return descend(F.cross_entropy(model.read(images).logits, targets))

    train("Adapting", step, steps, problem.device)
    reestimate(model, lessons.of_target_domain)
    return _blend(model, problem, reading)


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


def _steps(problem: Problem, reading: Reading, settings: AdaptationSettings) -> int:
    steps = affordable_steps(EFFORTS[settings.effort].steps, problem.source.shape)
    share = 0.3 + reading.push * (0.7 + 0.7 * reading.clutter)
    return round(steps * share * (1 if problem.unlabeled is None else 2))


@torch.no_grad()
def negate_input(model: Classifier) -> None:
    """Start from a model that sees negatives as the source model sees its own images."""
    first = next((each for each in model.modules() if isinstance(each, nn.Conv2d)), None)
    if first is None or first.weight.shape[1] != model.shape.channels:
        return
    # Without a bias, a norm follows and takes up the offset.
    if first.bias is not None:
        first.bias += (first.weight * (1 - 2 * model.mean) / model.std).sum((1, 2, 3))
    first.weight.neg_()


def _share_of_rate(model: Classifier, reading: Reading) -> float:
    """Adam moves each weight alike, so a larger network changes faster at the same rate."""
    weights = sum(each.numel() for each in model.parameters())
    return (0.1 + 0.9 * reading.push) * min(1.0, sqrt(LENET_WEIGHTS / weights))


@torch.no_grad()
def _blend(model: Classifier, problem: Problem, reading: Reading) -> Classifier:
    """Go part of the way back to the source model: the nearer the domain and fewer the shots."""
    shots_a_class = len(problem.shots) / problem.classes
    back = (1 - reading.distance) * (0.4 + 0.4 / shots_a_class)
    original = problem.source.state_dict()
    for key, value in model.state_dict().items():
        if value.is_floating_point():
            value.lerp_(original[key], back)
    return model


DEGNET_PLUS = Method(PlusSettings(), adapt, generate, takes_unlabeled=True)
FT_AUGMENTED = Method(AdaptationSettings(), adapt, takes_unlabeled=True)
