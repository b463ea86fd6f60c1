"""Asking a model whether a mirror image keeps its class."""

import torch
from torch import Tensor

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
        beliefs = []
        for part in rows.flatten().split(64):
            shown = warp(images[part], 0.5)
            beliefs.append(model.belief(shown.flip(-1) if mirrored else shown, images.labels[part]))
        return torch.cat(beliefs).view_as(rows).mean(1)

    plain, mirrored = belief(False), belief(True)
    competent = plain.mean() > min(0.7, 2.5 / classes)
    symmetric = mirrored.mean() > 0.62 * plain.mean() + 0.1 / classes
    # The few classes that a model knows best may be symmetric ones, such as 0, 1 and 8.
    symmetric &= (mirrored / plain.clamp(min=1e-6)).median() > 0.55
    return torch.where(competent & symmetric & (mirrored > 0.35 * plain), 0.5, 0.0)
