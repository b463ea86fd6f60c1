"""Asking a model whether a mirror image keeps its class."""

import torch
from torch import Tensor

from degnet.data.pixels import to_uint8
from degnet.data.sampler import Sampler
from degnet.data.warp import warp
from degnet.methods.budget import affordable
from degnet.zoo.classifier import Classifier


def mirror_chances(model: Classifier, images: Sampler) -> Tensor:
    """How often to mirror each class: half the time for cats, never for digits or arrows."""
    classes = len(model.classes)
    rows = images.table[:, : max(1, 4 * affordable(80, model.shape) // classes)]

    def belief(mirrored: bool) -> Tensor:
        # The warp wipes out whatever in a generated image fits the model by accident.
        parts = (to_uint8(warp(images[part], 0.5)) for part in rows.flatten().split(64))
        logits = torch.cat([model.read_all(x.flip(-1) if mirrored else x).logits for x in parts])
        return logits.softmax(-1).gather(1, images.labels[rows].view(-1, 1)).view_as(rows).mean(1)

    plain, mirrored = belief(False), belief(True)
    competent = plain.mean() > min(0.7, 2.5 / classes)
    symmetric = mirrored.mean() > 0.62 * plain.mean() + 0.1 / classes
    return torch.where(competent & symmetric & (mirrored > 0.35 * plain), 0.5, 0.0)
