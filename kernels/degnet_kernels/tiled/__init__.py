"""The Triton backend. Each `*_kernels` module holds device code; its sibling plans and launches."""

from degnet_kernels.tiled.hsic import hsic
from degnet_kernels.tiled.l1 import mean_l1, pairwise_l1, pairwise_l1_backward
from degnet_kernels.tiled.scale import scale

__all__ = ["hsic", "mean_l1", "pairwise_l1", "pairwise_l1_backward", "scale"]
