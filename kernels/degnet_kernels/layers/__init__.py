"""Triton kernels for the layers of small networks, where PyTorch's general ones leave a GPU idle.

They take feature maps with the channels last, and index in 32 bits. Like `tiled`, each `*_kernels`
module holds device code, and its sibling plans and launches.
"""

from degnet_kernels.layers.adam import adam
from degnet_kernels.layers.formulas import MOST_LOGITS, squared_doubt, squash
from degnet_kernels.layers.routing import shortcuts_for

__all__ = ["MOST_LOGITS", "adam", "shortcuts_for", "squared_doubt", "squash"]
