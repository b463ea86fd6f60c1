"""The launcher's shortcut past Triton's JIT, on a stand-in kernel."""

from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

launch = pytest.importorskip("degnet_kernels.tiled.launch", exc_type=ImportError)


@pytest.fixture
def kernel():
    return mock.MagicMock(arg_names=["x", "y", "n", "BLOCK"])


@pytest.fixture
def current_device(monkeypatch):
    current = mock.Mock(return_value=-1)  # the number that CPU tensors give
    monkeypatch.setattr(torch._C, "_cuda_getDevice", current, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 77, raising=False)
    return current


def test_a_variant_is_reused_only_for_tensors_that_compile_alike(kernel, current_device):
    jit = kernel.__getitem__.return_value
    compiled = jit.return_value
    run = launch.Launch(kernel, 70_000, BLOCK=8, n=3)
    x = torch.zeros(8)
    for tensors in [(x, x), (x, None), (x, x[1:]), (x, x.half())]:
        run(*tensors)
    assert (jit.call_count, compiled.run.call_count) == (4, 0)
    kernel.__getitem__.assert_called_with((70_000, 1, 1))
    run(x, None)
    assert compiled.run.call_args.args[:4] == (70_000, 1, 1, 77)
    assert compiled.run.call_args.args[-4:] == (x.data_ptr(), None, 3, 8)
    current_device.return_value = 1
    run(x, None)
    assert (jit.call_count, compiled.run.call_count) == (5, 1)


def test_launches_on_the_device_of_the_tensors(kernel):
    with mock.patch("torch.cuda.device") as guard:
        launch.Launch(kernel, 1, BLOCK=8, n=3)(mock.Mock(get_device=lambda: 1, data_ptr=int), None)
    guard.assert_called_once_with(1)
    guard.return_value.__enter__.assert_called_once()


@settings(max_examples=50, derandomize=True, database=None, deadline=None)
@given(size=st.integers(1, 200_000), programs=st.integers(0, 5000))
def test_parts_cover_the_axis_and_none_is_empty(size, programs):
    parts, span = launch.split_axis(size, 64, programs, slots=264)
    assert span % 64 == 0
    assert (parts - 1) * span < size <= parts * span


def test_only_an_underfilled_device_splits():
    assert launch.split_axis(100_000, 64, programs=2, slots=264).parts > 64
    assert launch.split_axis(100_000, 64, programs=5000, slots=264).parts == 1
