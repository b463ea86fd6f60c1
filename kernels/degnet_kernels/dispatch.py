"""Choosing between the Triton and the torch backend, which offer the same five functions."""

import functools
import importlib
import os
from types import ModuleType
from typing import Literal

import torch
from torch import Tensor

from degnet_kernels import chunked
from degnet_kernels.conventions import result_dtype

MIN_CAPABILITY = (8, 0)


def backend_name(x: Tensor, y: Tensor | None = None) -> Literal["triton", "torch"]:
    """Which implementation a call on these inputs takes."""
    return "torch" if backend(x, y) is chunked else "triton"


def backend(x: Tensor, y: Tensor | None) -> ModuleType:
    supported = _capable(x.get_device()) if x.is_cuda else x.is_cpu and _interpreting()
    if supported and result_dtype(x, y) is torch.float32:
        return _tiled() or chunked
    return chunked


@functools.cache
def _capable(device_index: int) -> bool:
    return torch.cuda.get_device_capability(device_index) >= MIN_CAPABILITY


def _interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


@functools.cache
def _tiled() -> ModuleType | None:
    """The Triton backend, imported at first use; None where Triton is not installed."""
    try:
        importlib.import_module("triton")
    except ImportError:
        return None
    return importlib.import_module("degnet_kernels.tiled")
