"""A task that needs no download: from printed digits to handwritten ones."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from degnet.data.arrays import from_arrays
from degnet.data.images import LabelledImages
from degnet.data.named import DIGITS
from degnet.data.tasks import Task

PRETRAINING = {"steps": 300, "augment": False}
SIZE = 28
FONTS = (
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSans-Oblique",
    "DejaVuSansMono",
    "DejaVuSansMono-BoldOblique",
    "DejaVuSerif",
    "DejaVuSerif-Bold",
    "DejaVuSerif-Italic",
    "STIXGeneral",
    "STIXGeneralBolIta",
    "STIXGeneralItalic",
    "cmb10",
    "cmr10",
    "cmss10",
    "cmtt10",
)


def printed_digits() -> LabelledImages:
    """Digits in the fonts that ship with matplotlib, at several sizes and weights."""
    import matplotlib

    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = [
        ImageFont.truetype(folder / f"{name}.ttf", px) for name in FONTS for px in (24, 27, 30)
    ]
    images = [_draw(digit, font, bold) for font in fonts for bold in (0, 1) for digit in DIGITS]
    return from_arrays(np.stack(images), torch.arange(len(images)) % 10, DIGITS, "printed digits")


def _draw(digit: str, font: ImageFont.FreeTypeFont, stroke: int) -> NDArray[np.uint8]:
    left, top, right, bottom = font.getbbox(digit)
    corner = ((SIZE - left - right) / 2, (SIZE - top - bottom) / 2)
    image = Image.new("L", (SIZE, SIZE))
    ImageDraw.Draw(image).text(corner, digit, fill=255, font=font, stroke_width=stroke)
    return np.array(image)


def handwritten_digits() -> LabelledImages:
    """The 8 px digits of Alpaydin and Kaynak (1998) that ship with scikit-learn."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return from_arrays(digits.images / 16, digits.target, DIGITS, "handwritten digits")


def demo_task() -> Task:
    return Task(printed_digits(), handwritten_digits())
