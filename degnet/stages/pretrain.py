"""Training a source classifier."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from degnet.data.datasets import from_dataset
from degnet.data.images import LabelledImages
from degnet.data.load import load_images
from degnet.data.pixels import Shape
from degnet.data.sampler import Sampler
from degnet.data.warp import mirror, warp
from degnet.errors import DegnetError
from degnet.files import StrPath
from degnet.loop import Descent, train
from degnet.methods.symmetry import mirror_chances
from degnet.runtime import Device, pick_device, seeded
from degnet.settings import Count, Overrides, Several, Share, Weight, override
from degnet.zoo.architectures import ARCHITECTURES, Architecture, find_architecture
from degnet.zoo.card import Card
from degnet.zoo.classifier import Classifier


@dataclass(frozen=True)
class Pretraining:
    steps: Count = 3000
    batch: Several = 128
    rate: Weight = 2e-3
    smoothing: Share = 0.1
    augment: bool = True
    pretrained: bool = False


FINE_TUNING = Pretraining(steps=300, batch=32, rate=5e-4, pretrained=True)


def plan_pretraining(
    data: LabelledImages,
    arch: str | None = None,
    size: int | None = None,
    channels: int | None = None,
    settings: Overrides | None = None,
) -> tuple[Card, Pretraining]:
    """The model that suits the images and how to train it, as far as neither is given."""
    data.require()
    grey = (channels or _channels_of(data)) == 1
    architecture = find_architecture(arch or ("lenet" if grey else "resnet"))
    if architecture.name in ARCHITECTURES:
        channels = 1 if grey else channels or 3
    # Networks built around one input size keep it; the rest take a named set's own.
    if data.shape and not architecture.fixed_size:
        size = size or data.shape.size
    usual = Pretraining(pretrained=architecture.build_pretrained is not None)
    defaults = FINE_TUNING if override(usual, settings).pretrained else Pretraining()
    return Card.of(architecture, data.classes, size, channels), override(defaults, settings)


def _channels_of(data: LabelledImages) -> int:
    if data.shape:
        return data.shape.channels
    # Grey pictures are often stored as RGB, so look at some.
    some = data.take(torch.arange(0, len(data), 1 + len(data) // 64)).pixels(Shape(32, 3))
    return 3 if some.diff(dim=1).any() else 1


def pretrain(
    data: LabelledImages | StrPath | Dataset[Any],
    arch: str | None = None,
    *,
    size: int | None = None,
    channels: int | None = None,
    settings: Overrides | None = None,
    seed: int = 0,
    device: Device = None,
) -> Classifier:
    """Train a classifier on `data`: by default LeNet for grey images, else the compact ResNet."""
    if isinstance(data, Dataset):
        data = from_dataset(data, classes=())
    data = data if isinstance(data, LabelledImages) else load_images(data)
    card, resolved = plan_pretraining(data, arch, size, channels, settings)
    device = pick_device(device)
    images = Sampler(data.pixels(card.shape), data.labels, device)
    with seeded(seed, "pretrain", device):
        network = _start(find_architecture(card.arch), len(card.classes), card.shape, resolved)
        model = Classifier(network, card).check_runs().copy_to(device, trainable=True)
        _fit(model, images, resolved)
    return model.handed_back()


def _start(
    architecture: Architecture, classes: int, shape: Shape, settings: Pretraining
) -> torch.nn.Module:
    if not settings.pretrained:
        return architecture.build(classes, shape)
    remedy = "Train from scratch with --set pretrained=false."
    if architecture.build_pretrained is None:
        raise DegnetError(f"{architecture.name} has no pretrained weights. {remedy}")
    try:
        return architecture.build_pretrained(classes, shape)
    except (OSError, RuntimeError) as error:
        raise DegnetError(
            f"Cannot fetch the weights of {architecture.name} ({error}). {remedy}"
        ) from error


def _fit(model: Classifier, images: Sampler, settings: Pretraining) -> None:
    descend = Descent((model.parameters(), settings.rate), decay_over=settings.steps)
    mirroring = torch.zeros(len(model.classes), device=model.device)

    def step() -> Tensor:
        rows = torch.randint(len(images), (settings.batch,), device=model.device)
        batch, labels = images[rows], images.labels[rows]
        if settings.augment:
            batch = warp(mirror(batch, mirroring[labels]), 0.5)
        logits = model.read(batch).logits
        return descend(F.cross_entropy(logits, labels, label_smoothing=settings.smoothing))

    # Whether a mirror keeps the label shows once the model has learned something.
    first = settings.steps // 5 if settings.augment else 0
    if first:
        train("Pretraining, first look", step, first, model.device)
        mirroring.copy_(mirror_chances(model.eval(), images))
        model.train()
    train("Pretraining", step, settings.steps - first, model.device)
