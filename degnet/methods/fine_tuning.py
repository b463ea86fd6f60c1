"""The methods that generate nothing: WA, fine-tuning, SHOT and dkdHTL."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from degnet.data.pixels import to_float
from degnet.data.sampler import shuffled
from degnet.loop import Descent, train
from degnet.methods.batch_norm import reestimate
from degnet.methods.budget import affordable
from degnet.methods.losses import information_loss
from degnet.methods.method import Method, NoSettings, Problem
from degnet.settings import Count, Several, Share, Weight
from degnet.zoo.classifier import Classifier


@dataclass(frozen=True)
class Tuning:
    steps: Count = 50
    rate: Weight = 1e-3
    batch: Several = 128


def _tune(
    problem: Problem, model: Classifier, settings: Tuning, loss: Callable[[Tensor, Tensor], Tensor]
) -> Classifier:
    """Lower `loss(logits, rows)` on the shots, through the weights that are not frozen."""
    shots = problem.shots
    batch = affordable(settings.batch, model.shape)
    descend = Descent((filter(lambda each: each.requires_grad, model.parameters()), settings.rate))

    def draw() -> Tensor:
        return shuffled(len(shots), problem.device)[:batch]

    def step() -> Tensor:
        rows = draw()
        return descend(loss(model.read(shots[rows]).logits, rows))

    train("Adapting", step, settings.steps, problem.device)
    return reestimate(model, lambda: shots[draw()]) if model.training else model


def _label_loss(problem: Problem) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda logits, rows: F.cross_entropy(logits, problem.shots.labels[rows])


def leave_alone(problem: Problem, settings: NoSettings) -> Classifier:
    return problem.source


def tune_head(problem: Problem, settings: Tuning) -> Classifier:
    model = problem.source.copy_to(problem.device)
    model.head.requires_grad_(True)
    return _tune(problem, model, settings, _label_loss(problem))


def tune_all(problem: Problem, settings: Tuning) -> Classifier:
    return _tune(problem, problem.student(), settings, _label_loss(problem))


@dataclass(frozen=True)
class Distillation(Tuning):
    temperature: Count = 2
    least_label_share: Share = 0.3
    most_label_share: Share = 0.9


def dkdhtl(problem: Problem, settings: Distillation) -> Classifier:
    """Follow the source model where it agrees with a shot's label, and the label where not."""
    labels, heat = problem.shots.labels, settings.temperature
    teacher = problem.source.read_all(problem.shots.images).logits
    doubt = 1 - teacher.softmax(-1).gather(1, labels[:, None])[:, 0]
    least, most = settings.least_label_share, settings.most_label_share
    label_share = least + (most - least) * doubt

    def loss(logits: Tensor, rows: Tensor) -> Tensor:
        hard = F.cross_entropy(logits, labels[rows], reduction="none")
        soft = F.cross_entropy(logits / heat, (teacher[rows] / heat).softmax(-1), reduction="none")
        return torch.lerp(heat**2 * soft, hard, label_share[rows]).mean()

    return _tune(problem, problem.student(), settings, loss)


@dataclass(frozen=True)
class Shot(Tuning):
    information: Weight = 1.0
    epochs: Count = 15
    """Over the unlabelled images, when there are any."""
    pseudo_label_weight: Weight = 0.1


def shot(problem: Problem, settings: Shot) -> Classifier:
    """Keep the head, and train the encoder to be sure of each image and use every class."""
    model = problem.student()
    model.head.requires_grad_(False)
    if problem.unlabeled is not None:
        return _shot_unlabelled(problem, model, problem.unlabeled, settings)
    label_loss = _label_loss(problem)

    def loss(logits: Tensor, rows: Tensor) -> Tensor:
        return label_loss(logits, rows) + settings.information * information_loss(logits)

    return _tune(problem, model, settings, loss)


def centroid_labels(embeddings: Tensor, logits: Tensor) -> Tensor:
    """SHOT's pseudo-labels: two rounds of naming each image for its nearest class by cosine."""
    points = F.normalize(F.pad(embeddings, (0, 1), value=1), dim=1)
    membership = logits.softmax(-1)
    for _ in range(2):
        labels = (points @ F.normalize(membership.T @ points, dim=1).T).argmax(1)
        membership = F.one_hot(labels, logits.shape[1]).float()
    return labels


def _shot_unlabelled(
    problem: Problem, model: Classifier, images: Tensor, settings: Shot
) -> Classifier:
    """As its authors define it (Liang et al., 2020): the shots' labels play no part."""
    batch = affordable(64, model.shape)
    steps = max(1, len(images) // batch)
    trained = filter(lambda each: each.requires_grad, model.parameters())
    descend = Descent((trained, settings.rate), decay_over=steps * settings.epochs)
    labels = torch.zeros(len(images), dtype=torch.long, device=problem.device)

    def step() -> Tensor:
        rows = torch.randint(len(images), (batch,), device=problem.device)
        logits = model.read(to_float(images[rows])).logits
        guessed = settings.pseudo_label_weight * F.cross_entropy(logits, labels[rows])
        return descend(settings.information * information_loss(logits) + guessed)

    for epoch in range(settings.epochs):
        _, embeddings, logits = model.eval().read_all(images)
        labels.copy_(centroid_labels(embeddings, logits))
        model.train()
        train(f"Adapting, epoch {epoch + 1}", step, steps, problem.device)
    return model


WA = Method(NoSettings(), leave_alone)
FT = Method(Tuning(), tune_head)
FT_FULL = Method(Tuning(), tune_all)
DKDHTL = Method(Distillation(), dkdhtl)
SHOT = Method(Shot(), shot, takes_unlabeled=True)
