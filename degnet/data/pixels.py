"""From any picture to uint8 pixels of a model's size and channels."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from degnet.errors import DegnetError
from degnet.limits import LIMITS, check_limit

Pictures = Tensor | Sequence[Path | Tensor]
"""uint8 (N, C, H, W), or files and uint8 (C, H, W) tensors of any sizes."""

PIXELS_PER_BATCH = 1 << 19
STRIP_ROWS = 64
THUMBNAIL_PIXELS = 96**2


class Shape(NamedTuple):
    """What a model takes: square images."""

    size: int
    channels: int


def to_float(images: Tensor) -> Tensor:
    return images / 255


def to_uint8(images: Tensor) -> Tensor:
    return (images.detach() * 255).round().clamp(0, 255).to(torch.uint8)


def _resized(images: Tensor, height: int, width: int) -> Tensor:
    return F.interpolate(images.float(), (height, width), mode="bilinear", antialias=True)


def resample(images: Tensor, shape: Shape) -> Tensor:
    """(N, C, H, W) of 0 to 255 as whole float values at `shape`. Exported models run this too."""
    planes = [_resized(plane, shape.size, shape.size) for plane in images.split(1, dim=1)]
    if len(planes) > shape.channels:
        red, green, blue = planes
        planes = [0.299 * red + 0.587 * green + 0.114 * blue]
    # The offset keeps exact halves, which upscaling makes often, from rounding either way.
    return (torch.cat(planes * (shape.channels // len(planes)), dim=1) + 0.503).floor()


def conform(images: Tensor, shape: Shape) -> Tensor:
    if images.shape[1:] == (shape.channels, shape.size, shape.size):
        return images
    if images[:, 0].numel() > PIXELS_PER_BATCH and images.shape[3] > shape.size:
        # Narrowing comes first anyway. Strip by strip, the floats stay in the cache.
        strips = images.split(STRIP_ROWS, dim=2)
        images = torch.cat([_resized(each, each.shape[2], shape.size) for each in strips], dim=2)
    return resample(images, shape).to(torch.uint8)


def from_pillow(picture: Image.Image) -> Tensor:
    """uint8 (C, H, W): upright, grey or RGB, with anything transparent laid on white."""
    # Pillow copies a picture even when it has nothing to change, which is slow for large photos.
    picture.load()  # which already turns a TIFF
    if picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):
        picture = _eight_bit(picture)
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    if picture.mode not in ("L", "RGB"):
        picture = picture.convert("L" if picture.mode == "1" else "RGB")
    return torch.from_numpy(np.atleast_3d(np.array(picture))).permute(2, 0, 1)


def _eight_bit(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images at 255."""
    values = np.nan_to_num(np.asarray(picture, dtype=np.float32))
    guesses = {"F": (1, 255, 65535), "I": (65535,) if picture.format == "PPM" else (255, 65535)}
    ranges = guesses.get(picture.mode, (65535,))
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
        image = _decode(picture)[None]
        return conform(image, shape) if image[0, 0].numel() > THUMBNAIL_PIXELS else image

    def read_part(part: Sequence[Path | Tensor]) -> list[Tensor]:
        """Thumbnails of one size are resized together: a call costs more than their pixels."""
        alike = groupby(map(read, part), lambda image: image.shape)
        return [conform(torch.cat(list(images)), shape) for _, images in alike]

    workers = torch.get_num_threads()
    with ThreadPoolExecutor(workers) as threads:
        for start in range(0, len(pictures), count):
            # Our own limit on pixels stands in for Pillow's warning.
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                parts = _in_parts(pictures[start : start + count], 4 * workers)
                batch = torch.cat(list(chain.from_iterable(threads.map(read_part, parts))))
            yield batch


def _in_parts(items: Sequence[Path | Tensor], parts: int) -> list[Sequence[Path | Tensor]]:
    size = -(-len(items) // parts)
    return [items[start : start + size] for start in range(0, len(items), size)]


def stack(pictures: Pictures, shape: Shape) -> Tensor:
    return torch.cat(list(batches(pictures, shape)))
