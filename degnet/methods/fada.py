"""The adaptation module of the papers (DEG-Net, section 4.2): adversarial training on pairs."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from degnet.data.sampler import Sampler
from degnet.data.warp import jitter
from degnet.loop import Descent, Stock, train
from degnet.methods.batch_norm import reestimate
from degnet.methods.budget import affordable
from degnet.methods.losses import confusion_loss, confusion_weight, discriminator_loss
from degnet.methods.method import Problem
from degnet.runtime import small_layers
from degnet.settings import Count, Weight, Whole
from degnet.zoo.classifier import Classifier
from degnet.zoo.discriminator import group_discriminator


@dataclass(frozen=True)
class FadaSettings:
    discriminator_steps: Whole = 100
    steps: Count = 50
    rate: Weight = 1e-3
    pairs: Count = 32
    """In each of the four groups."""
    confusion: Weight = 1.0
    """Scales γ of Eq. 13."""
    bounded: bool = True
    """Take the cross-entropy of the discriminator's softmax, as TOHAN's authors do."""
    augment: bool = False
    """Resize, shift and turn the generated images."""
    supervised_generated: Whole = 0
    """Generated images of each class that also count as labelled (Eq. 23)."""


def draw_pairs(generated: Sampler, shots: Sampler, steps: int, pairs: int) -> tuple[Tensor, Tensor]:
    """By step, rows of generated images (anchor, same class, other) and of shots (same, other)."""
    classes = len(shots.counts)
    same = shots.labels[shots.balanced_rows(steps * pairs)].view(steps, pairs)
    other = (same + torch.randint_like(same, 1, classes)) % classes
    generated_rows = generated.rows_of(torch.cat([same, same, other], dim=1))
    return generated_rows, shots.rows_of(torch.cat([same, other], dim=1))


def join_pairs(generated: Tensor, shots: Tensor) -> Tensor:
    """φ of Eq. 12: from the embeddings of `draw_pairs` to (4 groups, pairs, 2D)."""
    (anchor, same, other), (same_shot, other_shot) = generated.chunk(3), shots.chunk(2)
    partners = torch.stack([same, same_shot, other, other_shot])
    return torch.cat([anchor.expand_as(partners), partners], dim=-1)


def fada(
    problem: Problem, generated: Sampler, settings: FadaSettings, refresh: Callable[[], object]
) -> Classifier:
    """Adapt on `generated`, whose images `refresh` may replace before each step."""
    model, shots, device = problem.student(), problem.shots, problem.device
    width = problem.source.read_all(shots.images[:1]).embedding.shape[1]
    discriminator = group_discriminator(width, settings.bounded).to(device)
    improve_discriminator = Descent((discriminator.parameters(), settings.rate))
    improve_model = Descent((model.parameters(), settings.rate))
    pairs = affordable(5 * settings.pairs, model.shape) // 5

    def judge(joined: Tensor) -> Tensor:
        with small_layers(discriminator, device):
            group_logits: Tensor = discriminator(joined)
        return group_logits

    def batches(steps: int) -> list[Tensor]:
        generated_rows, shot_rows = draw_pairs(generated, shots, steps, pairs)
        return [generated_rows, shots[shot_rows], shots.labels[shot_rows]]

    def read_pairs(generated_rows: Tensor, shot_images: Tensor) -> tuple[Tensor, Tensor]:
        """The joined pairs, and the logits of the shots among them."""
        images = generated[generated_rows]
        # Two passes, so that batch norm treats the shots as it will treat the target domain.
        made = model.read(jitter(images) if settings.augment else images)
        real = model.read(shot_images)
        return join_pairs(made.embedding, real.embedding), real.logits

    def discriminator_step() -> Tensor:
        with torch.no_grad():
            joined, _ = read_pairs(*stock.take()[:2])
        return improve_discriminator(discriminator_loss(judge(joined)))

    def adaptation_step() -> Tensor:
        refresh()
        generated_rows, shot_images, labels = stock.take()
        joined, logits = read_pairs(generated_rows, shot_images)
        gamma = settings.confusion * confusion_weight(improve_model.taken / settings.steps)
        loss = F.cross_entropy(logits, labels) + gamma * confusion_loss(judge(joined))
        if settings.supervised_generated:
            rows = generated.table[:, : settings.supervised_generated].flatten()
            loss = loss + F.cross_entropy(
                model.read(generated[rows]).logits, generated.labels[rows]
            )
        loss = improve_model(loss)
        return loss + improve_discriminator(discriminator_loss(judge(joined.detach())))

    stock = Stock(batches, 2 * pairs * model.shape.size**2, device)
    warm_up = settings.discriminator_steps
    train("Training the discriminator", discriminator_step, warm_up, device, stock)
    train("Adapting", adaptation_step, settings.steps, device, stock)
    return reestimate(model, lambda: shots[shots.balanced_rows(affordable(128, model.shape))])
