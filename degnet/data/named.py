"""Public data sets by name, downloaded once through torchvision and kept as npz."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from platformdirs import user_cache_path

from degnet.data.arrays import from_arrays, load_npz, npz_bytes
from degnet.data.images import LabelledImages, find_class
from degnet.data.pixels import Shape
from degnet.errors import DegnetError
from degnet.files import write_files
from degnet.progress import report

SPLITS = ("train", "test")
SYNONYMS = {"automobile": "car"}
DIGITS = tuple("0123456789")


@dataclass(frozen=True)
class NamedSet:
    shape: Shape
    """The input of a model trained on it, however the images are stored."""
    download: Callable[[Path, str], LabelledImages]


def _torchvision(name: str, takes_split: bool) -> Callable[[Path, str], LabelledImages]:
    def download(folder: Path, split: str) -> LabelledImages:
        from torchvision import datasets

        part: dict[str, Any] = {"split": split} if takes_split else {"train": split == "train"}
        with redirect_stderr(StringIO()):  # its own progress bar
            dataset = getattr(datasets, name)(str(folder), download=True, **part)
        labels = dataset.labels if takes_split else dataset.targets
        # MNIST's names read "0 - zero", and the other digit sets have none.
        classes = [name.split(" - ")[0] for name in getattr(dataset, "classes", DIGITS)]
        return from_arrays(dataset.data, labels, classes)

    return download


NAMED_SETS = {
    "mnist": NamedSet(Shape(28, 1), _torchvision("MNIST", takes_split=False)),
    "usps": NamedSet(Shape(28, 1), _torchvision("USPS", takes_split=False)),
    "svhn": NamedSet(Shape(28, 1), _torchvision("SVHN", takes_split=True)),
    "cifar10": NamedSet(Shape(32, 3), _torchvision("CIFAR10", takes_split=False)),
    "stl10": NamedSet(Shape(32, 3), _torchvision("STL10", takes_split=True)),
}


def parse_name(text: object) -> tuple[str, str | None] | None:
    """`usps:test` as name and split, or None if `text` names no data set."""
    match = re.fullmatch(r"(\w+)(?::(\w+))?", text) if isinstance(text, str) else None
    if not match or match[1] not in NAMED_SETS:
        return None
    if match[2] not in (None, *SPLITS):
        raise DegnetError(f"{text}: the splits are {' and '.join(SPLITS)}.")
    return match[1], match[2]


def data_folder() -> Path:
    return Path(os.environ.get("DEGNET_DATA") or user_cache_path("degnet")).expanduser()


def load_named(name: str, split: str) -> LabelledImages:
    path = data_folder() / f"{name}-{split}.npz"
    if not path.exists():
        downloads = data_folder() / "downloads"
        report(f"Downloading {name}", 0, 1)
        try:
            data = NAMED_SETS[name].download(downloads, split)
        except (OSError, RuntimeError, EOFError) as error:
            raise DegnetError(
                f"Cannot download {name} ({error}). Put the original files in {downloads}, "
                f"or set DEGNET_DATA to a folder that holds {path.name}."
            ) from error
        write_files({path: npz_bytes(data)})
        report(f"Downloading {name}", 1, 1)
    return replace(load_npz(path), name=f"{name}:{split}", shape=NAMED_SETS[name].shape)


def common_names(classes: Sequence[str]) -> list[str]:
    return [SYNONYMS.get(name, name) for name in classes]


def within(classes: Sequence[str], data: LabelledImages) -> LabelledImages:
    """The part of a named set that has one of `classes`. Nobody can tidy such a set by hand."""
    spelling = dict(zip(common_names(classes), classes, strict=True))
    names = tuple(spelling.get(name, name) for name in common_names(data.classes))
    kept = torch.tensor([find_class(name, classes) is not None for name in names])
    if kept.sum() < 2:
        raise DegnetError(f"{data.name} has no two of the classes needed. Choose other images.")
    return replace(data, classes=names).take(kept[data.labels]).matched(classes)
