"""What holds for all three functions: arguments, empty input, layouts, memory and dispatch."""

import os
import subprocess
import sys

import pytest
import torch

import degnet_kernels
from degnet_kernels import hsic, mean_l1, pairwise_l1

from . import formulas
from .checks import assert_matches_formula, assert_near, rows

all_functions = pytest.mark.parametrize("name", ["hsic", "pairwise_l1", "mean_l1"])
X = torch.ones(2, 3, 4)

MISTAKES = {
    "must be a tensor": (TypeError, lambda: hsic([[1.0]])),
    "not torch.int64": (TypeError, lambda: pairwise_l1(X, X.long())),
    "rows, features": (ValueError, lambda: hsic(torch.ones(3))),
    "same number of features": (ValueError, lambda: mean_l1(X, X[..., :2])),
    "same number of rows": (ValueError, lambda: hsic(X, X[:, :2])),
    "do not broadcast": (ValueError, lambda: pairwise_l1(X, torch.ones(5, 3, 4))),
    "x is on cpu and y is on meta": (ValueError, lambda: pairwise_l1(X, X.to("meta"))),
    "positive and finite, not 0": (ValueError, lambda: hsic(X, bandwidth=0)),
    "positive and finite, not nan": (ValueError, lambda: hsic(X, bandwidth=torch.nan)),
    "a number or None": (TypeError, lambda: hsic(X, bandwidth=torch.tensor(1.0))),
    "must hold integers": (TypeError, lambda: hsic(X, lengths=[1.5, 2])),
    "the batch shape": (ValueError, lambda: hsic(X, lengths=[1, 2, 3])),
    "between 0 and 3 rows, not 4": (ValueError, lambda: mean_l1(X, X, lengths=[1, 4])),
    "between 0 and 3 rows, not -1": (ValueError, lambda: hsic(X, lengths=[-1, 2])),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    error, call = MISTAKES[message]
    with pytest.raises(error, match=message):
        call()


@all_functions
def test_second_derivatives_are_refused(name):
    x = rows(4, 3)
    value = getattr(degnet_kernels, name)(x, rows(4, 3)).sum()
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(value, x, create_graph=True)


@all_functions
@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0)], ids=str)
def test_empty_input_gives_zeros(backend, name, shape):
    value, dx, dy = backend("evaluate", name, (rows(*shape), rows(*shape)))
    batch, n, _ = shape
    assert value.shape == ((batch, n, n) if name == "pairwise_l1" else (batch,))
    assert dx.shape == dy.shape == shape
    assert not value.any()


def test_no_rows_on_one_side_give_the_other_a_zero_gradient(backend):
    value, dx, _ = backend("evaluate", "mean_l1", (rows(3, 4), rows(0, 4)))
    assert value == 0
    assert torch.equal(dx, torch.zeros(3, 4))


@all_functions
def test_any_strides(backend, name):
    x = torch.randn(5, 9, 2).permute(2, 1, 0)[:, 1::2].requires_grad_()
    y = torch.randn(41)[1:].view(2, 4, 5).requires_grad_()  # not aligned to 16 bytes
    assert_matches_formula(backend, name, x, y)


@pytest.mark.parametrize("function", [hsic, mean_l1])
def test_lengths_follow_several_batch_axes(function):
    x, y, lengths = rows(2, 3, 5, 4), rows(2, 3, 5, 4), torch.randint(6, (3, 2)).T.int()
    flat = function(x.flatten(0, 1), y.flatten(0, 1), lengths=lengths.flatten())
    assert torch.equal(function(x, y, lengths=lengths), flat.view(2, 3))


@all_functions
def test_autocast_leaves_the_arithmetic_in_float32(backend, name):
    assert_matches_formula(backend, name, rows(6, 33), rows(6, 33), autocast=True)


@all_functions
def test_the_first_call_equals_later_ones(backend, name):
    inputs = rows(1, 67, 3), rows(1, 67, 3)
    first, second = (backend("evaluate", name, inputs, large_tiles=True) for _ in range(2))
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize(
    ("name", "shape", "options", "limit"),
    [
        ("pairwise_l1", (196, 2000), {"weighted": True}, 196 * 196 * 2000 // 16),
        ("mean_l1", (5000, 2), {"weighted": True}, 5000 * 5000 // 4),
        ("hsic", (4000, 2), {}, 4000 * 4000 // 8),
    ],
)
def test_no_buffer_grows_with_the_pairs(backend, name, shape, options, limit):
    assert backend("largest_buffer", name, [shape, shape], **options) < limit


@pytest.mark.parametrize(
    ("name", "batch", "shapes"),
    [
        ("pairwise_l1", 2**16 + 1, [(3, 4), (2, 4)]),
        ("mean_l1", 2**16 + 1, [(3, 4), (2, 4)]),
        ("hsic", 2**16 + 1, [(5, 4)]),
        ("pairwise_l1", 2**18 + 1, [(64, 128), (2, 128)]),
        ("mean_l1", 2**18 + 1, [(64, 128), (2, 128)]),
        ("hsic", 2**18 + 1, [(32, 256)]),
        ("hsic", 2**17 + 1, [(128, 128)]),
    ],
    ids=str,
)
def test_last_entry_past_65536_entries_or_2_to_the_31_elements(triton_backend, name, batch, shapes):
    inputs = [rows(*shape, dtype=torch.float16, grad=False) for shape in shapes]
    results = triton_backend("last_entry", name, batch, inputs)
    if results is None:
        pytest.skip("not enough memory")
    x, *others = (tensor.double() for tensor in inputs)
    expected = getattr(formulas, name)(x.requires_grad_(), *others)
    assert_near(results[0], expected, 1e-4)
    assert_near(results[1], torch.autograd.grad(expected.sum(), x)[0], 1e-3)


def test_dispatch(torch_backend, triton_backend):
    assert torch_backend("backend_name", torch.float32) == "torch"
    assert triton_backend("backend_name", torch.float32) == "triton"
    assert triton_backend("backend_name", torch.bfloat16) == "triton"
    assert triton_backend("backend_name", torch.float64) == "torch"


def test_runs_without_triton_and_imports_no_compiler():
    script = """
import sys
sys.modules["triton"] = None
import torch, degnet_kernels as kernels
x = torch.randn(2, 5, 3, requires_grad=True)
(kernels.hsic(x) + kernels.mean_l1(x, x) + kernels.pairwise_l1(x, x).sum()).sum().backward()
print(kernels.backend_name(x), bool(x.grad.any()), "torch._dynamo" in sys.modules)
"""
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == ["torch", "True", "False"]


@pytest.mark.parametrize("limit", ["TINY_WORK", "CDIST_ROWS"])
def test_the_shortcut_for_small_inputs_changes_no_result(monkeypatch, limit):
    x = rows(4, 3)
    y = torch.cat([x[:1].detach(), torch.ones(2, 3, device=x.device)]).requires_grad_()

    def results():
        distances = degnet_kernels.pairwise_l1(x, y)
        return distances, *torch.autograd.grad(distances.square().sum() + distances.sum(), (x, y))

    ours = results()
    monkeypatch.setattr(f"degnet_kernels.autograd.{limit}", 1000)
    torch.testing.assert_close(results(), ours)


@pytest.mark.parametrize("batch", [(), (2,), (2, 2)])
@pytest.mark.parametrize("function", [hsic, mean_l1])
def test_a_loss_can_be_scaled_in_place(function, batch):
    x, y = rows(*batch, 5, 3), rows(*batch, 5, 3)
    (expected,) = torch.autograd.grad(2 * function(x, y).sum(), x)
    loss = function(x, y)
    loss *= 2
    torch.testing.assert_close(torch.autograd.grad(loss.sum(), x)[0], expected)
