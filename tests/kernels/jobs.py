"""Work that tests hand to a backend, which may live in another process.

Triton reads TRITON_INTERPRET once, on import. So the interpreter gets a process of its own, which
runs this file as a script and serves the functions below over its pipes.
"""

import contextlib
import copy
import functools
import importlib
import pickle
import sys
import traceback
from unittest import mock

import torch

import degnet_kernels


def differentiate(function, inputs, **options):
    """The value, then each input's gradient (or None) under a fixed uneven upstream gradient."""
    value = function(*inputs, **options)
    if value.requires_grad:
        upstream = torch.arange(value.numel()).reshape(value.shape).cos() + 0.25
        value.backward(upstream.to(value))
    return value.detach().cpu(), *(t.grad if t.grad is None else t.grad.cpu() for t in inputs)


def evaluate(device, name, inputs, large_tiles=False, autocast=False, compiled=False, **options):
    function = getattr(degnet_kernels, name)
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    with contextlib.ExitStack() as stack:
        if large_tiles and degnet_kernels.backend_name(*_leaves(inputs, device)) == "triton":
            stack.enter_context(forced_large_tiles())
        stack.enter_context(torch.autocast(device, torch.bfloat16, enabled=autocast))
        stack.enter_context(poisoned_buffers())
        return differentiate(function, _leaves(inputs, device), **options)


def backend_name(device, dtype):
    return degnet_kernels.backend_name(torch.ones(1, 1, dtype=dtype, device=device))


def summed_gradients(device, name, inputs, **options):
    """Gradients under `.sum()`, whose upstream gradient has strides of zero."""
    inputs = _leaves(inputs, device)
    total = getattr(degnet_kernels, name)(*inputs, **options).sum()
    return [gradient.cpu() for gradient in torch.autograd.grad(total, inputs)]


def opcheck(device, name, arguments):
    arguments = [_leaves([a], device)[0] if torch.is_tensor(a) else a for a in arguments]
    return torch.library.opcheck(getattr(torch.ops.degnet, name), arguments)


def largest_buffer(device, name, shapes, **options):
    """The most elements in any tensor made by a forward and backward pass."""
    from torch.utils._python_dispatch import TorchDispatchMode

    sizes = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if torch.is_tensor(result):
                sizes.append(result.untyped_storage().nbytes() // result.element_size())
            return result

    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    with contextlib.ExitStack() as stack:
        if degnet_kernels.backend_name(*inputs) == "triton":  # kernels allocate nothing
            stack.enter_context(mock.patch("degnet_kernels.tiled.launch.Launch.__call__"))
        with Recorder():
            getattr(degnet_kernels, name)(*inputs, **options).sum().backward()
    return max(sizes)


def last_entry(device, name, batch, inputs):
    """The value and dx of `inputs`, placed last in a huge batch that is otherwise uninitialised.

    The interpreter runs the programs of that entry alone, so the rest never becomes real memory.
    Gives None on a machine that refuses the allocation.
    """
    loss_scale = 1024  # keeps a float16 gradient clear of underflow
    try:
        leaves = [t.new_empty(batch, *t.shape, device=device) for t in inputs]
        for leaf, tensor in zip(leaves, inputs, strict=True):
            leaf[-1] = tensor
        with _only_last_entry(batch) if device == "cpu" else contextlib.nullcontext():
            value = getattr(degnet_kernels, name)(leaves[0].requires_grad_(), *leaves[1:])
            upstream = value.new_full((), loss_scale).expand_as(value)
            (dx,) = torch.autograd.grad(value, leaves[0], upstream)
    except RuntimeError as error:
        if "allocate" in str(error):
            return None
        raise
    return value[-1].detach().cpu().clone(), dx[-1].cpu().float() / loss_scale


@contextlib.contextmanager
def _only_last_entry(batch):
    from triton.runtime.interpreter import interpreter_builder as builder

    from degnet_kernels.tiled.launch import Launch

    def run_last(launch, *tensors):
        programs = launch.grid[0] // batch
        skipped = launch.grid[0] - programs

        def shifted(x, y, z):
            builder.grid_idx = (x + skipped, y, z)

        with mock.patch.object(builder, "set_grid_idx", shifted):
            launch.kernel[(programs,)](*tensors, *launch.scalars)

    with mock.patch.object(Launch, "__call__", run_last):
        yield


@contextlib.contextmanager
def forced_large_tiles():
    """Give small inputs the plans of large ones, with every reduced axis split in two."""
    from degnet_kernels.tiled import l1, launch

    hsic = sys.modules["degnet_kernels.tiled.hsic"]

    def halve(size, step, programs, slots):
        span = step * launch.ceil_div(size, 2 * step)
        return launch.Split(launch.ceil_div(size, span), span)

    largest = dict([next(iter(l1.DISTANCE_TILES.items()))])
    with (
        fresh_plans(),
        mock.patch.multiple(l1, SMALL_PROBLEM=0, SMALL_ROWS=0, DISTANCE_TILES=largest),
        mock.patch.object(l1, "split_axis", halve),
        mock.patch.multiple(hsic, SMALL_ROWS=0, LARGE_TILE_ROWS=0, split_axis=halve),
    ):
        yield


@contextlib.contextmanager
def fresh_plans():
    """Keep plans made under a patch apart from the real ones."""
    modules = [m for name, m in sys.modules.items() if name.startswith("degnet_kernels.tiled.")]
    plans = {p for m in modules for p in vars(m).values() if hasattr(p, "cache_clear")}
    with contextlib.ExitStack() as stack:
        for plan in plans:
            plan.cache_clear()
            stack.callback(plan.cache_clear)
        yield


def run_layer(device, layer, inputs, autocast=False):
    """The output, the input's gradient and `layer_state`; and how many kernels were launched."""
    from degnet.runtime import mixed_precision, small_layers
    from degnet_kernels.tiled.launch import Launch

    layer, place = copy.deepcopy(layer).to(device), torch.device(device)

    def forward(inputs):
        precision = mixed_precision(place) if autocast else contextlib.nullcontext()
        with precision, small_layers(layer, place):
            return layer(inputs)

    with (
        mock.patch("degnet.runtime.uses_layer_kernels"),
        mock.patch.object(Launch, "__call__", autospec=True, side_effect=Launch.__call__) as launch,
        poisoned_buffers(),
    ):
        results = differentiate(forward, _leaves([inputs], device))
    return [*results, *layer_state(layer)], launch.call_count


def fused_formula(device, module, name, inputs):
    """The value and gradients of a function of `module` that has a layer kernel."""
    with mock.patch(f"{module}.uses_layer_kernels"), poisoned_buffers():
        function = getattr(importlib.import_module(module), name)
        return differentiate(function, _leaves(inputs, device))


def hooked_output(device, network, inputs):
    """What a forward hook on the first layer of `network` is shown."""
    seen = []
    network = copy.deepcopy(network)
    network[0].register_forward_hook(lambda *call: seen.append(call[-1].detach().cpu()))
    run_layer(device, network, inputs)
    return seen[0]


def backward_hooked(device, network, inputs, place, kind):
    """The results of `run_layer` with a hook on one layer, or without a `place` on all modules."""
    network = copy.deepcopy(network)
    if place is None:
        register = getattr(torch.nn.modules.module, f"register_module_{kind}")
    else:
        register = getattr(network[place], f"register_{kind}")
    with register(lambda *_: None):
        return run_layer(device, network, inputs)[0]


def layer_state(layer):
    gradients = [each.grad for each in layer.parameters() if each.requires_grad]
    return [each.cpu() for each in (*gradients, *layer.buffers())]


def descend(device, weights, betas, steps):
    """The weights after some steps of our Adam down the sum of their cosines."""
    from degnet.loop import Descent

    weights = _leaves(weights, device)
    with mock.patch("degnet.loop.uses_layer_kernels"), mock.patch("degnet.loop.adam", None):
        descent = Descent((weights, 0.1), betas=betas)
        for _ in range(steps):
            descent(sum(each.cos().sum() for each in weights))
    return [each.detach().cpu() for each in weights]


@contextlib.contextmanager
def poisoned_buffers():
    """Fill uninitialised tensors with NaN, which exposes any that is read before it is written."""
    switch = functools.partial(torch._C._set_deterministic_algorithms, warn_only=True)
    before = torch.are_deterministic_algorithms_enabled()
    switch(True)
    try:
        yield
    finally:
        switch(before, warn_only=False)


def _leaves(tensors, device):
    return [t.detach().to(device).requires_grad_(t.requires_grad) for t in tensors]


def _mend_old_interpreter():
    """Triton 3.6 reads loop bounds with `int(array)`, which NumPy 2.4 refuses."""
    from triton.runtime import interpreter

    patch_tensor = interpreter._patch_lang_tensor

    def patch_with_item(tensor, scope):
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_with_item


def _serve():
    if importlib.import_module("triton").__version__.startswith("3.6"):
        _mend_old_interpreter()
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    while requests.peek(1):
        job, args, kwargs = pickle.load(requests)
        try:
            reply = globals()[job]("cpu", *args, **kwargs), None
        except Exception:
            reply = None, traceback.format_exc()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
