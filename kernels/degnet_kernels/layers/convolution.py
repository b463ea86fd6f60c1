"""Convolutions from and to square images. cuDNN pads their few channels, and multiplies zeros."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from degnet_kernels.layers import convolution_kernels as kernels
from degnet_kernels.layers.maps import channels_last, empty_maps
from degnet_kernels.tiled.launch import Launch, cached_plan, ceil_div, floats, power_of_two

PIXELS = 128
WEIGHT_PROGRAMS = 256


@dataclass(frozen=True)
class Geometry:
    size: int  # of the images
    side: int  # of the maps
    kernel: int
    stride: int
    padding: int
    groups: int
    colours: int  # channels of an image in each group
    wide: int  # channels of a map in each group: 16, 32 or 64

    @property
    def taps(self) -> int:
        return self.colours * self.kernel**2

    @property
    def padded_taps(self) -> int:
        return power_of_two(self.taps, 16, 128)


def convolve(
    images: Tensor, weight: Tensor, stride: int, padding: int, dtype: torch.dtype
) -> Tensor:
    """`F.conv2d`, multiplying in `dtype`, for up to 128 taps."""
    size, (wide, colours, kernel, _) = images.shape[-1], weight.shape
    side = (size + 2 * padding - kernel) // stride + 1
    geometry = Geometry(size, side, kernel, stride, padding, 1, colours, wide)
    maps: Tensor = _ToMaps.apply(images.contiguous(), channels_last(weight), geometry, dtype)
    return maps


def convolve_transposed(
    maps: Tensor, weight: Tensor, stride: int, padding: int, groups: int
) -> Tensor:
    """`F.conv_transpose2d` into float32, multiplying in the type of `maps`, for up to 128 taps."""
    side, (wide, colours, kernel, _) = maps.shape[-1], weight.shape
    size = (side - 1) * stride - 2 * padding + kernel
    geometry = Geometry(size, side, kernel, stride, padding, groups, colours, wide // groups)
    images: Tensor = _ToImages.apply(channels_last(maps), channels_last(weight), geometry)
    return images


class _ToMaps(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, images: Tensor, weight: Tensor, geometry: Geometry, dtype: torch.dtype
    ) -> Tensor:
        ctx.passes = _plan(len(images), geometry)
        ctx.save_for_backward(images, weight)
        maps: Tensor = ctx.passes.to_maps(images, weight, dtype)
        return maps

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight), grad = ctx.saved_tensors, channels_last(grad)
        need_images, need_weight, *_ = ctx.needs_input_grad
        d_images = ctx.passes.to_images(grad, weight) if need_images else None
        d_weight = ctx.passes.weight_gradient(images, grad) if need_weight else None
        return d_images, d_weight, None, None


class _ToImages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
        ctx.passes = _plan(len(maps), geometry)
        ctx.save_for_backward(maps, weight)
        images: Tensor = ctx.passes.to_images(maps, weight)
        return images

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), grad = ctx.saved_tensors, grad.contiguous()
        need_maps, need_weight, _ = ctx.needs_input_grad
        d_maps = ctx.passes.to_maps(grad, weight, maps.dtype) if need_maps else None
        d_weight = ctx.passes.weight_gradient(grad, maps) if need_weight else None
        return d_maps, d_weight, None


class _Passes:
    """A convolution and its transpose are each other's gradient, so three passes serve both."""

    def __init__(self, batch: int, geometry: Geometry) -> None:
        groups, count = geometry.groups, batch * geometry.side**2
        self.images_shape = torch.Size((batch, groups * geometry.colours, *[geometry.size] * 2))
        self.maps_shape = (batch, groups * geometry.wide, *[geometry.side] * 2)
        self.patches_shape = (groups, geometry.taps, count)
        span = PIXELS * ceil_div(groups * count, PIXELS * WEIGHT_PROGRAMS)
        spans, size = ceil_div(count, span), self.images_shape.numel()
        self.parts_shape = (spans, groups * geometry.wide, *[geometry.kernel] * 2, geometry.colours)

        sizes: dict[str, Any] = {"count": count, "GEOMETRY": geometry, "PIXELS": PIXELS}
        tiles = groups * ceil_div(count, PIXELS)
        self.make_maps = Launch(kernels.to_maps_kernel, tiles, **sizes)
        self.make_patches = Launch(kernels.to_patches_kernel, tiles, **sizes)
        self.make_images = Launch(
            kernels.to_images_kernel,
            ceil_div(size, PIXELS),
            size=size,
            padding=geometry.padding,
            **sizes,
        )
        self.make_parts = Launch(kernels.weight_gradient_kernel, groups * spans, span=span, **sizes)

    def to_maps(self, images: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
        maps = empty_maps(images, self.maps_shape, dtype)
        self.make_maps(images, weight, maps)
        return maps

    def to_images(self, maps: Tensor, weight: Tensor) -> Tensor:
        patches, images = maps.new_empty(self.patches_shape), floats(maps, *self.images_shape)
        self.make_patches(maps, weight, patches)
        self.make_images(patches, images)
        return images

    def weight_gradient(self, images: Tensor, maps: Tensor) -> Tensor:
        parts = floats(maps, *self.parts_shape)
        self.make_parts(images, maps, parts)
        return parts.sum(0).permute(0, 3, 1, 2)


_plan = cached_plan(_Passes)
