"""Differentiable HSIC and ℓ1 distances: Triton kernels on a GPU, chunked torch elsewhere."""

from degnet_kernels.functional import hsic, mean_l1, pairwise_l1

__all__ = ["hsic", "mean_l1", "pairwise_l1"]
