"""The torch backend: any device and any float type, a cache-sized chunk of pairs at a time."""

from degnet_kernels.chunked.hsic import hsic
from degnet_kernels.chunked.l1 import mean_l1, pairwise_l1, pairwise_l1_backward
from degnet_kernels.chunked.scale import scale

__all__ = ["hsic", "mean_l1", "pairwise_l1", "pairwise_l1_backward", "scale"]
