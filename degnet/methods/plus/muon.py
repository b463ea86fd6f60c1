"""Muon (Jordan et al., 2024): momentum made orthogonal, which learns more from few steps."""

from collections.abc import Iterable

import torch
from torch import Tensor

from degnet.loop import Descent
from degnet.runtime import mixed_precision

SMALLEST_MATRIX = 5000
LARGEST_COST = 1 << 26


def orthogonalised(matrix: Tensor) -> Tensor:
    """Newton-Schulz steps, with the authors' coefficients, bring all singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    with mixed_precision(matrix.device):
        for _ in range(4):
            gram = matrix @ matrix.T
            correction = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            matrix = torch.addmm(matrix, correction, matrix, beta=3.4445)
    return matrix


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
