"""Finding the images in a folder as people really leave it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from PIL import Image

from degnet.data.images import LabelledImages, find_class, tidy_name
from degnet.errors import DegnetError, listed

ARCHIVE_LITTER = {"__macosx", "__pycache__", "$recycle.bin", "@eadir", "system volume information"}
# Pillow registers these, but they are data files or need an outside program.
NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
# Photos that Pillow may have no reader for: better a named error than silent loss.
OTHER_PHOTOS = {".heic", ".heif", ".jxl", ".mpo"}
SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


def _image_suffixes() -> set[str]:
    readable = Image.registered_extensions().items()
    suffixes = {end for end, kind in readable if kind in Image.OPEN and kind not in NOT_PICTURES}
    return suffixes | OTHER_PHOTOS


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    kept = [
        entry
        for entry in os.scandir(folder)
        if not entry.name.startswith(".") and entry.name.casefold() not in ARCHIVE_LITTER
    ]
    return sorted(kept, key=lambda entry: (tidy_name(entry.name).casefold(), entry.name))


def image_files(folder: Path) -> list[Path]:
    """Every image at any depth, in an order that is the same on every system."""
    suffixes, visited = _image_suffixes(), set()

    def walk(folder: Path) -> Iterator[Path]:
        visited.add(folder.resolve())
        for entry in _entries(folder):
            path = folder / entry.name
            if not entry.is_dir():
                if path.suffix.lower() in suffixes:
                    yield path
            elif path.resolve() not in visited:
                yield from walk(path)

    return list(walk(folder))


def labelled_files(paths: Sequence[Path], names: Sequence[str], origin: Path) -> LabelledImages:
    classes = sorted(set(names))
    indices = {name: index for index, name in enumerate(classes)}
    labels = torch.tensor([indices[name] for name in names])
    return LabelledImages(paths, labels, tuple(classes), str(origin))


def class_folders(folder: Path, classes: Sequence[str]) -> list[str]:
    names = [entry.name for entry in _entries(folder) if entry.is_dir()] if folder.is_dir() else []
    return [name for name in names if find_class(name, classes) is not None]


def load_folder(folder: Path) -> LabelledImages:
    """One subfolder for each class. A subfolder with no images is a class with none."""
    found = [
        (tidy_name(entry.name), image_files(Path(entry)))
        for entry in _entries(folder)
        if entry.is_dir()
    ]
    paths = [path for _, files in found for path in files]
    if not paths:
        raise DegnetError(f"{folder} has no class folders with images. Make one for each class.")
    splits = [name for name, _ in found if name.casefold() in SPLIT_NAMES]
    if len(splits) > max(1, len(found) / 2):
        raise DegnetError(f"{folder} holds the splits {listed(splits)}, not classes. Give one.")
    suffixes = _image_suffixes()
    files = [entry.name for entry in _entries(folder) if not entry.is_dir()]
    if loose := [name for name in files if Path(name).suffix.lower() in suffixes]:
        raise DegnetError(f"{folder}: {listed(loose)} lie in no class folder. Move them into one.")
    data = labelled_files(paths, [name for name, files in found for _ in files], folder)
    return data.matched(sorted({name for name, _ in found}))
