"""One way in for every kind of image source."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from degnet.data.arrays import as_picture, as_pixels, from_arrays, load_npz, read_npz
from degnet.data.datasets import from_dataset, items_of
from degnet.data.folders import class_folders, image_files, load_folder
from degnet.data.images import LabelledImages
from degnet.data.lists import listed_files, load_list
from degnet.data.named import load_named, parse_name, within
from degnet.data.pixels import Pictures
from degnet.errors import DegnetError, listed
from degnet.files import StrPath, existing

LIST_SUFFIXES = (".csv", ".tsv", ".txt")
GENERATED_FILE = "generated.npz"

Labelled = LabelledImages | StrPath | tuple[Any, Any] | Dataset[Any]
"""Labelled images, where to find them, `(images, labels)` arrays, or a torch Dataset."""

Unlabelled = LabelledImages | StrPath | Image.Image | Iterable[Any] | Dataset[Any]
"""One image or many: as paths, Pillow images or arrays, or in a torch Dataset."""


def load_images(source: StrPath, split: str = "train") -> LabelledImages:
    """A folder of class folders, a CSV list, an npz file, or a name such as `usps:test`."""
    if named := parse_name(source):
        return load_named(named[0], named[1] or split)
    path = existing(source)
    if (path / GENERATED_FILE).is_file():
        generated = load_npz(path / GENERATED_FILE)
        check_no_class_folders(path, generated.classes)
        return generated
    if path.is_dir():
        return load_folder(path)
    if path.suffix.lower() == ".npz":
        return load_npz(path)
    if path.suffix.lower() in LIST_SUFFIXES:
        return load_list(path)
    raise DegnetError(f"{path}: give a folder of class folders, a .csv list or an .npz file.")


def check_no_class_folders(folder: Path, classes: Sequence[str]) -> None:
    """Beside a generated set, they would leave it open which images the folder stands for."""
    if found := class_folders(folder.expanduser(), classes):
        raise DegnetError(
            f"{folder} has the class folders {listed(found)}, so it cannot also stand for "
            f"{GENERATED_FILE}. Keep generated sets in a folder of their own."
        )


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
    if isinstance(source, Dataset):
        source = [each[0] if isinstance(each, tuple | list) else each for each in items_of(source)]
    if _is_batch(source):
        return as_pixels(source, "the images")
    single = isinstance(source, str) or getattr(source, "ndim", 0) == 3
    places: list[Any] = [source] if single or not isinstance(source, Iterable) else list(source)
    pictures = [picture for place in places for picture in _pictures_in(place)]
    if not pictures:
        raise DegnetError(f"There are no images in {', '.join(map(str, places)) or 'the input'}.")
    return pictures


def _is_batch(source: Any) -> bool:
    """An array is, unless it has three axes and an outer one can be the colours of one image."""
    shape = tuple(getattr(source, "shape", ()))
    if len(shape) == 3 and shape[0] == 3:
        raise DegnetError(
            f"Shape {shape} may be one colour image or three grey ones. Give a list of images, "
            "or all four axes."
        )
    return shape[2] > 4 if len(shape) == 3 else len(shape) > 1


def _pictures_in(place: Any) -> Sequence[Path | Tensor]:
    if not isinstance(place, str | PathLike):
        return [as_picture(place, "the images")]
    path = existing(place)
    if path.is_dir():
        return image_files(path)
    if path.suffix.lower() == ".npz":
        return as_pixels(read_npz(path, "images")["images"], str(path)).unbind()
    return listed_files(path) if path.suffix.lower() in LIST_SUFFIXES else [path]
