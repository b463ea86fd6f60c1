"""Images that arrive as arrays or tensors, and the npz file."""

import io
import zlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from degnet.data.images import LabelledImages, tidy_name
from degnet.data.pixels import from_pillow, to_uint8
from degnet.errors import DegnetError, listed
from degnet.files import damaged, existing, unseal

GENERATED_KEY = "degnet"


def as_pixels(images: Any, name: str) -> Tensor:
    """uint8 (N, C, H, W) from values of 0 to 255 or 0 to 1, channels first or last."""
    try:
        pixels = images if isinstance(images, Tensor) else torch.from_numpy(np.copy(images))
    except (TypeError, ValueError) as error:
        raise DegnetError(f"{name}: this {type(images).__name__} holds no pixels.") from error
    pixels = pixels.detach().cpu()
    given = tuple(pixels.shape)
    if pixels.ndim == 3:
        pixels = pixels[:, None]
    elif pixels.ndim == 4 and pixels.shape[1] not in (1, 3):
        pixels = pixels.permute(0, 3, 1, 2)
    if pixels.ndim != 4 or pixels.shape[1] not in (1, 3) or not pixels.numel():
        raise DegnetError(f"{name}: shape {given} is not a batch of grey or RGB images.")
    if pixels.dtype == torch.uint8:
        return pixels
    values = pixels.float()
    low, high = values.min().item(), values.max().item()
    if low >= -1e-3 and high <= 1 + 1e-3:
        return to_uint8(values)
    if low >= 0 and 8 < high <= 255:
        return values.round().to(torch.uint8)
    raise DegnetError(
        f"{name}: pixels run from {low:g} to {high:g}. Give them without normalisation, "
        "as 0 to 255 or 0 to 1."
    )


def as_picture(image: Any, name: str) -> Path | Tensor:
    if isinstance(image, str | PathLike):
        return existing(image)
    if isinstance(image, Image.Image):
        return from_pillow(image)
    if not hasattr(image, "ndim"):
        raise DegnetError(f"{name}: a {type(image).__name__} is no image. Give pixels or a path.")
    return as_pixels(image[None], name)[0]


def from_arrays(
    images: Any, labels: Any, classes: Sequence[object], name: str = "the images"
) -> LabelledImages:
    """`labels` are positions in `classes`."""
    mixed = isinstance(images, list | tuple)
    pixels = [as_picture(each, name) for each in images] if mixed else as_pixels(images, name)
    return LabelledImages(pixels, *checked_labels(labels, classes, len(pixels), name), name)


def checked_labels(
    labels: Any, classes: Sequence[object], count: int, name: str
) -> tuple[Tensor, tuple[str, ...]]:
    numbers = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels).reshape(-1)
    if len(numbers) != count or not count:
        raise DegnetError(f"{name}: {count} images and {len(numbers)} labels. Give one each.")
    if not len(classes):
        raise DegnetError(
            f"{name} does not name its labels. Give it `classes`, and leave them as numbered there."
        )
    if numbers.dtype.kind not in "iuf" or not np.isin(numbers, range(len(classes))).all():
        raise DegnetError(f"{name}: labels must be whole numbers from 0 to {len(classes) - 1}.")
    names = (each.decode() if isinstance(each, bytes) else str(each) for each in classes)
    return torch.from_numpy(numbers.astype(np.int64)), tuple(map(tidy_name, names))


def read_npz(path: Path, *keys: str) -> dict[str, Any]:
    """The arrays named `keys`, and the header if the file is a generated set."""
    try:
        with path.open("rb") as opened, np.lib.npyio.NpzFile(opened) as file:
            header = str(file[GENERATED_KEY]) if GENERATED_KEY in file else None
            arrays: dict[str, Any] = unseal("generated set", header, path) if header else {}
            if missing := [key for key in keys if key not in file]:
                raise DegnetError(f"{path} has no array {listed(missing)}. Add it.")
            return arrays | {key: file[key] for key in keys}
    except (BadZipFile, EOFError, NotImplementedError, ValueError, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise DegnetError(f"{path} holds Python objects. Save plain arrays.") from error
        raise damaged(path, error) from error


def load_npz(path: Path) -> LabelledImages:
    arrays = read_npz(path, "images", "labels", "classes")
    return from_arrays(arrays["images"], arrays["labels"], list(arrays["classes"]), str(path))


def npz_bytes(data: LabelledImages, **more: Any) -> bytes:
    images = torch.as_tensor(data.images).permute(0, 2, 3, 1).contiguous().numpy()
    buffer = io.BytesIO()
    np.savez_compressed(
        buffer, images=images, labels=data.labels.numpy(), classes=np.array(data.classes), **more
    )
    return buffer.getvalue()
