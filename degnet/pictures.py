"""Pictures of images and results. Matplotlib is imported only by those that need it."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from einops import rearrange
from PIL import Image
from torch import Tensor

from degnet.data.images import LabelledImages
from degnet.data.pixels import Shape
from degnet.errors import DegnetError
from degnet.files import check_writable, write_files
from degnet.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_ROWS = 100
LARGEST_TILE = 112


def tiled(images: Tensor) -> Image.Image:
    """One picture from uint8 (rows, columns, C, H, W)."""
    framed = F.pad(images.cpu(), (1, 1, 1, 1), value=255).expand(-1, -1, 3, -1, -1)
    return Image.fromarray(rearrange(framed, "r k c h w -> (r h) (k w) c").numpy())


def contact_sheet(data: LabelledImages, shape: Shape, columns: int) -> Image.Image:
    """A row for each class."""
    tile = Shape(min(shape.size, LARGEST_TILE), shape.channels)
    rows, columns = min(len(data.classes), MOST_ROWS), min(columns, max(data.counts()))
    cells = torch.full((rows, columns, tile.channels, tile.size, tile.size), 255, dtype=torch.uint8)
    for label in range(rows):
        if len(chosen := (data.labels == label).nonzero()[:columns, 0]):
            cells[label, : len(chosen)] = data.take(chosen).pixels(tile)
    return tiled(cells)


def png_bytes(picture: "Image.Image | Figure") -> bytes:
    buffer = io.BytesIO()
    if isinstance(picture, Image.Image):
        picture.save(buffer, "png")
    else:
        picture.savefig(buffer, format="png", dpi=130, bbox_inches="tight")
    return buffer.getvalue()


def check_picture(path: Path, force: bool) -> None:
    if path.suffix.lower() != ".png":
        raise DegnetError(f"{path}: pictures are written as PNG. End the name in .png.")
    check_writable(path, force)


def save_picture(picture: "Figure", path: Path) -> None:
    write_files({path: png_bytes(picture)})


def panels(
    count: int, columns: int, size: tuple[float, float], **layout: Any
) -> "tuple[Figure, list[Axes]]":
    """A figure of `count` panels, each `size` inches."""
    from matplotlib.figure import Figure

    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **layout).flat)
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def literal(text: str) -> str:
    """Matplotlib reads text between dollar signs as a formula."""
    return printable(text).replace("$", r"\$")


def show(axes: "Axes", picture: Image.Image, title: str) -> None:
    axes.imshow(picture, interpolation="nearest")
    axes.set_title(literal(title))
    axes.set_axis_off()


def overview(
    shots: LabelledImages,
    generated: LabelledImages | None,
    shape: Shape,
    before: float,
    after: float,
) -> "Figure":
    """The shots, the generated images, and accuracy before and after."""
    sets = {"Shots": shots} | ({"Generated": generated} if generated else {})
    sheets = {title: contact_sheet(data, shape, columns=10) for title, data in sets.items()}
    widths = [sheet.width / sheet.height for sheet in sheets.values()]
    figure, axes = panels(len(sheets) + 1, 3, (2.8, 3.8), width_ratios=[*widths, 0.6])
    for panel, (title, sheet) in zip(axes, sheets.items(), strict=False):
        show(panel, sheet, title)
    bars = axes[-1].bar(["before", "after"], [100 * before, 100 * after], color=["0.7", "C0"])
    axes[-1].bar_label(bars, fmt="%.1f%%")
    axes[-1].set(title="Test accuracy", ylim=(0, 108), yticks=range(0, 101, 20))
    return figure


def confusion_picture(confusion: Tensor, classes: Sequence[str]) -> "Figure":
    side = min(4 + 0.2 * len(classes), 20)
    figure, (axes,) = panels(1, 1, (side + 1, side))
    shares = confusion / confusion.sum(1, keepdim=True).clamp(min=1)
    image = axes.imshow(shares.numpy(), cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the true class", shrink=0.8)
    axes.set(xlabel="predicted", ylabel="true")
    if len(classes) <= MOST_ROWS:
        names = [literal(name) for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=90 if max(map(len, names)) > 3 else 0)
        axes.set_yticks(range(len(names)), names)
    for row, column in confusion.nonzero().tolist() if len(classes) <= 20 else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        count = str(int(confusion[row, column]))
        axes.text(column, row, count, ha="center", va="center", color=colour, size=8)
    return figure
