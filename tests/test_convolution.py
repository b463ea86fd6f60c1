import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import degnet
from degnet import runtime
from degnet.runtime import eagerly
from degnet.zoo import convolution
from degnet.zoo.convolution import shortcuts

CPU = torch.device("cpu")
LAYOUTS = [torch.contiguous_format, torch.channels_last]


def with_gradients(layer, maps):
    output = layer(maps.requires_grad_())
    upstream = torch.arange(output.numel()).double().cos().view(output.shape).to(output.dtype)
    return output, *torch.autograd.grad(output, [maps, *layer.parameters()], upstream)


def operations(layer, maps):
    with FlopCounterMode(display=False) as counter, shortcuts(CPU):
        layer(maps)
    return counter.get_total_flops()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("channels", "side", "kernel", "padding", "error"),
    [
        (32, 12, 5, 0, 5e-4),
        (17, 14, 5, 0, 3e-3),
        (16, 12, 3, 1, 3e-3),
        (16, 7, 3, 1, 1e-4),
        (16, 5, 4, 2, 1e-4),
        (1, 28, 5, 0, 1e-5),
        (1, 9, 3, 1, 1e-5),
    ],
)
def test_shortcuts_match_float64(channels, side, kernel, padding, error, layout):
    torch.manual_seed(0)
    layer = nn.Conv2d(channels, 19, kernel, padding=padding).to(memory_format=layout)
    maps = torch.randn(45, channels, side, side).relu().contiguous(memory_format=layout)
    assert convolution._shortcut(maps.requires_grad_(), layer.weight, padding)
    with shortcuts(CPU):
        ours = with_gradients(layer, maps)
    assert ours[0].is_contiguous(memory_format=layout)
    for found, exact in zip(ours, with_gradients(layer.double(), maps.double()), strict=True):
        assert (found - exact).norm() < error * exact.norm()


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"stride": 2}, (99, 16, 12, 12)),
        ({"dilation": 2}, (99, 16, 12, 12)),
        ({"groups": 16}, (99, 16, 12, 12)),
        ({"padding": "same"}, (99, 16, 12, 12)),
        ({"padding": (0, 1)}, (99, 16, 12, 12)),
        ({"kernel_size": (1, 3)}, (99, 16, 12, 12)),
        ({"dtype": torch.float64}, (99, 16, 12, 12)),
        ({}, (99, 16, 10, 12)),
        ({}, (99, 16, 15, 15)),
        ({}, (16, 12, 12)),
    ],
)
def test_other_convolutions_are_left_alone(options, shape):
    layer = nn.Conv2d(16, 16, **{"kernel_size": 3} | options)
    maps = torch.randn(shape, dtype=layer.weight.dtype, requires_grad=True)
    with shortcuts(CPU):
        ours = layer(maps)
    assert torch.equal(ours, layer(maps))


def test_a_lenet_stage_takes_a_quarter_of_the_operations_unless_eager():
    layer, maps = nn.Conv2d(32, 64, 5), torch.zeros(128, 32, 12, 12)
    with eagerly():
        usual = operations(layer, maps)
    assert usual == 2 * 128 * 8 * 8 * layer.weight.numel()
    assert operations(layer, maps) < usual / 4


@pytest.mark.parametrize(("channels", "side", "shortcut"), [(1, 28, True), (32, 12, False)])
def test_in_bfloat16_only_one_channel_takes_a_shortcut(channels, side, shortcut):
    torch.manual_seed(0)
    layer, maps = nn.Conv2d(channels, 19, 5), torch.randn(45, channels, side, side)
    with torch.autocast("cpu", torch.bfloat16), shortcuts(CPU):
        ours = with_gradients(layer, maps)
        assert bool(convolution._shortcut(maps, layer.weight, 0)) == shortcut
    assert ours[0].dtype == torch.bfloat16
    exact = with_gradients(layer.double(), maps.double())
    for found, wanted in zip(ours[:3], exact[:3], strict=True):
        assert (found - wanted).norm() < 0.02 * wanted.norm()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_channel_needs_no_onednn(layout, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    torch.manual_seed(0)
    layer, maps = nn.Conv2d(1, 19, 5).to(memory_format=layout), torch.randn(3, 1, 12, 12)
    with shortcuts(CPU):
        ours = with_gradients(layer, maps)
    for found, exact in zip(ours, with_gradients(layer.double(), maps.double()), strict=True):
        assert (found - exact).norm() < 1e-5 * exact.norm()


def test_a_classifier_reads_by_the_shortcuts(monkeypatch):
    monkeypatch.setattr(runtime, "_has_native_bfloat16", lambda device: False)
    network = nn.Sequential(
        nn.Conv2d(3, 32, 1), nn.Conv2d(32, 64, 5), nn.Flatten(), nn.Linear(64 * 8 * 8, 2)
    )
    model, counts = degnet.wrap(network, "ab", size=12), []
    for forward in (model, model.read):
        with FlopCounterMode(display=False) as counter:
            forward(torch.zeros(128, 3, 12, 12))
        counts.append(counter.get_total_flops())
    assert counts[1] < counts[0] / 3


def test_a_first_use_in_inference_mode_does_not_stop_training():
    convolution._transforms.cache_clear()
    layer, maps = nn.Conv2d(16, 16, 3), torch.randn(99, 16, 6, 6)
    with shortcuts(CPU):
        with torch.inference_mode():
            inferred = layer(maps)
        assert torch.equal(with_gradients(layer, maps)[0], inferred)
