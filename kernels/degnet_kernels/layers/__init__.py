"""Triton kernels for the layers of small networks, where PyTorch's general ones leave a GPU idle.

They take feature maps with the channels last, and index in 32 bits. Like `tiled`, each `*_kernels`
module holds device code, and its sibling plans and launches.
"""

from degnet_kernels.layers.adam import adam
from degnet_kernels.layers.batch_norm import batch_norm
from degnet_kernels.layers.routing import SHORTCUTS

__all__ = ["SHORTCUTS", "adam", "batch_norm"]
