"""From any picture to uint8 pixels of a model's size and channels."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from degnet.errors import DegnetError
from degnet.limits import LIMITS, check_limit

Pictures = Tensor | Sequence[Path | Tensor]
"""uint8 (N, C, H, W), or files and uint8 (C, H, W) tensors of any sizes."""

PIXELS_PER_BATCH = 1 << 19


class Shape(NamedTuple):
    """What a model takes: square images."""

    size: int
    channels: int


def to_float(images: Tensor) -> Tensor:
    return images.float() / 255


def to_uint8(images: Tensor) -> Tensor:
    return (images.detach() * 255).round().clamp(0, 255).to(torch.uint8)


def resample(images: Tensor, shape: Shape) -> Tensor:
    """uint8 (N, C, H, W) as whole float values at `shape`. Exported models run this too."""
    size = (shape.size, shape.size)
    planes = [
        F.interpolate(plane.float(), size, mode="bilinear", antialias=True)
        for plane in images.split(1, dim=1)
    ]
    if len(planes) > shape.channels:
        red, green, blue = planes
        planes = [0.299 * red + 0.587 * green + 0.114 * blue]
    # The offset keeps exact halves, which upscaling makes often, from rounding either way.
    return (torch.cat(planes * (shape.channels // len(planes)), dim=1) + 0.503).floor()


def conform(images: Tensor, shape: Shape) -> Tensor:
    if images.shape[1:] == (shape.channels, shape.size, shape.size):
        return images
    return resample(images, shape).to(torch.uint8)


def from_pillow(picture: Image.Image) -> Tensor:
    """uint8 (C, H, W): upright, grey or RGB, with anything transparent laid on white."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):
        picture = _eight_bit(picture)
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    pixels = np.array(picture.convert("L" if picture.mode in ("1", "L") else "RGB"))
    return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)


def _eight_bit(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images at 255."""
    values = np.nan_to_num(np.asarray(picture, dtype=np.float32))
    ranges = {"F": (1, 255, 65535), "I": (255, 65535)}.get(picture.mode, (65535,))
    white = next((top for top in ranges if values.max() <= top), values.max())
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _decode(picture: Path | Tensor) -> Tensor:
    if isinstance(picture, Tensor):
        return picture
    try:
        with Image.open(picture) as opened:
            check_limit("pixels in an image", opened.width * opened.height, picture, "Shrink it.")
            return from_pillow(opened)
    except Image.DecompressionBombError as error:
        limit = LIMITS["pixels in an image"]
        raise DegnetError(f"{picture}: over the limit of {limit:,} pixels. Shrink it.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise DegnetError(
            f"{picture} cannot be read as an image ({error}). Replace or remove it."
        ) from error


def batches(pictures: Pictures, shape: Shape) -> Iterator[Tensor]:
    """uint8 batches at `shape`, decoded in parallel. One batch is in memory at a time."""
    count = max(1, PIXELS_PER_BATCH // shape.size**2)
    if isinstance(pictures, Tensor):
        yield from (conform(batch, shape) for batch in pictures.split(count))
        return

    def read(picture: Path | Tensor) -> Tensor:
        return conform(_decode(picture)[None], shape)

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        for start in range(0, len(pictures), count):
            # Our own limit on pixels stands in for Pillow's warning.
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                batch = torch.cat(list(threads.map(read, pictures[start : start + count])))
            yield batch


def stack(pictures: Pictures, shape: Shape) -> Tensor:
    return torch.cat(list(batches(pictures, shape)))
