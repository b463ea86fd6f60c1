"""Where work runs, in what precision, and from which random state."""

import os
import platform
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

import torch
from torch import nn

from degnet.errors import DegnetError
from degnet_kernels import backend_name
from degnet_kernels.shortcuts import Shortcuts

Device = str | torch.device | None

EAGER_SWITCH = "DEGNET_EAGER"
LAYERS_SWITCH = "DEGNET_LAYER_KERNELS"

_eager = ContextVar("eager", default=False)


def pick_device(device: Device = None) -> torch.device:
    """The device asked for; by default a GPU if there is one."""
    if device is None or device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except RuntimeError as error:
        raise DegnetError(f"Unknown device '{device}'. Use cpu, cuda or cuda:N.") from error
    if chosen.type == "cpu":
        return torch.device("cpu")
    if chosen.type != "cuda":
        raise DegnetError(f"Device '{device}' is not supported. Use cpu, cuda or cuda:N.")
    if (chosen.index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count() or "no"
        raise DegnetError(f"Cannot use '{device}': PyTorch sees {found} GPU. Use --device cpu.")
    index = torch.cuda.current_device() if chosen.index is None else chosen.index
    return torch.device("cuda", index)


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    instructions = torch.backends.cpu.get_cpu_capability()
    instructions += " with bfloat16" if _has_native_bfloat16(device) else ""
    return f"{platform.machine()} CPU, {instructions}, threads: {torch.get_num_threads()}"


def is_eager() -> bool:
    """Whether to run as plain PyTorch: no graphs, bfloat16, channels-last or other shortcut."""
    return _eager.get() or os.environ.get(EAGER_SWITCH) == "1"


@contextmanager
def eagerly() -> Iterator[None]:
    token = _eager.set(True)
    try:
        yield
    finally:
        _eager.reset(token)


def uses_layer_kernels(device: torch.device) -> bool:
    wanted = os.environ.get(LAYERS_SWITCH) != "0" and device.type == "cuda" and not is_eager()
    return wanted and _runs_triton(device)


def small_layers(network: nn.Module, device: torch.device) -> AbstractContextManager[object]:
    """Within this context, the layer kernels take over what suits them, if they are in use."""
    if not uses_layer_kernels(device):
        return nullcontext()
    from degnet_kernels.layers import shortcuts_for

    return Shortcuts(shortcuts_for(network))


@cache
def _runs_triton(device: torch.device) -> bool:
    return backend_name(torch.empty(0, device=device)) == "triton"


@cache
def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """bfloat16 where the hardware computes in it: emulated, it is slower than float32."""
    if is_eager() or not _has_native_bfloat16(device):
        return nullcontext()
    # A cached cast would go stale between the replays of a CUDA graph.
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)


def keep_freed_memory() -> None:
    """Stop a CPU from faulting in the pages of each step's tensors anew.

    glibc keeps free memory up to twice the largest block, of under 32 MiB, that it has freed.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def stage_seed(seed: int, stage: str) -> int:
    """Each stage has a random stream of its own, so it gives the same result when run alone."""
    return zlib.crc32(f"{seed} {stage}".encode())


@contextmanager
def seeded(seed: int, stage: str, device: torch.device) -> Iterator[None]:
    """Run a stage reproducibly on `device`, and hand the caller's random state back."""
    gpus = [device.index] if device.type == "cuda" else []
    with (
        torch.random.fork_rng(gpus, device_type="cuda"),
        torch.cuda.device(device) if gpus else nullcontext(),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        torch.default_generator.manual_seed(stage_seed(seed, stage))
        if gpus:
            torch.cuda.manual_seed(stage_seed(seed, stage))
        yield
