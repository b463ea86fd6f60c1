"""The kernels for small layers, reached as training reaches them, against PyTorch in float64."""

import copy

import pytest
import torch
from torch import nn

from degnet.methods.losses import classification_loss
from degnet.zoo.generator import squash

from .checks import HAS_GPU, assert_near, needs_gpu
from .jobs import differentiate, layer_state


def activated_linear(activation):
    return nn.Sequential(nn.Linear(150, 70), activation)


def used_twice(layer):
    return nn.Sequential(layer, nn.LeakyReLU(0.5), layer)


LAYERS = {
    "linear": (lambda: nn.Linear(150, 70), (140, 150)),
    "linear, no bias, tokens": (lambda: nn.Linear(5, 1, bias=False), (3, 4, 5)),
    "linear, frozen": (lambda: nn.Linear(64, 10).requires_grad_(False), (1, 64)),
    "norm": (lambda: nn.BatchNorm2d(40, momentum=0.3), (9, 40, 8, 9)),
    "norm, few rows": (lambda: nn.BatchNorm1d(33), (300, 33)),
    "norm, no weights": (lambda: nn.BatchNorm1d(3, affine=False), (7, 3)),
    "norm, evaluating": (lambda: nn.BatchNorm2d(8).eval(), (9, 8, 8, 9)),
    "norm, frozen": (lambda: nn.BatchNorm2d(8).eval().requires_grad_(False), (9, 8, 8, 9)),
    "leaky norm": (lambda: nn.Sequential(nn.BatchNorm2d(32), nn.LeakyReLU(0.2)), (12, 32, 7, 7)),
    "rectified linear": (lambda: activated_linear(nn.ReLU(inplace=True)), (140, 150)),
    "leaky linear": (lambda: activated_linear(nn.LeakyReLU(0.25)), (140, 150)),
    "linear, used twice": (lambda: used_twice(nn.Linear(8, 8)), (5, 8)),
    "pool": (lambda: nn.MaxPool2d(2), (3, 24, 6, 10)),
    "from grey": (lambda: nn.Conv2d(1, 32, 5, bias=False), (3, 1, 12, 12)),
    "from colour": (lambda: nn.Conv2d(3, 16, 3, stride=2, padding=1), (9, 3, 8, 8)),
    "to grey": (lambda: nn.Conv2d(32, 1, 3, padding=1), (3, 32, 7, 7)),
    "to colour": (lambda: nn.Conv2d(32, 3, 3, padding=1), (3, 32, 7, 7)),
    "doubling": (lambda: nn.ConvTranspose2d(32, 3, 4, 2, 1), (3, 32, 7, 7)),
    "doubling, grey": (lambda: nn.ConvTranspose2d(32, 1, 4, 2, 1), (3, 32, 7, 7)),
    "tripling": (lambda: nn.ConvTranspose2d(16, 1, 6, 3, 1), (2, 16, 5, 5)),
    "doubling, grouped": (lambda: nn.ConvTranspose2d(64, 6, 4, 2, 1, groups=2), (3, 64, 7, 7)),
}
UNSUITED = {
    "overlapping pool": (lambda: nn.MaxPool2d(3, 2, 1), (2, 8, 6, 6)),
    "odd pool": (lambda: nn.MaxPool2d(2), (2, 8, 5, 6)),
    "wide convolution": (lambda: nn.Conv2d(32, 32, 3), (2, 32, 5, 5)),
    "dilated": (lambda: nn.Conv2d(3, 32, 3, dilation=2), (2, 3, 7, 7)),
    "named padding": (lambda: nn.Conv2d(3, 32, 3, padding="same"), (2, 3, 7, 7)),
    "oblong": (lambda: nn.Conv2d(3, 32, 3), (2, 3, 7, 8)),
}


def coarse(tensor):
    """Exact in every type that the kernels multiply in, and rich in ties."""
    return (tensor * 8).round() / 8


def build(make, shape):
    layer, inputs = make(), coarse(torch.randn(shape) + 1)
    for tensor in layer.state_dict().values():
        tensor.copy_(coarse(torch.rand(tensor.shape) + 0.5))
    if inputs.ndim == 2 and isinstance(layer, nn.Sequential):
        inputs = inputs - 1  # so that results of both signs reach the activation
    if inputs.ndim == 4:
        layer, inputs = (each.to(memory_format=torch.channels_last) for each in (layer, inputs))
    return layer, inputs.requires_grad_()


def assert_matches_torch(results, layer, inputs, tolerance):
    exact = copy.deepcopy(layer).double()
    expected = [*differentiate(exact, [inputs.detach().double().requires_grad_()])]
    for ours, theirs in zip(results, expected + layer_state(exact), strict=True):
        assert_near(ours, theirs, tolerance, floor=1)


@pytest.mark.parametrize("name", LAYERS | UNSUITED)
def test_layers_match_torch(triton_backend, name):
    layer, inputs = build(*(LAYERS | UNSUITED)[name])
    results, launches = triton_backend("run_layer", layer, inputs)
    assert bool(launches) == (name in LAYERS)
    assert_matches_torch(results, layer, inputs, 5e-3 if HAS_GPU else 1e-4)  # a GPU takes TF32


@needs_gpu
@pytest.mark.parametrize("name", LAYERS)
def test_layers_match_torch_in_bfloat16(triton_backend, name):
    layer, inputs = build(*LAYERS[name])
    halved = inputs.detach().bfloat16().requires_grad_()
    results, _ = triton_backend("run_layer", layer, halved, autocast=True)
    assert_matches_torch(results, layer, inputs, 5e-2)


def test_batch_norm_keeps_its_digits_far_from_zero(triton_backend):
    layer, inputs = build(lambda: nn.BatchNorm1d(4), (600, 4))
    inputs = (inputs.detach() + 1000).requires_grad_()
    assert_matches_torch(triton_backend("run_layer", layer, inputs)[0], layer, inputs, 1e-3)


@pytest.mark.parametrize(
    ("formula", "shape"),
    [
        (squash, (3, 3, 11, 11)),
        *((classification_loss, shape) for shape in [(320, 10), (1, 2), (3, 2500)]),
    ],
)
def test_fused_formulas_match_torch(triton_backend, formula, shape):
    inputs = [(3 * torch.randn(shape)).requires_grad_()]
    if formula is classification_loss:
        inputs.append(inputs[0].argmax(1).where(torch.rand(shape[0]) < 0.5, 1))
    ours = triton_backend("fused_formula", formula.__module__, formula.__name__, inputs)
    expected = differentiate(formula, [inputs[0].detach().double().requires_grad_(), *inputs[1:]])
    assert_near(ours[0], expected[0], 1e-5)
    assert_near(ours[1], expected[1], 1e-4)


def test_a_hook_sees_a_layers_output_before_the_activation(triton_backend):
    network, inputs = build(lambda: activated_linear(nn.ReLU()), (4, 150))
    seen = triton_backend("hooked_output", network, inputs)
    assert_near(seen, network[0](inputs).detach(), 5e-3)
    assert seen.min() < 0


@pytest.mark.parametrize("place", [0, 1, None])
@pytest.mark.parametrize("kind", ["full_backward_hook", "full_backward_pre_hook"])
def test_a_backward_hook_does_not_repeat_the_activation(triton_backend, place, kind):
    network, inputs = build(*LAYERS["leaky linear"])
    results = triton_backend("backward_hooked", network, inputs, place, kind)
    assert_matches_torch(results, network, inputs, 5e-3)


def test_a_network_that_keeps_its_channels_first_gets_them_first(triton_backend):
    network = nn.Sequential(nn.Conv2d(1, 32, 5), nn.MaxPool2d(2), nn.BatchNorm2d(32))
    (output, *_), _ = triton_backend("run_layer", network, torch.rand(2, 1, 8, 8).requires_grad_())
    assert output.is_contiguous()


@pytest.mark.parametrize("betas", [(0.5, 0.999), (0.0, 0.9)])
def test_our_adam_is_adam(triton_backend, betas):
    shapes = [(1,), (3, 700), (8, 4, 3, 3)]
    weights = [torch.randn(shape) for shape in shapes]
    weights[-1] = weights[-1].to(memory_format=torch.channels_last)
    ours = triton_backend("descend", [each.requires_grad_() for each in weights], betas, 5)
    adam = torch.optim.Adam(weights, 0.1, betas)
    for _ in range(5):
        adam.zero_grad()
        sum(each.cos().sum() for each in weights).backward()
        adam.step()
    torch.testing.assert_close(ours, weights, atol=1e-4, rtol=0)
