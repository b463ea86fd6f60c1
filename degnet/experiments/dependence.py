"""The log-coefficient of a small discrete distribution (DEG-Net, Definition 1)."""

import json
from itertools import combinations

import torch
from torch import Tensor

from degnet.errors import DegnetError
from degnet.files import StrPath, read_text

THEOREM_1_BOUND = 0.5
MOST_OUTCOMES = 1 << 16
MOST_VALUES = 32


def log_influences(joint: Tensor) -> Tensor:
    """Eq. 3 for every pair of variables. `joint` has an axis for each, and need not sum to 1."""
    if joint.ndim < 2 or not joint.numel() or not (joint.isfinite() & (joint > 0)).all():
        raise DegnetError("Give a distribution of two or more variables, positive everywhere.")
    if joint.numel() > MOST_OUTCOMES or max(joint.shape) > MOST_VALUES:
        raise DegnetError(f"The limit is {MOST_OUTCOMES} outcomes, and {MOST_VALUES} a variable.")
    influences = torch.zeros(joint.ndim, joint.ndim, dtype=torch.float64)
    for i, j in combinations(range(joint.ndim), 2):
        logs = joint.double().log().movedim((i, j), (0, 1))
        # How the log odds between two values of variable i move with variable j.
        odds = logs[:, None] - logs[None]
        influences[i, j] = influences[j, i] = (odds.amax(2) - odds.amin(2)).max() / 4
    return influences


def log_coefficient(joint: Tensor) -> float:
    """Theorem 1 holds while this stays below one half."""
    return float(log_influences(joint).sum(1).max())


def read_table(path: StrPath) -> Tensor:
    try:
        return torch.tensor(json.loads(read_text(path)), dtype=torch.float64)
    except (ValueError, TypeError) as error:
        raise DegnetError(f"{path} must hold evenly nested JSON lists of numbers.") from error


def ising(couplings: Tensor) -> Tensor:
    """The distribution of ±1 variables: fields on the diagonal, couplings above it."""
    if couplings.ndim != 2 or len(couplings) != couplings.shape[1] or not 2 <= len(couplings) <= 16:
        raise DegnetError("An Ising model is a square matrix of 2 to 16 variables.")
    couplings = couplings.double()
    spins = torch.cartesian_prod(*[couplings.new_tensor([-1, 1])] * len(couplings))
    energy = ((spins @ couplings.triu(1)) * spins).sum(1) + spins @ couplings.diagonal()
    return energy.softmax(0).view([2] * len(couplings))
