"""The operations under `torch.compile`, and their registration."""

import pytest
import torch

from degnet_kernels import hsic, mean_l1, pairwise_l1

from .checks import assert_matches_formula, rows


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("hsic", {"lengths": [5, 3]}),
        ("hsic", {"bandwidth": 2.0}),
        ("pairwise_l1", {"weighted": False}),
        ("pairwise_l1", {"weighted": True}),
        ("mean_l1", {"weighted": True, "lengths": torch.tensor([5, 3])}),
    ],
)
def test_compiles_as_one_graph(backend, name, options):
    x, y = rows(2, 5, 4), rows(2, 5, 4, grad=name != "pairwise_l1")
    assert_matches_formula(backend, name, x, y, compiled=True, **options)


def test_one_graph_serves_changing_shapes():
    def loss(x, y):
        return hsic(x).sum() + mean_l1(x, y, weighted=True).sum() + pairwise_l1(x, y).mean()

    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    for n, stance in [(5, "default"), (8, "fail_on_recompile")]:
        x, y = rows(2, 3, n, 4), rows(3, n + 1, 4)
        with torch.compiler.set_stance(stance):
            actual = torch.autograd.grad(compiled(x, y), (x, y))
        torch.testing.assert_close(actual, torch.autograd.grad(loss(x, y), (x, y)))


@pytest.mark.parametrize("name", ["hsic", "mean_l1", "pairwise_l1", "pairwise_l1_backward"])
def test_operators_pass_opcheck(backend, name):
    x, y = rows(2, 4, 3).detach().mT.requires_grad_(), rows(2, 3, 4, dtype=torch.float16)
    arguments = {
        "hsic": (x, None, torch.tensor([3, 2]), None, True, False),
        "mean_l1": (x, y, None, True, True, True),
        "pairwise_l1": (x, y, True, True),
        "pairwise_l1_backward": (
            torch.randn(2, 3, 3),
            x.detach(),
            y.detach(),
            None,
            None,
            False,
            True,
        ),
    }[name]
    assert set(backend("opcheck", name, arguments).values()) == {"SUCCESS"}
