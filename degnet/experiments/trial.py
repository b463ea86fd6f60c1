"""One run of a sweep, with all that it needs, so that any machine can carry it out."""

import platform
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

import torch
from torch import Tensor

from degnet.data.images import LabelledImages
from degnet.errors import DegnetError
from degnet.experiments.records import Plan, Record
from degnet.experiments.workers import describe
from degnet.runtime import hardware_name
from degnet.stages.adapt import adapt
from degnet.stages.evaluate import evaluate
from degnet.together import run_together
from degnet.zoo.classifier import Classifier


@dataclass(frozen=True)
class Trial:
    plan: Plan
    source: Classifier
    drawn: list[int]
    shots: LabelledImages
    test: LabelledImages
    """Or all the target's images, if the plan names no test set."""
    unlabeled: Tensor | None

    def run(self, device: torch.device) -> Record | DegnetError:
        try:
            return self._measure(device)
        except Exception as error:
            return DegnetError(describe(error))

    def _measure(self, device: torch.device) -> Record:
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
        test = self.test
        if "test" not in self.plan.data:
            test = test.take(~torch.isin(torch.arange(len(test)), torch.tensor(self.drawn)))
        before, after = (evaluate(each, test, device=device) for each in (self.source, adapted))
        versions = {name: version(name) for name in ("degnet", "torch")}
        versions["python"] = platform.python_version()
        hardware = hardware_name(device)
        return Record(
            self.plan, self.drawn, before.accuracy, after.accuracy, seconds, versions, hardware
        )


def run_trials(trials: Sequence[Trial], device: torch.device) -> list[Record | DegnetError]:
    return run_together([partial(trial.run, device) for trial in trials], device)
