"""Labelled images: shots, test sets and generated sets are all this one type."""

import hashlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from degnet.data.pixels import Pictures, Shape, stack
from degnet.errors import DegnetError, listed
from degnet.files import fingerprint
from degnet.runtime import stage_seed

CACHED_BYTES = 1 << 28


@dataclass(frozen=True, eq=False)
class LabelledImages:
    """Images with an index into `classes` for each. Files are decoded only when needed."""

    images: Pictures
    labels: Tensor
    classes: tuple[str, ...]
    name: str = "the images"
    shape: Shape | None = None
    """The model input that suits them, where that is known."""

    def __len__(self) -> int:
        return len(self.labels)

    def counts(self) -> list[int]:
        return self.labels.bincount(minlength=len(self.classes)).tolist()

    def take(self, rows: Tensor) -> Self:
        if isinstance(self.images, Tensor):
            return replace(self, images=self.images[rows], labels=self.labels[rows])
        images = [self.images[row] for row in torch.arange(len(self))[rows].tolist()]
        return replace(self, images=images, labels=self.labels[rows])

    def pixels(self, shape: Shape) -> Tensor:
        """All images as uint8 (N, C, H, W) at `shape`."""
        return stack(self.images, shape)

    def decoded(self, shape: Shape) -> Self:
        sizes = self.images.shape[1:] if isinstance(self.images, Tensor) else None
        ready = sizes == (shape.channels, shape.size, shape.size)
        return self if ready else replace(self, images=self.pixels(shape))

    def cached(self, shape: Shape) -> Self:
        """For images that are read more than once: decoded, unless they are too many to hold."""
        fits = len(self) * shape.channels * shape.size**2 <= CACHED_BYTES
        return self.decoded(shape) if fits else self

    def matched(self, classes: Sequence[str]) -> Self:
        """The same images, numbered as in `classes`. Names decide, never positions."""
        indices = [find_class(name, classes) for name in self.classes]
        found = zip(self.classes, indices, self.counts(), strict=True)
        if unknown := [name for name, index, count in found if count and index is None]:
            raise DegnetError(
                f"{self.name}: the model has no class {listed(unknown)}. Rename or remove such "
                f"classes. The model knows {listed(classes)}."
            )
        renumbered = torch.tensor([index or 0 for index in indices])
        return replace(self, labels=renumbered[self.labels], classes=tuple(classes))

    def require(self, per_class: int = 1) -> None:
        counts = zip(self.classes, self.counts(), strict=True)
        if short := [name for name, count in counts if count < per_class]:
            too_few = "no images" if per_class == 1 else f"fewer than {per_class} images"
            raise DegnetError(f"{self.name}: {too_few} of class {listed(short)}. Add some.")

    def shuffled_ranks(self, seed: int) -> Tensor:
        """Each image's place within its class, in a seeded random order."""
        generator = torch.Generator().manual_seed(stage_seed(seed, "shots"))
        order = torch.randperm(len(self), generator=generator)
        order = order[self.labels[order].argsort(stable=True)]
        counts = torch.tensor(self.counts())
        firsts = (counts.cumsum(0) - counts)[self.labels[order]]
        return torch.empty_like(order).scatter_(0, order, torch.arange(len(self)) - firsts)

    def drawn(self, shots: int, seed: int = 0) -> Tensor:
        """Marks a random `shots` images of each class. More shots include the fewer."""
        if shots < 1:
            raise DegnetError(f"Cannot draw {shots} shots a class. Ask for at least 1.")
        self.require(shots)
        return self.shuffled_ranks(seed) < shots

    def draw(self, shots: int, seed: int = 0) -> Self:
        return self.take(self.drawn(shots, seed))

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any pixel, label or class name, but not with where files lie."""
        return fingerprint(digest(self.images), self.labels.tolist(), self.classes)


def digest(pictures: Pictures) -> str:
    sha = hashlib.sha256()
    for part in [pictures] if isinstance(pictures, Tensor) else pictures:
        sha.update(part.read_bytes() if isinstance(part, Path) else part.numpy().tobytes())
    return sha.hexdigest()


def tidy_name(name: str) -> str:
    """macOS stores accents decomposed, and people leave spaces at the ends."""
    return unicodedata.normalize("NFC", name).strip()


def in_output_order(names: Iterable[Any]) -> list[Any]:
    """Class names from a list, or from a mapping between names and outputs, either way round."""
    if isinstance(names, set | frozenset):
        raise DegnetError("Give the class names as a list, in the order of the model's outputs.")
    if not isinstance(names, Mapping):
        return list(names)
    by_name = all(isinstance(value, Integral) for value in names.values())
    pairs = {at: name for name, at in names.items()} if by_name else names
    numbered = {str(at).lstrip("0") or "0": name for at, name in pairs.items()}
    if numbered.keys() != set(map(str, range(len(names)))):
        raise DegnetError("A mapping of class names must give each its own output, from 0.")
    return [numbered[str(at)] for at in range(len(names))]


def find_class(name: str, classes: Sequence[str]) -> int | None:
    """Letter case and the spelling of spaces count only where they tell two classes apart."""
    if name in classes:
        return classes.index(name)
    alike = [index for index, other in enumerate(classes) if _loose(other) == _loose(name)]
    return alike[0] if len(alike) == 1 else None


def _loose(name: str) -> list[str]:
    return tidy_name(name).casefold().replace("_", " ").split()
