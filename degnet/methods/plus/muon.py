"""Muon (Jordan et al., 2024): momentum made orthogonal, which learns more from few steps."""

from collections.abc import Iterable

import torch
from torch import Tensor

from degnet.loop import Descent

SMALLEST_MATRIX = 5000
LARGEST_COST = 1 << 26
MOST_ROWS = 128
"""A taller matrix is taken in halves, which learn as well for a third of the work."""


def orthogonalised(matrix: Tensor) -> Tensor:
    """Newton-Schulz steps, with the authors' coefficients, bring all singular values near 1.

    They run on the Gram matrix, which is smaller, and too sensitive for bfloat16.
    """
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    halved = len(matrix) > MOST_ROWS and len(matrix) % 2 == 0
    blocks = matrix.reshape(1 + halved, -1, matrix.shape[1])
    blocks = blocks.div(blocks.norm(dim=(1, 2), keepdim=True) + 1e-7)
    gram = blocks @ blocks.mT
    product = factor = _newton_schulz_factor(gram)
    for _ in range(3):
        gram = factor @ gram @ factor
        factor = _newton_schulz_factor(gram)
        product = factor @ product
    return (product @ blocks).flatten(0, 1)


def _newton_schulz_factor(gram: Tensor) -> Tensor:
    factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
    factor.diagonal(dim1=1, dim2=2).add_(3.4445)
    return factor


class MuonDescent(Descent):
    """Muon for the matrices that are cheap to make orthogonal, and Adam for the rest."""

    def __init__(self, parameters: Iterable[Tensor], rate: float, decay_over: int) -> None:
        parameters = list(parameters)
        # The last weight stays with Adam, which needs at least one.
        self.momenta = {each: torch.zeros_like(each) for each in parameters[:-1] if _suits(each)}
        others = [each for each in parameters if each not in self.momenta]
        super().__init__((others, rate), decay_over=decay_over)
        self.parameters = parameters

    @torch.no_grad()
    def update(self) -> None:
        super().update()
        for weight, momentum in self.momenta.items():
            if weight.grad is not None:
                ahead = weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9).flatten(1)
                direction = orthogonalised(ahead).reshape(weight.shape)
                weight.addcmul_(direction, self.rates[0], value=-0.4 * max(ahead.shape) ** 0.5)


def _suits(weight: Tensor) -> bool:
    if weight.ndim < 2 or weight.numel() < SMALLEST_MATRIX:
        return False
    return weight.numel() * min(len(weight), weight[0].numel()) <= LARGEST_COST
