"""Triton kernels for convolutions between images of few channels and maps of many.

Images are (N, groups × COLOURS, SIZE, SIZE), and maps (N, SIDE, SIDE, groups × WIDE). A map pixel
sees a patch of KERNEL × KERNEL × COLOURS taps, which is one row of a matrix product.
"""

import triton
import triton.language as tl


@triton.jit
def _patches(
    images: tl.tensor, group: tl.tensor, pixels: tl.tensor, count: tl.tensor, GEOMETRY: tl.constexpr
) -> tl.tensor:
    """(pixels, taps), with zeros beyond the images."""
    g: tl.constexpr = GEOMETRY
    taps = tl.arange(0, g.padded_taps)
    down, across = taps // (g.colours * g.kernel), taps // g.colours % g.kernel
    top, left = (
        pixels // g.side % g.side * g.stride - g.padding,
        pixels % g.side * g.stride - g.padding,
    )
    plane = (pixels // (g.side * g.side) * g.groups + group) * g.colours
    corners = (plane * g.size + top) * g.size + left
    offsets = (taps % g.colours * g.size + down) * g.size + across
    inside = (pixels < count)[:, None] & (taps < g.taps)[None, :]
    if g.padding > 0:
        y, x = top[:, None] + down[None, :], left[:, None] + across[None, :]
        inside &= (y >= 0) & (y < g.size) & (x >= 0) & (x < g.size)
    return tl.load(images + corners[:, None] + offsets[None, :], inside, 0.0)


@triton.jit
def _in_maps(group: tl.tensor, pixels: tl.tensor, GEOMETRY: tl.constexpr) -> tl.tensor:
    """Offsets of (pixels, wide)."""
    g: tl.constexpr = GEOMETRY
    return (pixels[:, None] * g.groups + group) * g.wide + tl.arange(0, g.wide)[None, :]


@triton.jit
def _in_weights(group: tl.tensor, GEOMETRY: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Offsets of (taps, wide), and their mask."""
    g: tl.constexpr = GEOMETRY
    taps = tl.arange(0, g.padded_taps)[:, None]
    return (group * g.wide + tl.arange(0, g.wide)[None, :]) * g.taps + taps, taps < g.taps


@triton.jit
def to_maps_kernel(
    images: tl.tensor, weight: tl.tensor, maps: tl.tensor,
    count: tl.tensor, GEOMETRY: tl.constexpr, PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    group = tl.program_id(0) % GEOMETRY.groups
    pixels = tl.program_id(0) // GEOMETRY.groups * PIXELS + tl.arange(0, PIXELS)
    offsets, inside = _in_weights(group, GEOMETRY)
    weights = tl.load(weight + offsets, inside, 0.0).to(maps.dtype.element_ty)
    patches = _patches(images, group, pixels, count, GEOMETRY).to(weights.dtype)
    target = maps + _in_maps(group, pixels, GEOMETRY)
    tl.store(target, tl.dot(patches, weights), pixels[:, None] < count)


@triton.jit
def weight_gradient_kernel(
    images: tl.tensor, maps: tl.tensor, parts: tl.tensor,
    count: tl.tensor, span: tl.tensor, GEOMETRY: tl.constexpr, PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    """What one span of pixels adds to a group's gradient; `parts` is (spans, *weight)."""
    group = tl.program_id(0) % GEOMETRY.groups
    start = tl.program_id(0) // GEOMETRY.groups * span
    offsets, inside = _in_weights(tl.program_id(0), GEOMETRY)
    total = tl.zeros(offsets.shape, tl.float32)
    for first in range(start, tl.minimum(start + span, count), PIXELS):
        pixels = first + tl.arange(0, PIXELS)
        values = tl.load(maps + _in_maps(group, pixels, GEOMETRY), pixels[:, None] < count, 0.0)
        patches = _patches(images, group, pixels, count, GEOMETRY).to(values.dtype)
        total = tl.dot(tl.trans(patches), values, total)
    tl.store(parts + offsets, total, inside)


@triton.jit
def to_patches_kernel(
    maps: tl.tensor, weight: tl.tensor, patches: tl.tensor,
    count: tl.tensor, GEOMETRY: tl.constexpr, PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    """What each map pixel sends to each of its taps, as (groups, taps, pixels)."""
    group = tl.program_id(0) % GEOMETRY.groups
    pixels = tl.program_id(0) // GEOMETRY.groups * PIXELS + tl.arange(0, PIXELS)
    values = tl.load(maps + _in_maps(group, pixels, GEOMETRY), pixels[:, None] < count, 0.0)
    offsets, inside = _in_weights(group, GEOMETRY)
    sent = tl.dot(tl.load(weight + offsets, inside, 0.0).to(values.dtype), tl.trans(values))
    taps = group * GEOMETRY.taps + tl.arange(0, GEOMETRY.padded_taps)[:, None]
    tl.store(patches + taps * count + pixels[None, :], sent, inside & (pixels[None, :] < count))


@triton.jit(do_not_specialize=["padding"])
def to_images_kernel(
    patches: tl.tensor, images: tl.tensor, count: tl.tensor, size: tl.tensor, padding: tl.tensor,
    GEOMETRY: tl.constexpr, PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    """Each image pixel adds up the taps that cover it.

    With a constant `padding`, LLVM packs y and x into 16 bits each, and ptxas 12.8 drops
    constants from sums of such pairs.
    """
    g: tl.constexpr = GEOMETRY
    items = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    y, x = items // g.size % g.size + padding, items % g.size + padding
    plane = items // (g.size * g.size)
    image, group = plane // (g.colours * g.groups), plane // g.colours % g.groups
    total = tl.zeros((PIXELS,), tl.float32)
    for up in tl.static_range((g.kernel + g.stride - 1) // g.stride):
        for back in tl.static_range((g.kernel + g.stride - 1) // g.stride):
            row, down = y // g.stride - up, y % g.stride + up * g.stride
            column, across = x // g.stride - back, x % g.stride + back * g.stride
            inside = (items < size) & (down < g.kernel) & (across < g.kernel)
            inside &= (row >= 0) & (row < g.side) & (column >= 0) & (column < g.side)
            tap = group * g.taps + (down * g.kernel + across) * g.colours + plane % g.colours
            pixel = (image * g.side + row) * g.side + column
            total += tl.load(patches + tap * count + pixel, inside, 0.0)
    tl.store(images + items, total, items < size)
