import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import degnet_kernels

from .checks import (
    assert_matches_formula,
    assert_near,
    both_distances,
    both_tilings,
    exact,
    poison_padding,
    rows,
)

both_functions = pytest.mark.parametrize("name", ["pairwise_l1", "mean_l1"])


@pytest.mark.parametrize(("weighted", "expected"), [(False, 7.0), (True, 18.2)])
def test_hand_computed_distance(backend, weighted, expected):
    inputs = torch.tensor([[4.0, -3.0]]), torch.tensor([[1.0, 1.0]])
    distance, *_ = backend("evaluate", "pairwise_l1", inputs, weighted=weighted)
    assert distance.item() == pytest.approx(expected)


@both_functions
@settings(max_examples=12, derandomize=True, database=None, deadline=None)
@given(
    sizes=st.tuples(st.integers(1, 2), st.integers(1, 11), st.integers(1, 11), st.integers(1, 70)),
    weighted=st.booleans(),
    large_tiles=st.booleans(),
    needs=st.tuples(st.booleans(), st.booleans()),
)
def test_any_shape_matches_the_formula(backend, name, sizes, weighted, large_tiles, needs):
    torch.manual_seed(0)
    batch, n, m, width = sizes
    x, y = rows(batch, n, width, grad=needs[0]), rows(batch, m, width, grad=needs[1])
    options = {"weighted": weighted, "large_tiles": large_tiles}
    assert_matches_formula(backend, name, x, y, floor=0.1, **options)  # signs may cancel to 0


@both_functions
@both_distances
@pytest.mark.parametrize(("n", "m", "width"), [(65, 131, 5), (9, 6, 131)])
def test_sizes_just_past_a_large_tile(backend, name, weighted, n, m, width):
    x, y = rows(1, n, width), rows(1, m, width)
    assert_matches_formula(backend, name, x, y, weighted=weighted, large_tiles=True)


@both_functions
@pytest.mark.parametrize(("n", "m", "width"), [(3, 70, 5), (5, 3, 257)])
def test_sizes_just_past_a_small_tile(backend, name, n, m, width):
    assert_matches_formula(backend, name, rows(1, n, width), rows(1, m, width), weighted=True)


@both_functions
@both_distances
@pytest.mark.parametrize(
    "sizes", [(2, 40, 300, 33), (2, 90, 300, 15), (1, 9, 260, 130), (5, 50, 7, 300)]
)
def test_torch_chunks_join_up(torch_backend, name, weighted, sizes):
    batch, n, m, width = sizes
    x, y = rows(batch, n, width), rows(batch, m, width)
    assert_matches_formula(torch_backend, name, x, y, weighted=weighted)


@both_distances
@pytest.mark.parametrize("needs", [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("sizes", [(2, 5, 3, 64), (2, 260, 300, 17), (1, 270, 9, 131)], ids=str)
def test_each_torch_route_handles_ties(torch_backend, monkeypatch, weighted, needs, sizes):
    monkeypatch.setattr("degnet_kernels.chunked.l1.chunk_elements", lambda x: 100_000)
    batch, *counts, width = sizes
    x, y = (
        torch.randn(batch, count, width).relu().requires_grad_(need)
        for count, need in zip(counts, needs, strict=True)
    )
    assert_matches_formula(torch_backend, "pairwise_l1", x, y, weighted=weighted)


def test_torch_gradients_keep_their_digits_over_many_rows():
    x, y = torch.ones(1, 16, requires_grad=True), torch.zeros(20_000, 16)
    degnet_kernels.pairwise_l1(x, y).mean().backward()
    assert_near(x.grad, torch.ones(1, 16), 1e-5)


@both_functions
@both_distances
@both_tilings
def test_identical_rows_have_zero_distance_and_gradient(backend, name, weighted, large_tiles):
    x = torch.randn(1, 9).repeat(3, 1).requires_grad_()
    results = backend("evaluate", name, (x, x), weighted=weighted, large_tiles=large_tiles)
    assert not any(result.any() for result in results)


@both_distances
def test_ties_in_some_features(backend, weighted):
    x, y = (torch.randint(3, (2, 4, 6)).float().requires_grad_() for _ in range(2))
    assert_matches_formula(backend, "pairwise_l1", x, y, weighted=weighted)


@both_tilings
def test_plain_gradients_tell_a_float_from_its_neighbours(backend, large_tiles):
    sizes = torch.tensor([1e-20, 1e-3, 0.5, 1, 1 + 2**-23, 2 - 2**-23, 3, 2.0**23, 1e20])
    values = torch.cat([sizes, -sizes])
    below, above = (values.nextafter(torch.tensor(end)) for end in (-torch.inf, torch.inf))
    x = torch.stack([values, above, 0 * values, -0 * values]).requires_grad_()
    y = torch.stack([below, values, above, 0 * values, -values]).requires_grad_()
    assert_matches_formula(backend, "pairwise_l1", x, y, large_tiles=large_tiles)


@both_distances
def test_gradients_summed_in_several_blocks(backend, weighted):
    x, y = rows(1, 2, 1), rows(1, 515, 1, grad=False)
    assert_matches_formula(backend, "pairwise_l1", x, y, weighted=weighted, large_tiles=True)


@both_distances
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_very_small_and_very_large_values(backend, weighted, scale):
    x, y = ((torch.randn(3, 5) * scale).requires_grad_() for _ in range(2))
    assert_matches_formula(backend, "pairwise_l1", x, y, weighted=weighted)


@both_distances
@both_tilings
def test_padding_never_enters_the_mean(backend, weighted, large_tiles):
    m = 70 if large_tiles else 5
    lengths = [m, 2, 0]
    x, y = rows(3, 3, 6), poison_padding(rows(3, m, 6), lengths)
    options = {"weighted": weighted, "lengths": lengths, "large_tiles": large_tiles}
    assert_matches_formula(backend, "mean_l1", x, y, **options)


@both_functions
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_accumulate_in_float32(backend, name, dtype):
    x, y = rows(1, 4096, dtype=dtype), rows(2, 4096, dtype=dtype, grad=False)
    assert_matches_formula(backend, name, x, y, weighted=True)


@both_functions
def test_upstream_gradient_with_zero_strides(backend, name):
    x, y = rows(2, 3, 4), rows(2, 5, 4)
    gradients = backend("summed_gradients", name, (x, y))
    signs = (x[:, :, None] - y[:, None]).sign().double() / (15 if name == "mean_l1" else 1)
    assert_near(gradients[0], signs.sum(2), 1e-6)
    assert_near(gradients[1], -signs.sum(1), 1e-6)


def test_batch_axes_broadcast(backend):
    x, y = rows(2, 1, 3, 4), rows(2, 5, 4)
    assert_matches_formula(backend, "pairwise_l1", x, y)


@both_functions
def test_float64_stays_exact(backend, name):
    inputs = rows(2, 5, 7, dtype=torch.float64), rows(2, 3, 7, dtype=torch.float64)
    results = backend("evaluate", name, inputs, weighted=True)
    for result, expected in zip(results, exact(name, inputs, weighted=True), strict=True):
        assert_near(result, expected, 1e-13)
