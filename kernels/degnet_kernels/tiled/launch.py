"""Launching kernels with little Python per call, and dividing their work to fill the device."""

import functools
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

# A plan depends on shapes alone, so it is made once and looked up on later calls.
cached_plan = functools.lru_cache(maxsize=1024)


class Launch:
    """A kernel with its grid and every argument fixed, except the leading tensors.

    Triton inspects each argument of each call to find the compiled variant, which takes longer
    than a small kernel runs. Here only the types and alignment of the tensors can change it.
    """

    def __init__(
        self, kernel: Any, programs: int, warps: int = 4, stages: int = 1, **scalars: object
    ) -> None:
        self.kernel = kernel
        self.grid = (programs, 1, 1)  # the other two axes stop at 65,535
        self.scalars = [scalars[name] for name in kernel.arg_names[-len(scalars) :]]
        self.options = {"num_warps": warps, "num_stages": stages}
        self.variants: dict[tuple[object, ...], Any] = {}

    def __call__(self, *tensors: Any) -> None:
        """Each argument is a tensor or None, or else each is a tuple of tensors."""
        flat = sum(tensors, ()) if type(tensors[0]) is tuple else tensors
        device = flat[0].get_device()
        addresses = [t if t is None else t.data_ptr() for t in flat]
        types = [t if t is None else t.dtype for t in flat]
        key = (device, *types, *[address and address % 16 for address in addresses])
        compiled = self.variants.get(key)
        if compiled is None or device != torch._C._cuda_getDevice():
            with torch.cuda.device(device):
                # The interpreter compiles nothing, and gives None.
                self.variants[key] = self.kernel[self.grid](*tensors, *self.scalars, **self.options)
            return
        # Given addresses and no hooks, the launcher asks nothing of Python or the driver.
        stream, no_hooks = torch._C._cuda_getCurrentRawStream(device), (None, None, None)
        compiled.run(
            *self.grid, stream, compiled.function, compiled.packed_metadata, *no_hooks,
            *(addresses if flat is tensors else tensors), *self.scalars,
        )  # fmt: skip


class Hardware(NamedTuple):
    processors: int
    shared_memory: int  # the most that one program may have, in bytes
    capability: tuple[int, int]


H100 = Hardware(processors=132, shared_memory=227 * 1024, capability=(9, 0))


@functools.cache
def hardware(device: torch.device) -> Hardware:
    """What plans need to know of a device. The interpreter follows the plans of an H100."""
    if device.type != "cuda":
        return H100
    properties = triton.runtime.driver.active.utils.get_device_properties(device.index)
    capability = torch.cuda.get_device_capability(device)
    return Hardware(properties["multiprocessor_count"], properties["max_shared_mem"], capability)


class Split(NamedTuple):
    """A reduced axis cut into `parts` of `span` items, each part summed by its own programs."""

    parts: int
    span: int


def split_axis(size: int, step: int, programs: int, slots: int) -> Split:
    """Cut an axis that `programs` walk in steps, so that `slots` at a time finish it soonest."""
    steps = ceil_div(size, step)

    def duration(parts: int) -> float:
        start_up, extra_buffers = 4, float(parts**0.2)
        waves = ceil_div(programs * parts, slots)
        return waves * (ceil_div(steps, parts) + start_up) * extra_buffers

    span = step * ceil_div(steps, min(range(1, min(steps, slots) + 1), key=duration))
    return Split(ceil_div(size, span), span)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(size: int, low: int, high: int) -> int:
    """The first power of two that holds `size`, kept between the bounds."""
    return max(low, min(high, 1 << (size - 1).bit_length()))


def floats(like: Tensor, *shape: int) -> Tensor:
    """An uninitialised float32 buffer on the device of `like`."""
    return like.new_empty(shape, dtype=torch.float32)
