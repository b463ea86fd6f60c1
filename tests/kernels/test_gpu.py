"""What only a real GPU can show."""

import pytest
import torch

import degnet_kernels

from .checks import TOLERANCES, assert_near, needs_gpu

pytestmark = needs_gpu
all_functions = pytest.mark.parametrize("name", ["hsic", "pairwise_l1", "mean_l1"])


def value_and_gradients(function, *inputs, **options):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    value = function(*inputs, **options)
    return value.detach(), *torch.autograd.grad(value.sum(), inputs)


def assert_matches_float64(name, *shapes, **options):
    """The torch backend stands in for the formulas, which would not fit in memory."""
    function = getattr(degnet_kernels, name)
    inputs = [torch.randn(shape, device="cuda") for shape in shapes]
    value, *gradients = value_and_gradients(function, *inputs, **options)
    expected, *slopes = value_and_gradients(function, *(t.double() for t in inputs), **options)
    assert_near(value, expected, TOLERANCES[name][0])
    for gradient, slope in zip(gradients, slopes, strict=True):
        assert_near(gradient, slope, TOLERANCES[name][1])


@pytest.mark.parametrize("name", ["pairwise_l1", "mean_l1"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [
        (4, 511, 511, 32),
        (4, 512, 512, 32),
        (1, 8192, 8192, 3),
        (1, 196, 196, 16000),
        (1, 70001, 7, 65),
    ],
    ids=str,
)
def test_large_l1(name, weighted, sizes):
    batch, n, m, width = sizes
    assert_matches_float64(name, (batch, n, width), (batch, m, width), weighted=weighted)


@pytest.mark.parametrize(
    "shapes",
    [[(1, 16384, 128)], [(65, 256, 128)], [(2, 1501, 2047)], [(2, 4099, 64), (2, 4099, 200)]],
    ids=str,
)
def test_large_hsic(shapes):
    assert_matches_float64("hsic", *shapes)


@all_functions
@pytest.mark.parametrize("n", [32, 700])
def test_replays_in_a_cuda_graph(name, n):
    x, y = torch.randn(2, 3, n, 48, device="cuda")
    lengths = torch.full((3,), n, device="cuda")
    options = {"weighted": True} if name == "pairwise_l1" else {"lengths": lengths}

    def step():
        return value_and_gradients(getattr(degnet_kernels, name), x, y, **options)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = step()
    x.normal_()
    lengths[1] = 5
    graph.replay()
    assert all(map(torch.equal, replayed, step()))


@all_functions
def test_inductor_gives_the_same_result(name):
    function = getattr(degnet_kernels, name)
    inputs = torch.randn(2, 3, 100, 48, device="cuda")
    compiled = value_and_gradients(torch.compile(function, fullgraph=True), *inputs)
    torch.testing.assert_close(compiled, value_and_gradients(function, *inputs))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@all_functions
def test_inputs_on_another_device_than_the_current_one(name):
    function = getattr(degnet_kernels, name)
    inputs = torch.randn(2, 3, 100, 48)
    first, second = (value_and_gradients(function, *inputs.cuda(index)) for index in (0, 1))
    torch.testing.assert_close(first, second, check_device=False)
