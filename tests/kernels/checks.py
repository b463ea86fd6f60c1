"""Comparing a backend with the float64 formulas."""

import pytest
import torch

from . import formulas
from .jobs import differentiate

HAS_GPU = torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU that Triton supports")
both_tilings = pytest.mark.parametrize("large_tiles", [False, True], ids=["small", "large"])
both_distances = pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])

# Relative error of the value and of the gradients.
TOLERANCES = {"pairwise_l1": (1e-5, 1e-5), "mean_l1": (1e-5, 1e-5), "hsic": (1e-4, 5e-4)}
JOB_OPTIONS = ("large_tiles", "autocast", "compiled")


def rows(*shape, dtype=torch.float32, grad=True):
    return torch.randn(shape).to(dtype).requires_grad_(grad)


def assert_near(actual, expected, tolerance, floor=0.0):
    """The largest error, relative to the largest expected magnitude or to `floor`."""
    assert actual.shape == expected.shape
    if expected.numel():
        error = (actual.double() - expected).abs().max()
        assert error <= tolerance * max(expected.abs().max(), floor)


def exact(name, inputs, **options):
    doubles = [t.detach().double().requires_grad_(t.requires_grad) for t in inputs]
    options = {key: value for key, value in options.items() if key not in JOB_OPTIONS}
    return differentiate(getattr(formulas, name), doubles, **options)


def assert_matches_formula(backend, name, *inputs, floor=0.0, **options):
    value, *gradients = backend("evaluate", name, inputs, **options)
    expected_value, *expected_gradients = exact(name, inputs, **options)
    value_tolerance, gradient_tolerance = TOLERANCES[name]
    assert value.dtype == torch.float32
    assert_near(value, expected_value, value_tolerance)
    for tensor, gradient, expected in zip(inputs, gradients, expected_gradients, strict=True):
        if not tensor.requires_grad:
            assert gradient is None
            continue
        assert gradient.dtype == tensor.dtype
        tolerance = max(gradient_tolerance, torch.finfo(tensor.dtype).eps)
        assert_near(gradient, expected, tolerance, floor)


def poison_padding(tensor, lengths):
    """A copy whose rows beyond `lengths` hold NaN."""
    padding = torch.arange(tensor.shape[1]) >= torch.tensor(lengths)[:, None]
    return tensor.detach().masked_fill(padding[..., None], torch.nan).requires_grad_()
