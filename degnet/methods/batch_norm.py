"""Reading and resetting what batch norm layers know of the data."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from degnet.zoo.classifier import Classifier


class _Moments(torch.autograd.Function):
    """Mean and variance by channel. Batch norm's own kernel makes each direction one pass."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = torch.zeros(2, maps.shape[1], device=maps.device)
        F.batch_norm(maps, mean, variance, training=True, momentum=1.0)
        ctx.save_for_backward(maps, mean)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, by_mean: Tensor, by_variance: Tensor) -> Tensor:
        maps, mean = ctx.saved_tensors
        count = maps.numel() // len(mean)
        slope, offset = 2 * by_variance / (count - 1), by_mean / count
        return F.batch_norm(maps, mean, torch.ones_like(mean), slope, offset, eps=1e-12)


@contextmanager
def watching(model: Classifier, measure: Callable[[Any, Tensor], None]) -> Iterator[None]:
    """Show `measure` each batch norm layer together with its input."""
    with ExitStack() as hooks:
        for layer in model.batch_norms:
            hooks.enter_context(layer.register_forward_pre_hook(lambda m, x: measure(m, x[0])))
        yield


@contextmanager
def statistics_gaps(model: Classifier) -> Iterator[list[Tensor]]:
    """On leaving, holds how far a batch was from the model's training data, layer by layer."""
    gaps: list[Tensor] = []
    layers: list[tuple[Tensor, ...]] = []

    def measure(layer: Any, maps: Tensor) -> None:
        mean, variance = _Moments.apply(maps)
        usual = layer.running_mean, layer.running_var + layer.eps
        layers.append((mean, variance + layer.eps, *usual))

    with watching(model, measure):
        yield gaps
    if layers:
        # All channels at once: a GPU pays by the operation.
        mean, variance, usual_mean, usual_variance = map(torch.cat, zip(*layers, strict=True))
        shift = (mean - usual_mean).square() / usual_variance
        stretch = ((variance / usual_variance).sqrt() - 1).square()
        gaps += map(torch.mean, (shift + stretch).split([len(each[0]) for each in layers]))


@torch.no_grad()
def reestimate(model: Classifier, draw: Callable[[], Tensor], batches: int = 4) -> Classifier:
    """Average the running statistics over some batches, and leave evaluation mode on."""
    layers = model.eval().batch_norms
    momenta = [layer.momentum for layer in layers]
    for seen in range(batches if layers else 0):
        for layer in layers:
            layer.train().momentum = 1 / (seen + 1)
        model(draw())
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.eval().momentum = momentum
    return model
