"""What the source model and the shots say about the new domain, read once before adapting."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from degnet.data.pixels import to_uint8
from degnet.data.restyle import match_tones, polarity, sorted_tones, standardised
from degnet.data.warp import scaling, transform
from degnet.methods.batch_norm import watching
from degnet.methods.budget import affordable
from degnet.methods.method import Problem
from degnet.methods.symmetry import mirror_chances
from degnet.zoo.classifier import Classifier


@dataclass(frozen=True)
class Reading:
    distance: float
    """From 0, the source's own domain, to 1, clearly another."""
    clutter: float
    """From 0, figures on a plain ground, to 1, as busy at the sides as in the middle."""
    mirroring: Tensor
    """The chance of mirroring each class."""
    polarity: int
    """1 if all figures are bright on a dark ground, -1 if the reverse, and otherwise 0."""
    layout: Tensor
    """The transform (1, 2, 3) that frames a source image as the target does."""
    inverted: bool
    """Whether the shots are negatives of what the source knows."""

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


def ramp(value: Tensor | float, low: float, high: float) -> float:
    return min(1.0, max(0.0, (float(value) - low) / (high - low)))


def read_domain(problem: Problem, distance: float | None = None) -> Reading:
    source, shots = problem.source, problem.shots
    rows = shots.table.T.flatten()[: affordable(70, source.shape)]
    images, labels = shots[rows], shots.labels[rows]
    busy = clutter(images)
    belief = _belief(source, images, labels)
    layout, inverted = fit_layout(problem, images, labels)
    if distance is None:
        as_source = transform(1 - images if inverted else images, invert(layout))
        distance = max(
            ramp(statistics_distance(source, images), 0.06, 0.2),
            ramp(_belief(source, as_source, labels).mean() - belief.mean(), 0.12, 0.25),
            ramp(-belief.mean(), -0.35, -0.2),
        )
    bright = float((polarity(images) > 0).float().mean())
    agreed = 0 if busy > 0.5 else (bright > 0.85) - (bright < 0.15)
    mirroring = mirror_chances(source, problem.generated or shots)
    return Reading(distance, busy, mirroring, agreed, layout, inverted)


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
    return sum(distances) / max(1, len(distances))


def invert(layout: Tensor) -> Tensor:
    return torch.nn.functional.pad(layout[..., :2].inverse(), (0, 1))


def fit_layout(problem: Problem, images: Tensor, labels: Tensor) -> tuple[Tensor, bool]:
    """Search for the stretch and polarity at which the source model knows the shots best."""
    widths, heights = (torch.linspace(-end, end, 7, device=images.device) for end in (0.75, 0.45))
    stretches = torch.cartesian_prod(widths, heights)
    known, tones = problem.generated, None
    if known:
        tones = sorted_tones(known[known.balanced_rows(32)]).mean(0, keepdim=True)

    def surprise(stretch: Tensor, negative: bool) -> Tensor:
        shown = transform(1 - images if negative else images, scaling(*stretch[:, None]))
        shown = shown if tones is None else match_tones(shown, tones)
        return -(_belief(problem.source, shown, labels) + 0.1).log()

    surprises = torch.stack(
        [torch.stack([surprise(each, False), surprise(each, True)]) for each in stretches]
    )
    # Each shot takes its better polarity. Stretches that do nearly as well share the vote.
    costs = surprises.amin(1).mean(1)
    stretch = (-costs / 0.07).softmax(0) @ stretches
    as_is, negative = surprises[costs.argmin()].mean(1)
    return scaling(*-stretch[:, None]), bool(negative < as_is - 0.3)


def _belief(source: Classifier, images: Tensor, labels: Tensor) -> Tensor:
    """The probability that the source model gives each image's own class."""
    return source.read_all(to_uint8(images)).logits.softmax(-1).gather(1, labels[:, None])[:, 0]
