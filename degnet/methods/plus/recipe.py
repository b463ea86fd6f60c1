"""Adapting as strongly as the domain calls for."""

from math import sqrt

import torch
from torch import Tensor, nn

from degnet.loop import Stock, train
from degnet.methods.batch_norm import reestimate
from degnet.methods.budget import affordable_steps
from degnet.methods.method import Method, Problem
from degnet.methods.plus.generation import generate
from degnet.methods.plus.lessons import Lessons
from degnet.methods.plus.muon import MuonDescent
from degnet.methods.plus.reading import Reading, read_domain
from degnet.methods.plus.settings import EFFORTS, AdaptationSettings, PlusSettings
from degnet.zoo.classifier import Classifier

LENET_WEIGHTS = 400_000


def adapt(problem: Problem, settings: AdaptationSettings) -> Classifier:
    reading = read_domain(problem, settings.distance)
    model = problem.student()
    if reading.negated:
        negate_input(model)
    lessons = Lessons(problem, model, reading, settings)
    stock = Stock(lessons.batches, lessons.size * model.shape.size**2, problem.device)
    steps = settings.steps or _steps(problem, reading, settings)
    rate = settings.rate * _share_of_rate(model, reading)
    descend = MuonDescent(model.parameters(), rate, decay_over=steps)

    def step() -> Tensor:
        return descend(lessons.loss(*stock.take(), progress=descend.taken / steps))

    train("Adapting", step, steps, problem.device, stock)
    reestimate(model, lessons.of_target_domain)
    return _blend(model, problem, reading)


def _steps(problem: Problem, reading: Reading, settings: AdaptationSettings) -> int:
    steps = affordable_steps(EFFORTS[settings.effort].steps, problem.source.shape)
    share = 0.3 + reading.push * (0.7 + 0.5 * reading.clutter)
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
    share = (0.1 + 0.9 * reading.push) * min(1.0, sqrt(LENET_WEIGHTS / weights))
    # Sketched photos hold on to what a faster rate would forget, if batch norm gave them shape.
    return 1.6 * share if reading.photos_to_drawings and model.batch_norms else share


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
