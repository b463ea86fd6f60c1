"""Differentiable HSIC and ℓ1 distances: Triton kernels on a GPU, chunked torch elsewhere."""

from degnet_kernels.dispatch import backend_name
from degnet_kernels.functional import hsic, mean_l1, pairwise_l1

__all__ = ["backend_name", "hsic", "mean_l1", "pairwise_l1"]
