"""What a method is given, and what it consists of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Self

import torch
from torch import Tensor

from degnet.data.images import LabelledImages
from degnet.data.sampler import Sampler
from degnet.settings import S, override
from degnet.zoo.classifier import Classifier


@dataclass(frozen=True)
class Problem:
    """All that a method may see, on one device and at the model's size."""

    source: Classifier
    """Frozen, and in evaluation mode."""
    shots: Sampler
    generated: Sampler | None = None
    unlabeled: Tensor | None = None

    @property
    def device(self) -> torch.device:
        return self.source.device

    @property
    def classes(self) -> int:
        return len(self.source.classes)

    def student(self) -> Classifier:
        """A copy of the source model to train."""
        return self.source.copy_to(self.device, trainable=True)

    def labelled(self, images: Tensor) -> LabelledImages:
        """uint8 images that come as equal runs of each class, in order."""
        labels = torch.arange(self.classes).repeat_interleave(len(images) // self.classes)
        return LabelledImages(images.cpu(), labels, self.source.classes, "the generated images")


@dataclass(frozen=True)
class NoSettings:
    pass


@dataclass(frozen=True)
class Method(Generic[S]):
    """A recipe: its default settings, how it adapts and, if it does, how it generates."""

    settings: S
    adapt: Callable[[Problem, S], Classifier]
    generate: Callable[[Problem, S], LabelledImages] | None = None
    interleaves: bool = False
    """Whether `adapt`, given no generated images, makes its own as it goes."""
    takes_unlabeled: bool = False

    @property
    def generates_first(self) -> bool:
        return self.generate is not None and not self.interleaves

    def but(self, **changes: Any) -> Self:
        """The same method with other defaults."""
        return replace(self, settings=override(self.settings, changes))
