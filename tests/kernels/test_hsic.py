import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from degnet_kernels import hsic

from .checks import assert_matches_formula, assert_near, both_tilings, exact, poison_padding, rows

both_bandwidths = pytest.mark.parametrize("bandwidth", [None, 2.5])


@both_tilings
def test_hand_computed_value(backend, large_tiles):
    # Two rows at distance d: 2σ² = d² / 2, so K₁₂ = e⁻² and HSIC = (1 − K₁₂)².
    x = torch.tensor([[0.0, 1.0], [3.0, 5.0]])
    value, _ = backend("evaluate", "hsic", [x], large_tiles=large_tiles)
    assert value.item() == pytest.approx((1 - math.exp(-2)) ** 2, rel=1e-5)


@settings(max_examples=16, derandomize=True, database=None, deadline=None)
@given(
    batch=st.integers(1, 2),
    n=st.integers(3, 70),
    widths=st.lists(st.integers(1, 140), min_size=1, max_size=2),
    needs=st.tuples(st.booleans(), st.booleans()),
    fixed=st.booleans(),
)
def test_any_shape_matches_the_formula(backend, batch, n, widths, needs, fixed):
    torch.manual_seed(0)
    inputs = [rows(batch, n, width, grad=need) for width, need in zip(widths, needs, strict=False)]
    bandwidth = math.sqrt(max(widths)) if fixed else None
    assert_matches_formula(backend, "hsic", *inputs, floor=1e-3, bandwidth=bandwidth)


@both_bandwidths
@pytest.mark.parametrize(
    ("n", "widths"), [(131, [7]), (65, [128]), (257, [129]), (129, [5, 65]), (5, [2048])], ids=str
)
def test_sizes_just_past_a_tile(backend, n, widths, bandwidth):
    inputs = [(torch.randn(n, width) * 3 / width**0.5).requires_grad_() for width in widths]
    assert_matches_formula(backend, "hsic", *inputs, bandwidth=bandwidth, large_tiles=True)


@both_bandwidths
def test_torch_bands_join_up(torch_backend, bandwidth):
    inputs = rows(2, 600, 3), rows(2, 600, 2)
    assert_matches_formula(torch_backend, "hsic", *inputs, bandwidth=bandwidth, lengths=[600, 551])


@both_tilings
@pytest.mark.parametrize("widths", [[6], [70, 3]], ids=["alone", "paired"])
def test_ragged_batch_equals_a_loop_over_classes(backend, widths, large_tiles):
    n = 70 if large_tiles else 9
    lengths = [n, 3, 1, 0]
    inputs = [poison_padding(rows(4, n, width), lengths) for width in widths]
    assert_matches_formula(backend, "hsic", *inputs, lengths=lengths, large_tiles=large_tiles)


@both_tilings
@both_bandwidths
@pytest.mark.parametrize(("n", "fill"), [(10, 0.0), (10, 0.1), (1, 2.0)])
def test_constant_rows_give_zero(backend, n, fill, bandwidth, large_tiles):
    x = torch.full((n, 3), fill, requires_grad=True)
    results = backend(
        "evaluate", "hsic", (x, rows(n, 2)), bandwidth=bandwidth, large_tiles=large_tiles
    )
    assert all(result.abs().max() < 1e-6 for result in results)


@both_tilings
def test_mostly_tied_rows(backend, large_tiles):
    labels = (torch.arange(50) < 10).float()[:, None].requires_grad_()
    assert_matches_formula(backend, "hsic", rows(50, 3), labels, large_tiles=large_tiles)


def outlier(x):
    x[7] += 100
    return x


HARD_CASES = {
    "far from the origin": (lambda x: x + 1000, None),
    "tiny": (lambda x: x * 1e-9, None),
    "huge": (lambda x: x * 1e9, None),
    "one outlier": (outlier, None),
    "kernel nearly constant": (lambda x: x, 1000.0),
    "kernel nearly diagonal": (lambda x: x, 0.5),
}


@both_tilings
@pytest.mark.parametrize("case", HARD_CASES)
def test_badly_conditioned_input(backend, case, large_tiles):
    change, bandwidth = HARD_CASES[case]
    x = change(torch.randn(40, 16)).requires_grad_()
    assert_matches_formula(backend, "hsic", x, bandwidth=bandwidth, large_tiles=large_tiles)


@both_tilings
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_accumulate_in_float32(backend, dtype, large_tiles):
    x, y = rows(12, 40, dtype=dtype), rows(12, 5)
    assert_matches_formula(backend, "hsic", x, y, large_tiles=large_tiles)


def test_float64_stays_exact(backend):
    inputs = rows(2, 9, 7, dtype=torch.float64), rows(2, 9, 3, dtype=torch.float64)
    results = backend("evaluate", "hsic", inputs)
    for result, expected in zip(results, exact("hsic", inputs), strict=True):
        assert_near(result, expected, 1e-12)


def test_default_bandwidth_gives_no_reward_for_shrinking():
    x = rows(20, 6)
    hsic(x).backward()
    assert abs((x.grad * x).sum()) < 1e-5 * x.grad.norm() * x.norm()


def test_estimate_for_independent_data_is_positive_and_falls_with_size():
    few, many = (hsic(torch.randn(8, n, 4), torch.randn(8, n, 4)) for n in (32, 256))
    assert (many > 0).all()
    assert few.mean() / many.mean() == pytest.approx(256 / 32, rel=0.25)
