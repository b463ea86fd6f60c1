"""Muon (Jordan et al., 2024): momentum made orthogonal, which learns more from few steps."""

from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from degnet.loop import Descent

SMALLEST_MATRIX = 5000
LARGEST_COST = 1 << 26
MOST_ROWS = 128
"""A taller matrix is taken in halves, which learn as well for a third of the work."""


def orthogonalised(*matrices: Tensor) -> Iterator[Tensor]:
    """Newton-Schulz steps, with the authors' coefficients, bring all singular values near 1.

    They run on the Gram matrices, which are smaller, and too sensitive for bfloat16. Padded with
    zeros, those of all `matrices` take the steps as one batch.
    """
    stacks = [_as_blocks(matrix) for matrix in matrices]
    rows = max(blocks.shape[1] for blocks in stacks)
    gram = torch.cat([F.pad(each @ each.mT, (0, rows - each.shape[1]) * 2) for each in stacks])
    product = factor = _newton_schulz_factor(gram)
    for _ in range(3):
        gram = factor @ gram @ factor
        factor = _newton_schulz_factor(gram)
        product = factor @ product
    products = product.split([len(blocks) for blocks in stacks])
    for matrix, blocks, padded in zip(matrices, stacks, products, strict=True):
        wide = (padded[:, : blocks.shape[1], : blocks.shape[1]] @ blocks).flatten(0, 1)
        yield wide if wide.shape == matrix.shape else wide.T


def _as_blocks(matrix: Tensor) -> Tensor:
    """The wide form of `matrix`, whole or in halves, each of norm 1."""
    wide = matrix.T if len(matrix) > matrix.shape[1] else matrix
    halved = len(wide) > MOST_ROWS and len(wide) % 2 == 0
    blocks = wide.reshape(1 + halved, -1, wide.shape[1])
    return blocks.div(blocks.norm(dim=(1, 2), keepdim=True) + 1e-7)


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
        ahead = {
            weight: weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9).flatten(1)
            for weight, momentum in self.momenta.items()
            if weight.grad is not None
        }
        # Launches cost a GPU more than padding does, and a processor less.
        batches = [list(ahead)] if ahead and self.taken.is_cuda else [[each] for each in ahead]
        for weights in batches:
            directions = orthogonalised(*(ahead[each] for each in weights))
            for weight, direction in zip(weights, directions, strict=True):
                length = 0.4 * max(direction.shape) ** 0.5
                weight.addcmul_(direction.reshape(weight.shape), self.rates[0], value=-length)


def _suits(weight: Tensor) -> bool:
    if weight.ndim < 2 or weight.numel() < SMALLEST_MATRIX:
        return False
    return weight.numel() * min(len(weight), weight[0].numel()) <= LARGEST_COST
