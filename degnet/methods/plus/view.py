"""Finding the way of looking at the shots under which the source model knows them best."""

from itertools import count, product
from math import pi
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from degnet.data.restyle import match_tones, sorted_tones
from degnet.data.warp import affine, transform
from degnet.methods.budget import LARGE_SIZE
from degnet.methods.method import Problem
from degnet.progress import report

STAGE = "Reading the domain"
TURNS = (0, 0.4, -0.4, 0.8, -0.8, pi / 2, -pi / 2, pi)
STRETCHES = tuple(product([0.25 * n for n in range(-3, 4)], [0.15 * n for n in range(-3, 4)]))
FEW_STRETCHES = tuple(product([-0.5, 0, 0.5], [-0.3, 0, 0.3]))
CLEAR_GAIN = 0.3


class View(NamedTuple):
    turn: float = 0
    log_width: float = 0
    log_height: float = 0
    negative: bool = False

    def of(self, images: Tensor) -> Tensor:
        """Target images as the source domain would show them."""
        return transform(1 - images if self.negative else images, self._matrix(images.device))

    def layout(self, device: torch.device) -> Tensor:
        """The way back: the transform that frames a source image as the target does."""
        return F.pad(self._matrix("cpu")[..., :2].inverse(), (0, 1)).to(device)

    def _matrix(self, device: torch.device | str) -> Tensor:
        return affine(*torch.tensor([*self[:3], 0.0, 0.0, 0.0], device=device)[:, None])


def best_view(problem: Problem, images: Tensor, labels: Tensor) -> View:
    known, tones = problem.generated, None
    if known:
        tones = sorted_tones(known[known.balanced_rows(32)]).mean(0, keepdim=True)

    def surprises(view: View) -> Tensor:
        """For each shot, as it is and as a negative, in the source domain's tones."""
        shown = view.of(images)
        shown = torch.cat([shown, 1 - shown])
        shown = shown if tones is None else match_tones(shown, tones)
        return -(problem.source.belief(shown, labels.repeat(2)) + 0.1).log().view(2, -1)

    stretches = FEW_STRETCHES if images.shape[-1] > LARGE_SIZE else STRETCHES
    tried, total = count(1), len(TURNS) + len(stretches)
    report(STAGE, 0, total)

    def cost(view: View) -> float:
        value = float(surprises(view).amin(0).mean())
        report(STAGE, next(tried), total)
        return value

    turn = min(TURNS, key=lambda turn: cost(View(turn)) + CLEAR_GAIN * bool(turn))
    costs = torch.tensor([cost(View(turn, *stretch)) for stretch in stretches])
    # Stretches that do nearly as well as the best share the vote.
    log_width, log_height = ((-costs / 0.07).softmax(0) @ torch.tensor(stretches)).tolist()
    as_is, negative = surprises(View(turn, log_width, log_height)).mean(1).tolist()
    return View(turn, log_width, log_height, negative + CLEAR_GAIN < as_is)
