"""Feature maps with the channels last."""

import torch
from torch import Tensor


def channels_last(maps: Tensor) -> Tensor:
    """(N, C) or (N, C, H, W), laid out as a dense matrix with a column for each channel."""
    layout = torch.channels_last if maps.ndim == 4 else torch.contiguous_format
    return maps.contiguous(memory_format=layout)


def empty_maps(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=torch.channels_last)
