"""What the source model and the shots say about the new domain, read once before adapting."""

from dataclasses import dataclass
from functools import cached_property
from math import hypot
from typing import Any

import torch
from torch import Tensor

from degnet.data.restyle import polarity, standardised
from degnet.methods.batch_norm import watching
from degnet.methods.budget import affordable
from degnet.methods.method import Problem
from degnet.methods.plus.view import View, best_view
from degnet.methods.symmetry import mirror_chances
from degnet.zoo.classifier import Classifier


@dataclass(frozen=True)
class Reading:
    distance: float
    """From 0, the source's own domain, to 1, clearly another."""
    clutter: float
    """From 0, figures on a plain ground, to 1, as busy at the sides as in the middle."""
    polarity: int
    """1 if all figures are bright on a dark ground, -1 if the reverse, and otherwise 0."""
    mirroring: Tensor
    """The chance of mirroring each class."""
    view: View
    source_clutter: float
    """The clutter of the generated images, and 0 if there are none."""

    @cached_property
    def symmetric(self) -> bool:
        return bool(self.mirroring.any())

    @property
    def drawn(self) -> float:
        """1 for glyphs and drawings, whose variety augmentation imitates well; 0 for photos."""
        return 1 - self.clutter * self.symmetric

    @property
    def push(self) -> float:
        """How much of the source's knowledge can be given up and learned again."""
        return self.distance * self.drawn

    @property
    def freehand(self) -> float:
        """1 for a far domain of free-standing figures, which keep their class when bent hard."""
        return self.push * (1 - self.clutter)

    @property
    def photos_to_drawings(self) -> bool:
        return self.symmetric and self.source_clutter > 0.5 and self.freehand > 0.5

    @property
    def negated(self) -> bool:
        """Whether the model should start by taking every image for a negative."""
        return self.view.negative and self.distance == 1


def ramp(value: Tensor | float, low: float, high: float) -> float:
    return min(1.0, max(0.0, (float(value) - low) / (high - low)))


def read_domain(problem: Problem, distance: float | None = None) -> Reading:
    source, shots = problem.source, problem.shots
    most = affordable(70, source.shape)
    rows = shots.some_of_each(most)
    images, labels = shots[rows], shots.labels[rows]
    busy, view = clutter(images), best_view(problem, images, labels)
    if distance is None:
        distance = measure_distance(source, images, labels, view, busy)
    bright = float((polarity(images) > 0).float().mean())
    agreed = 0 if busy > 0.5 else (bright > 0.85) - (bright < 0.15)
    known = problem.generated
    source_clutter = clutter(known[known.some_of_each(most)]) if known else 0
    mirroring = mirror_chances(source, known or shots)
    return Reading(distance, busy, agreed, mirroring, view, source_clutter)


def measure_distance(
    source: Classifier, images: Tensor, labels: Tensor, view: View, busy: float
) -> float:
    """The strongest of several signs that the shots come from another domain."""
    as_is, viewed = (source.belief(each, labels).mean() for each in (images, view.of(images)))
    signs = [ramp(viewed - as_is, 0.12, 0.25), 1 - ramp(as_is, 0.2, 0.35)]
    if source.batch_norms:
        # Cluttered images stray further from the usual statistics by chance.
        signs += [ramp(statistics_distance(source, images), 0.02 + 0.04 * busy, 0.1 + 0.1 * busy)]
    else:
        # Weaker signs must do, and only plain images make them trustworthy.
        stretch = ramp(hypot(view.log_width, view.log_height), 0.25, 0.4)
        signs += [(1 - busy) * stretch, (1 - busy) * (1 - ramp(as_is, 0.6, 0.8))]
    return max(signs)


def clutter(images: Tensor) -> float:
    edges = standardised(images).diff(dim=2).abs().mean((0, 1, 2))
    margin, quarter = max(1, len(edges) // 9), len(edges) // 4
    sides = torch.cat([edges[:margin], edges[-margin:]])
    return ramp(sides.mean() / (edges[quarter:-quarter].mean() + 1e-6), 0.22, 0.4)


def statistics_distance(source: Classifier, images: Tensor) -> float:
    """How far batch norm's inputs are from their usual mean and size, beyond chance."""
    distances = []

    def measure(layer: Any, maps: Tensor) -> None:
        maps = maps.float().reshape(*maps.shape[:2], -1) - layer.running_mean[:, None]
        scores = maps * (layer.running_var[:, None] + layer.eps).rsqrt()
        means, squares = scores.mean(2), scores.square().mean(2)
        shift = means.mean(0).square() - means.var(0) / len(images)
        size = squares.mean(0)
        stretch = (size.sqrt() - 1).square() - squares.var(0) / (4 * len(images) * size + 1e-6)
        distances.append(float((shift + stretch).mean()))

    with watching(source, measure):
        source.read(images)
    return sum(distances) / len(distances)
