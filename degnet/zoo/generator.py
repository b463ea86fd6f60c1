"""The image generator, for any size: one network for all classes, or one for each."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from degnet.data.pixels import Shape
from degnet.runtime import is_eager, mixed_precision, small_layers, uses_layer_kernels

CODE_WIDTH = 100
LEAK = 0.2
REACH = 0.55
"""From mid-grey. Overshooting lets a pixel reach pure black or white."""


def _activation(width: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(width, track_running_stats=False), nn.LeakyReLU(LEAK)]


class Generator(nn.Module):
    """A DCGAN from a code and a one-hot class to an image in [0, 1].

    With `separate`, every class has weights of its own, and all run as one grouped network.
    With `smooth`, it draws at half size and enlarges, which rules out pixel-level noise.
    """

    every_class: Tensor

    def __init__(
        self,
        classes: int,
        shape: Shape,
        separate: bool = False,
        smooth: bool = False,
    ) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("every_class", torch.arange(classes))
        self.groups = groups = classes if separate else 1
        doublings = max(1, math.ceil(math.log2(shape.size / 16)))
        self.side = math.ceil(shape.size / 2 ** (doublings + 1))
        width = 64
        inputs = CODE_WIDTH + (0 if separate else classes)
        self.projection = nn.Parameter(0.02 * torch.randn(groups, self.side**2 * width, inputs))

        def double(inputs: int, outputs: int, bias: bool) -> nn.Module:
            widths = inputs * groups, outputs * groups
            return nn.ConvTranspose2d(*widths, 4, 2, 1, groups=groups, bias=bias)

        layers = _activation(width * groups)
        for _ in range(doublings):
            layers += [double(width, 32, bias=False), *_activation(32 * groups)]
            width = 32
        if smooth:
            layers += [nn.Conv2d(width * groups, shape.channels * groups, 3, 1, 1, groups=groups)]
        else:
            layers += [double(width, shape.channels, bias=True)]
        self.body = nn.Sequential(*layers)
        if not is_eager():
            self.body.to(memory_format=torch.channels_last)

    def forward(self, codes: Tensor, labels: Tensor, detail: Tensor | None = None) -> Tensor:
        """Images for `codes` (N, 100). Separate generators take whole classes, in order.

        `detail` is added to each drawing before it is enlarged.
        """
        with mixed_precision(codes.device), small_layers(self.body, codes.device):
            if self.groups == 1:
                one_hot = labels[:, None] == self.every_class
                maps = F.linear(torch.cat([codes, one_hot], 1)[None], self.projection.squeeze(0))
            else:
                maps = codes.unflatten(0, (self.groups, -1)) @ self.projection.mT
            maps = rearrange(maps, "g n (h w c) -> n h w (g c)", h=self.side, w=self.side)
            maps = maps.permute(0, 3, 1, 2)
            drawn: Tensor = self.body(maps.contiguous() if is_eager() else maps)
        drawn = rearrange(drawn.float(), "n (g c) h w -> (g n) c h w", g=self.groups)
        if detail is not None:
            drawn = drawn + F.interpolate(detail, drawn.shape[-2:], mode="bilinear")
        if drawn.shape[-1] != self.shape.size:
            drawn = F.interpolate(drawn, self.shape.size, mode="bilinear")
        return squash(drawn)


def squash(drawn: Tensor) -> Tensor:
    if uses_layer_kernels(drawn.device):
        from degnet_kernels import layers

        return layers.squash(drawn, REACH)
    return F.hardtanh(0.5 + REACH * drawn.tanh(), 0, 1)
