"""Batch sizes that keep memory bounded for large images."""

from degnet.data.pixels import Shape

PIXELS_PER_STEP = 700_000
SMALLEST_BATCH = 32
LARGE_SIZE = 64


def affordable(wanted: int, shape: Shape, pixel_share: float = 1) -> int:
    """As many of `wanted` images as one training step may hold."""
    return min(wanted, max(SMALLEST_BATCH, int(pixel_share * PIXELS_PER_STEP) // shape.size**2))


def affordable_steps(wanted: int, shape: Shape) -> int:
    """Large images get a third of the steps: they are slow, and their models learn quickly."""
    return round(wanted * max(1 / 3, min(1, 48 / shape.size)))
