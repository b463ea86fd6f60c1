"""Sending the layers of any network to these kernels, where their form and size suit."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from degnet_kernels.layers.batch_norm import batch_norm
from degnet_kernels.layers.convolution import convolve, convolve_transposed
from degnet_kernels.layers.linear import linear
from degnet_kernels.layers.pooling import max_pool
from degnet_kernels.shortcuts import Table, biased

MOST_VALUES = 1 << 24
"""Larger tensors fill a GPU whatever the kernel."""
MOST_LINEAR_WEIGHTS, MOST_LINEAR_ROWS = 1 << 19, 1024
MOST_COLOURS, MOST_TAPS, MAP_WIDTHS = 4, 128, (16, 32, 64)

Leaks = Mapping[Tensor | None, float]
"""By a layer's weight, the negative slope of the ReLU that alone takes its output."""


def shortcuts_for(network: nn.Module) -> Table:
    """A layer that `network` follows with a ReLU applies it in passing."""
    weights = [weight for _, weight in network.named_parameters(remove_duplicate=False)]
    leaks = dict(_leaks(network)) if len(set(weights)) == len(weights) else {}
    return {
        F.linear: partial(_linear, leaks),
        F.batch_norm: partial(_batch_norm, leaks),
        F.relu: _already_activated,
        F.leaky_relu: _already_activated,
        F.max_pool2d: _max_pool,
        F.conv2d: _convolve,
        F.conv_transpose2d: _convolve_transposed,
    }


def _leaks(network: nn.Module) -> Iterator[tuple[Tensor | None, float]]:
    """Only through plain sequences is it certain where an output goes."""
    if type(network) is not nn.Sequential:
        return
    for layer in network:
        yield from _leaks(layer)
    for layer, following in pairwise(network):
        fusable = type(layer) in (nn.Linear, nn.BatchNorm1d, nn.BatchNorm2d)
        fusable &= type(following) in (nn.ReLU, nn.LeakyReLU)
        watched = following._forward_pre_hooks or _has_hooks(layer) or _has_hooks(following)
        leak = getattr(following, "negative_slope", 0.0)
        if fusable and leak >= 0 and not watched and isinstance(layer.weight, Tensor):
            yield layer.weight, leak


def _has_hooks(layer: nn.Module) -> bool:
    """A forward hook would see activated values, and a backward hook would drop the mark."""
    own = layer._forward_hooks or layer._backward_hooks or layer._backward_pre_hooks
    return bool(own or nn.modules.module._has_any_global_hook())


def _marked(output: Tensor, activated: bool) -> Tensor:
    vars(output)["activated"] = activated
    return output


def _already_activated(input: Tensor, *_: Any, **__: Any) -> Tensor | None:
    return input if vars(input).pop("activated", False) else None


def _suits(input: Tensor, weight: Tensor | None = None) -> bool:
    usual_types = input.dtype in (torch.float32, torch.bfloat16)
    usual_types &= weight is None or weight.dtype == torch.float32
    return usual_types and 0 < input.numel() <= MOST_VALUES


def _product_dtype(input: Tensor) -> torch.dtype:
    device = input.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else input.dtype


def _has_channels_last(tensor: Tensor) -> bool:
    return tensor.ndim in (2, 4) and tensor.stride(1) == 1


def _same_both_ways(size: Any) -> int | None:
    sizes = set(size) if isinstance(size, tuple | list) else {size}
    return sizes.pop() if len(sizes) == 1 and not isinstance(size, str) else None


def _linear(
    leaks: Leaks, input: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor | None:
    small = (
        0 < weight.numel() <= MOST_LINEAR_WEIGHTS and input.shape[:-1].numel() <= MOST_LINEAR_ROWS
    )
    if not (small and _suits(input, weight) and input.shape[-1:] == weight.shape[1:]):
        return None
    output = linear(input, weight, bias, _product_dtype(input), leaks.get(weight, 1.0))
    return _marked(output, weight in leaks)


def _batch_norm(
    leaks: Leaks,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor | None:
    if not (_suits(input, weight) and _has_channels_last(input) and len(input) > 1):
        return None
    options = training, momentum, eps, leaks.get(weight, 1.0)
    output = batch_norm(input, running_mean, running_var, weight, bias, *options)
    return _marked(output, weight in leaks)


def _max_pool(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    **_: Any,
) -> Tensor | None:
    form = [
        _same_both_ways(each) for each in (kernel_size, stride or kernel_size, padding, dilation)
    ]
    even = input.ndim == 4 and input.shape[2] % 2 == input.shape[3] % 2 == 0
    if not (form == [2, 2, 0, 1] and even and _suits(input) and _has_channels_last(input)):
        return None
    return max_pool(input)


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    step, margin = _same_both_ways(stride), _same_both_ways(padding)
    if not step or margin is None or groups != 1 or not _is_plain(input, weight, dilation):
        return None
    if input.shape[1] != weight.shape[1] or input.shape[-1] + 2 * margin < weight.shape[-1]:
        return None
    if _is_thin(weight, 1):
        return biased(convolve(input, weight, step, margin, _product_dtype(input)), bias)
    if step == 1 and _is_thin(weight.transpose(0, 1), 1):
        # Towards an image, it is the transposed convolution by the mirrored kernel.
        mirrored, margin = weight.transpose(0, 1).flip(2, 3), weight.shape[-1] - 1 - margin
        return _convolve_transposed(input, mirrored, bias, 1, margin)
    return None


def _convolve_transposed(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor | None:
    step, margin = _same_both_ways(stride), _same_both_ways(padding)
    if not step or margin is None or _same_both_ways(output_padding) != 0:
        return None
    if not (_is_plain(input, weight, dilation) and _is_thin(weight, groups)):
        return None
    if input.shape[1] != len(weight):
        return None
    maps = input.to(_product_dtype(input))
    return biased(convolve_transposed(maps, weight, step, margin, groups), bias)


def _is_plain(input: Tensor, weight: Tensor, dilation: Any) -> bool:
    square = input.ndim == 4 and all(each.shape[2] == each.shape[3] for each in (input, weight))
    # Channels-last weights show that the network can take channels-last maps.
    channels_last = weight.shape[-1] > 1 and 1 in weight.stride()[:2]
    return square and channels_last and _same_both_ways(dilation) == 1 and _suits(input, weight)


def _is_thin(weight: Tensor, groups: int) -> bool:
    wide, colours = len(weight) // groups, weight.shape[1]
    return wide in MAP_WIDTHS and colours <= MOST_COLOURS and weight.shape[1:].numel() <= MOST_TAPS
