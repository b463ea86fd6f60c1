"""The settings of the default method."""

from dataclasses import dataclass
from typing import NamedTuple

from degnet.methods import EffortName
from degnet.settings import Count, Several, Share, Weight


class Effort(NamedTuple):
    per_class: int
    generator_steps: int
    steps: int


EFFORTS: dict[EffortName, Effort] = {
    "quick": Effort(per_class=32, generator_steps=120, steps=300),
    "standard": Effort(per_class=48, generator_steps=300, steps=900),
    "thorough": Effort(per_class=96, generator_steps=600, steps=2400),
}


@dataclass(frozen=True)
class AdaptationSettings:
    effort: EffortName = "standard"
    steps: Count | None = None
    """By default from the effort, and fewer for a near domain or large images."""
    batch: Several = 128
    rate: Weight = 2e-3
    """For a LeNet on a far domain; other cases get a share of it."""
    distance: Share | None = None
    """How far the target is from the source; by default measured."""
    restyle: bool = True


@dataclass(frozen=True)
class PlusSettings(AdaptationSettings):
    generator_steps: Count | None = None
    per_class: Several | None = None
    statistics: Weight = 10.0
    smoothness: Weight = 1.0
    diversity: Weight = 1.0
    similarity: Weight = 0.03
