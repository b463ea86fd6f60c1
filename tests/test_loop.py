import json
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import degnet
from degnet import loop
from degnet.methods.plus.reading import Reading
from degnet.methods.registry import METHODS
from degnet.profiling.stages import chrome_trace
from degnet.runtime import LAYERS_SWITCH, eagerly
from degnet.together import run_together

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CPU = torch.device("cpu")
STALLS_A_GPU = ("_local_scalar_dense", "nonzero", "lift_fresh", "bincount", "equal", "linalg_inv")


class Recording(TorchDispatchMode):
    """What a CUDA graph would keep of a step: its operations, their sizes and constants."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation.namespace == "aten":
            leaves = tree_leaves((arguments, options))
            self.calls.append((str(operation), [getattr(each, "shape", each) for each in leaves]))
        return operation(*arguments, **options or {})


@pytest.fixture
def recorded_steps(replace_loop):
    stages = {}

    def train(stage, step, steps, device, stock=None):
        if stock:
            stock.depth = loop.WARM_UP_STEPS + 2
            stock.refill(stock.depth)
        for _ in range(loop.WARM_UP_STEPS):
            step()
        for _ in range(2):
            with Recording() as recording:
                step()
            stages.setdefault(stage, []).append(recording.calls)

    replace_loop(train)
    return stages


@pytest.mark.parametrize(
    ("method", "sketching"),
    [*((name, False) for name in METHODS if name != "wa"), ("degnet-plus", True)],
)
def test_steps_can_be_replayed(
    recorded_steps, source, shots, brief, monkeypatch, method, sketching
):
    monkeypatch.setattr(Reading, "photos_to_drawings", sketching)
    extra = {"unlabeled": shots} if METHODS[method].takes_unlabeled else {}
    degnet.adapt(source, shots, method, settings=brief(method, steps=40), device="cpu", **extra)
    degnet.pretrain(shots, settings={"steps": 10, "batch": 4}, device="cpu")
    assert len(recorded_steps) > 2
    for first, second in recorded_steps.values():
        assert first == second
        assert not [name for name, _ in first if any(word in name for word in STALLS_A_GPU)]


@pytest.fixture
def graphs_on_the_cpu(monkeypatch):
    class Graph:
        def __init__(self, advance):
            self.replay = advance

    monkeypatch.setattr(loop, "_record", Graph)
    monkeypatch.setattr(loop, "_can_record", lambda device: True)


def test_recording_a_graph_neither_adds_nor_loses_steps(graphs_on_the_cpu):
    count, seen = torch.zeros(()), []
    with degnet.reporting(lambda stage, done, total: seen.append(done)):
        degnet.train("Counting", lambda: count.add_(1), 150, count.device)
    assert (count, seen) == (150, [0, 1, 101, 150])


@pytest.mark.parametrize("depth", [1, 2, 7, 128, 256])
def test_a_stock_draws_and_gives_every_batch_once_from_the_same_memory(graphs_on_the_cpu, depth):
    drawn, taken, addresses = [], [], set()

    def draw(steps):
        drawn.extend(range(len(drawn), len(drawn) + steps))
        return [torch.tensor(drawn[-steps:]).float()]

    stock = loop.Stock(draw, loop.PIXELS_IN_STOCK // depth, CPU)

    def step():
        addresses.add(stock.tensors[0].data_ptr())
        taken.extend(stock.take())
        return taken[-1]

    degnet.train("Counting", step, 150, CPU, stock)
    assert taken == drawn == list(range(150))
    assert len(addresses) == 1


@pytest.mark.parametrize("manner", [nullcontext, eagerly])
def test_descent_is_adam_and_skips_unused_weights(manner):
    ours, theirs = ([torch.arange(3.0).requires_grad_() for _ in range(3)] for _ in range(2))
    descend = degnet.Descent((ours[:2], 0.1), (ours[2:], 0.3), betas=(0.5, 0.99))
    groups = [{"params": theirs[:2], "lr": 0.1}, {"params": theirs[2:], "lr": 0.3}]
    adam = torch.optim.Adam(groups, betas=(0.5, 0.99))
    for used in (3, 1, 2, 3):
        with manner():
            descend(sum(each.cos().sum() for each in ours[:used]))
        adam.zero_grad()
        sum(each.cos().sum() for each in theirs[:used]).backward()
        adam.step()
    torch.testing.assert_close(ours, theirs)


def test_adapting_does_not_import_the_compiler():
    script = (
        "import sys, degnet; from degnet.data.demo import demo_task; task = demo_task();"
        "source = degnet.pretrain(task.source, settings={'steps': 2}, device='cpu');"
        "brief = {'steps': 2, 'generator_steps': 2};"
        "degnet.adapt(source, task.target.draw(1), settings=brief, device='cpu');"
        "assert 'torch._dynamo' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_rates_warm_up_and_fall():
    weight, rates = torch.zeros(1, requires_grad=True), []
    descend = degnet.Descent(([weight], 2.0), decay_over=100)
    for _ in range(100):
        descend(weight.sum())
        rates.append(float(descend.rates[0]))
    assert [rates[0], rates[5], rates[50], rates[99]] == pytest.approx(
        [0.4, 1.9, 1, 0.02], abs=1e-5
    )
    assert weight.item() == pytest.approx(-sum(rates), rel=1e-3)


def test_runs_together_equal_runs_alone(source, shots, brief, same_weights):
    run = partial(degnet.adapt, source, shots, "degnet", settings=brief("degnet"), device="cpu")
    runs, state = [partial(run, seed=seed) for seed in range(3)], torch.get_rng_state()
    together = run_together(runs, torch.device("cpu"))
    assert torch.get_rng_state().equal(state)
    assert all(same_weights(model, alone()) for model, alone in zip(together, runs, strict=True))
    assert not same_weights(together[0], together[1])


@needs_gpu
@pytest.mark.parametrize("layer_kernels", ["0", "1"])
@pytest.mark.parametrize("method", METHODS)
def test_methods_learn_from_graphs_alone_and_together(
    source, shots, brief, monkeypatch, method, layer_kernels
):
    monkeypatch.setenv(LAYERS_SWITCH, layer_kernels)
    settings = brief(method) | ({} if method == "wa" else {"steps": 40})
    run = partial(degnet.adapt, source, shots, method, settings=settings, device="cuda")
    before = degnet.evaluate(source, shots).accuracy
    for model in [run(), *run_together([run] * 3, torch.device("cuda", 0))]:
        assert degnet.evaluate(model, shots).accuracy >= min(before, 0.75)


@needs_gpu
def test_trace_shows_the_triton_kernels_in_the_generator_step(source, shots, brief):
    trace = chrome_trace(lambda: degnet.generate(source, shots, settings=brief("degnet-plus")))
    events = json.loads(trace)["traceEvents"]
    kernels = " ".join(event["name"] for event in events if event.get("cat") == "kernel")
    assert "hsic" in kernels
    assert "l1" in kernels
