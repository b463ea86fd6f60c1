"""One way in for every kind of image source."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset

from degnet.data.arrays import as_picture, as_pixels, from_arrays, from_dataset, load_npz, read_npz
from degnet.data.folders import image_files, load_folder
from degnet.data.images import LabelledImages
from degnet.data.lists import load_list
from degnet.data.named import load_named, parse_name, within
from degnet.data.pixels import Pictures
from degnet.errors import DegnetError
from degnet.files import StrPath, existing

LIST_SUFFIXES = (".csv", ".tsv", ".txt")
GENERATED_FILE = "generated.npz"

Labelled = LabelledImages | StrPath | tuple[Any, Any] | Dataset[Any]
"""Labelled images, where to find them, `(images, labels)` arrays, or a torch Dataset."""

Unlabelled = LabelledImages | StrPath | Sequence[StrPath] | Tensor


def load_images(source: StrPath, split: str = "train") -> LabelledImages:
    """A folder of class folders, a CSV list, an npz file, or a name such as `usps:test`."""
    if named := parse_name(source):
        return load_named(named[0], named[1] or split)
    path = existing(source)
    if (path / GENERATED_FILE).is_file():
        path /= GENERATED_FILE
    if path.is_dir():
        return load_folder(path)
    if path.suffix.lower() == ".npz":
        return load_npz(path)
    if path.suffix.lower() in LIST_SUFFIXES:
        return load_list(path)
    raise DegnetError(f"{path}: give a folder of class folders, a .csv list or an .npz file.")


def labelled_for(classes: Sequence[str], source: Labelled, split: str = "train") -> LabelledImages:
    """`source` with its labels numbered as in a model's `classes`."""
    if parse_name(source):
        return within(classes, load_images(str(source), split))
    if isinstance(source, str | PathLike):
        source = load_images(source, split)
    elif isinstance(source, tuple | list) and len(source) == 2 and not isinstance(source[0], tuple):
        source = from_arrays(source[0], source[1], classes)
    elif not isinstance(source, LabelledImages):
        source = from_dataset(source, classes)
    return source.matched(classes)


def load_pictures(source: Unlabelled) -> Pictures:
    """Images whose labels, if they have any, are never read."""
    if isinstance(source, LabelledImages):
        return source.images
    if parse_name(source):
        return load_images(str(source)).images
    places = [source] if isinstance(source, str | PathLike) else source
    if not isinstance(places, Sequence):
        return as_pixels(places, "the images")
    pictures = [picture for place in places for picture in _pictures_in(place)]
    if not pictures:
        raise DegnetError(f"There are no images in {', '.join(map(str, places))}.")
    return pictures


def _pictures_in(place: Any) -> Sequence[Path | Tensor]:
    if not isinstance(place, str | PathLike):
        return [as_picture(place, "the images")]
    path = existing(place)
    if path.is_dir():
        return image_files(path)
    if path.suffix.lower() == ".npz":
        return as_pixels(read_npz(path, "images")["images"], str(path)).unbind()
    return list(load_list(path).images) if path.suffix.lower() in LIST_SUFFIXES else [path]
