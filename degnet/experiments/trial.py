"""One run of a sweep, with all that it needs, so that any machine can carry it out."""

import platform
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version

import torch
from torch import Tensor

from degnet.data.images import LabelledImages
from degnet.data.pixels import Pictures
from degnet.data.tasks import without_shots
from degnet.errors import DegnetError
from degnet.experiments.records import Plan, Record
from degnet.experiments.workers import attempt
from degnet.runtime import hardware_name
from degnet.stages.adapt import adapt
from degnet.stages.evaluate import evaluate
from degnet.together import run_together
from degnet.zoo.classifier import Classifier


@dataclass(frozen=True)
class Trial:
    plan: Plan
    source: Classifier
    shots: LabelledImages
    drawn: Tensor
    """Marks the shots among the target's images."""
    test: LabelledImages
    unlabeled: Pictures | None

    def run(self, device: torch.device) -> Record:
        test = without_shots(self.test, self.shots, self.source.shape)
        rows = self.drawn.nonzero()[:, 0].tolist()
        start = time.perf_counter()
        adapted = adapt(
            self.source,
            self.shots,
            self.plan.recipe,
            unlabeled=self.unlabeled,
            settings=self.plan.settings,
            seed=self.plan.seed,
            device=device,
        )
        seconds = time.perf_counter() - start
        before, after = (evaluate(each, test, device=device) for each in (self.source, adapted))
        versions, hardware = _versions(), hardware_name(device)
        return Record(self.plan, rows, before.accuracy, after.accuracy, seconds, versions, hardware)


@cache
def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("degnet", "torch")}
    return packages | {"python": platform.python_version()}


def run_trials(trials: Sequence[Trial], device: torch.device) -> list[Record | DegnetError]:
    return run_together([partial(attempt, trial.run, device) for trial in trials], device)
