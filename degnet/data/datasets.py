"""Images that arrive as a torch Dataset."""

import copy
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils.data import ConcatDataset, Subset

from degnet.data.arrays import as_picture, checked_labels
from degnet.data.images import LabelledImages


def items_of(dataset: Any) -> Iterable[Any]:
    indexed = hasattr(dataset, "__len__") and not isinstance(dataset, Iterable)
    return (dataset[row] for row in range(len(dataset))) if indexed else dataset


def from_dataset(dataset: Any, classes: Sequence[object]) -> LabelledImages:
    """From `(image, label)` items. The set's own `classes`, if any, name the labels."""
    name = type(dataset).__name__
    images, labels = [], []
    for image, label in items_of(dataset):
        images.append(as_picture(image, name))
        labels.append(int(label))
    # Joined sets may each number their classes in their own way.
    parts = defaultdict(list)
    for row in range(len(labels)):
        part, place = _origin(dataset, row)
        parts[id(part)].append((part, row, place))
    numbers, names = torch.tensor(labels), dict[str, int]()
    for members in parts.values():
        (part, *_), rows, places = zip(*members, strict=True)
        given = numbers[list(rows)]
        named = hasattr(part, "classes") and not _renumbers(part, places, given.tolist())
        given, own = checked_labels(given, part.classes if named else classes, len(rows), name)
        numbers[list(rows)] = torch.tensor([names.setdefault(x, len(names)) for x in own])[given]
    return LabelledImages(images, *checked_labels(numbers, list(names), len(images), name), name)


def _origin(dataset: Any, row: int) -> tuple[Any, int]:
    """The innermost set with `classes` that a row comes from, and its place there."""
    inner = dataset, row
    if isinstance(dataset, Subset):
        inner = _origin(dataset.dataset, int(dataset.indices[row]))
    elif isinstance(dataset, ConcatDataset):
        row %= len(dataset)
        part = bisect_right(dataset.cumulative_sizes, row)
        inner = _origin(dataset.datasets[part], row - [0, *dataset.cumulative_sizes][part])
    return inner if hasattr(inner[0], "classes") else (dataset, row)


def _renumbers(dataset: Any, places: Sequence[int], labels: list[int]) -> bool:
    """Whether a `target_transform` has changed the labels, so that `classes` does not name them."""
    if not getattr(dataset, "target_transform", None) or isinstance(dataset, Iterable):
        return False
    plain = copy.copy(dataset)
    plain.target_transform = None
    one_of_each = dict(zip(labels, places, strict=True))
    return any(plain[place][1] != label for label, place in one_of_each.items())
