"""Compiling the launches of real calls for real GPUs, which needs no GPU."""

import importlib
import re

import pytest
import torch
from torch import nn

from degnet_kernels.shortcuts import Shortcuts

from .jobs import fresh_plans

triton = pytest.importorskip("triton")
tiled = importlib.import_module("degnet_kernels.tiled")
launch = importlib.import_module("degnet_kernels.tiled.launch")
layers = importlib.import_module("degnet_kernels.layers")

# (backend, architecture, warp size), then processors, shared memory per program and capability.
# Every card from sm_80 on is held to the 99 KiB of the smallest, sm_86.
TARGETS = {
    "sm_80": (("cuda", 80, 32), 108, 99 * 1024, (8, 0)),
    "sm_90": (("cuda", 90, 32), 132, 227 * 1024, (9, 0)),
    "gfx942": (("hip", "gfx942", 64), 304, 64 * 1024, (9, 4)),
}


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype)


def pairwise(batch, n, m, width, weighted, dtype=torch.float32):
    x, y = empty(batch, n, width, dtype=dtype), empty(batch, m, width, dtype=dtype)
    distances, inverse_norms = tiled.pairwise_l1(x, y, weighted, keep=weighted)
    saved = distances if weighted else None
    tiled.pairwise_l1_backward(distances, x, y, saved, inverse_norms, True, True)


def mean(batch, n, m, width, weighted, need_dy=True, ragged=False):
    lengths = empty(batch, dtype=torch.int64) if ragged else None
    x, y = empty(batch, n, width), empty(batch, m, width)
    value, dx, dy = tiled.mean_l1(x, y, lengths, weighted, True, need_dy)
    tiled.scale(value, dx, dy, torch.bfloat16, torch.float32)


def hsic(batch, n, x_width, y_width=None, bandwidth=None, ragged=False, dtype=torch.float32):
    lengths = empty(batch, dtype=torch.int64) if ragged else None
    y = None if y_width is None else empty(batch, n, y_width, dtype=dtype)
    tiled.hsic(empty(batch, n, x_width, dtype=dtype), y, lengths, bandwidth, True, y is not None)


def layer(module, *shape, dtype=torch.bfloat16):
    inputs = empty(*shape, dtype=dtype)
    if inputs.ndim == 4:
        module, inputs = (each.to(memory_format=torch.channels_last) for each in (module, inputs))
    with Shortcuts(layers.shortcuts_for(module)):
        output = module(inputs.requires_grad_())
    output.backward(output)


def adam(*sizes):
    tensors, scalars = [empty(size) for size in sizes], [empty() for _ in sizes]
    layers.adam(tensors, tensors, tensors, tensors, scalars, scalars, (0.5, 0.99), 1e-8)


# Triton compiles sizes of 1 and multiples of 16 differently, so both kinds stand beside odd ones.
CALLS = {
    "pairwise, small": lambda: pairwise(10, 32, 7, 120, weighted=True),
    "pairwise, large": lambda: pairwise(10, 1024, 1024, 128, weighted=False),
    "pairwise, odd": lambda: pairwise(3, 1001, 333, 77, weighted=True, dtype=torch.bfloat16),
    "pairwise, ones": lambda: pairwise(1, 1, 1, 1, weighted=True),
    "mean, small": lambda: mean(10, 32, 7, 256, weighted=True, need_dy=False, ragged=True),
    "mean, few rows": lambda: mean(10, 32, 7, 784, weighted=True, need_dy=False),
    "mean, large": lambda: mean(2, 1024, 512, 64, weighted=True, ragged=True),
    "mean, ones": lambda: mean(1, 1, 1, 1, weighted=False),
    "hsic, small": lambda: hsic(10, 32, 256, ragged=True, dtype=torch.bfloat16),
    "hsic, ones": lambda: hsic(1, 1, 1, 1, bandwidth=1.0),
    "hsic, large": lambda: hsic(10, 2048, 128),
    "hsic, wide": lambda: hsic(1, 1025, 2047, dtype=torch.float16),
    "hsic, paired": lambda: hsic(3, 333, 64, 1, bandwidth=2.0, ragged=True),
    "linear": lambda: layer(nn.Sequential(nn.Linear(1024, 256), nn.ReLU()), 320, 1024),
    "batch norm": lambda: layer(nn.BatchNorm2d(32), 160, 32, 12, 12),
    "pooling": lambda: layer(nn.MaxPool2d(2), 160, 32, 24, 24),
    "from images": lambda: layer(nn.Conv2d(3, 64, 5), 16, 3, 28, 28),
    "to images": lambda: layer(nn.ConvTranspose2d(320, 30, 4, 2, 1, groups=10), 32, 320, 14, 14),
    "to grey images": lambda: layer(nn.ConvTranspose2d(32, 1, 4, 2, 1), 3, 32, 7, 7),
    "squash": lambda: layers.squash(empty(320, 1, 28, 28), 0.55),
    "doubt": lambda: layers.squared_doubt(empty(320, 10), empty(320, dtype=torch.int64)),
    "adam": lambda: adam(1, 64, 5000),
}


def compile_launch(target, plan, *tensors):
    """Compile just what the JIT would for these arguments, specialisations included."""
    kernel, options = plan.kernel, dict(plan.options)
    backend = triton.compiler.make_backend(target)
    bind = triton.runtime.jit.create_function_from_signature(
        kernel.signature, kernel.params, backend
    )
    options, signature, constants, attributes = kernel._pack_args(
        backend, options, *bind(*tensors, *plan.scalars, **options)
    )
    source = triton.compiler.ASTSource(kernel, signature, constants, attributes)
    return triton.compile(source, target=target, options=options.__dict__)


@pytest.fixture
def compile_for(monkeypatch):
    """Turn the launches of a call into compilations, and return the compiled kernels."""

    def run(target_name, call):
        target, *card = TARGETS[target_name]
        target = triton.backends.compiler.GPUTarget(*target)
        kernels = []
        monkeypatch.setattr(launch, "H100", launch.Hardware(*card))
        monkeypatch.setattr(
            launch.Launch, "__call__", lambda *args: kernels.append(compile_launch(target, *args))
        )
        with fresh_plans():
            call()
        return kernels

    return run


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("call", CALLS)
def test_compiles_within_shared_memory(compile_for, target, call):
    kernels = compile_for(target, CALLS[call])
    assert kernels
    for kernel in kernels:
        assert kernel.metadata.shared <= TARGETS[target][2], kernel.name


@pytest.mark.parametrize("call", ["hsic, small", "hsic, large", "mean, large", "pairwise, large"])
def test_no_tf32_and_no_atomics(compile_for, call):
    """The one would lose digits, and the other would make results vary between calls."""
    for kernel in compile_for("sm_90", CALLS[call]):
        assert not re.search(r"\.tf32|\b(atom|red)\.global", kernel.asm["ptx"])


@pytest.mark.parametrize("call", CALLS)
def test_no_packed_integer_arithmetic(compile_for, call):
    """ptxas 12.8 turns `add.s16x2` of a constant into an addition of zero."""
    for kernel in compile_for("sm_90", CALLS[call]):
        assert not re.search(r"\.[su]16x2", kernel.asm["ptx"]), kernel.name
