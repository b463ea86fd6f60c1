"""Carrying out a suite: whatever has no record yet."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch

from degnet.data.images import LabelledImages, digest
from degnet.data.load import load_pictures
from degnet.data.pixels import Pictures, Shape, stack
from degnet.data.tasks import Task, load_task, split
from degnet.experiments.records import Plan, is_recorded, record_path, shelve_others, write_record
from degnet.experiments.suite import Suite, TaskEntry
from degnet.experiments.trial import Trial, run_trials
from degnet.experiments.workers import Pool, open_pool
from degnet.files import StrPath, check_writable, fingerprint
from degnet.methods.registry import find_method
from degnet.progress import report
from degnet.runtime import Device
from degnet.settings import override, plain_values
from degnet.stages.pretrain import plan_pretraining, pretrain
from degnet.zoo.classifier import Classifier, load

HELD_OUT_MARK, UNLABELLED_MARK = " (held out)", " + unlabelled"


@dataclass
class Tally:
    ran: int = 0
    reused: int = 0
    superseded: int = 0
    failures: list[str] = field(default_factory=list)

    def fail(self, plan: Plan, cause: object) -> None:
        run = f"{plan.task}, {plan.shots} shots, {plan.method}, seed {plan.seed}"
        self.failures.append(f"{run}: {cause}")


class _Job(NamedTuple):
    plan: Plan
    task: Task
    unlabeled: Pictures | None

    @property
    def source_seed(self) -> int:
        fixed: int | None = self.plan.source["seed"]
        return self.plan.seed if fixed is None else fixed

    @property
    def shape(self) -> Shape:
        return Shape(self.plan.source["size"], self.plan.source["channels"])

    def source_path(self, folder: Path) -> Path:
        recipe = self.plan.source | {"seed": self.source_seed}
        return folder / "sources" / f"{fingerprint(recipe, self.plan.data['source'])}.safetensors"


def bench(
    suite: Suite,
    out: StrPath,
    *,
    device: Device = None,
    workers: int | None = 1,
    together: int = 1,
    ray: str | None = None,
) -> Tally:
    """Run what `out` lacks of `suite`. Each worker advances `together` runs at once."""
    folder = Path(out).expanduser()
    jobs = [job for entry in suite.tasks for job in _jobs(suite, entry)]
    check_writable(record_path(folder, jobs[0].plan), force=True)
    missing = _decoded([job for job in jobs if not is_recorded(folder, job.plan)], max(suite.shots))
    superseded = shelve_others(folder, {job.plan.cell: job.plan.conditions for job in jobs})
    tally = Tally(reused=len(jobs) - len(missing), superseded=superseded)
    if not missing:
        return tally
    with open_pool(device, 1 if len(missing) == 1 else workers, ray) as pool:
        trials = _trials(missing, _sources(missing, folder, pool), folder, tally)
        groups = [trials[start : start + together] for start in range(0, len(trials), together)]
        report("Sweep", 0, len(missing))
        for position, results in pool([partial(run_trials, group) for group in groups]):
            for turn, trial in enumerate(groups[position]):
                result = results if isinstance(results, Exception) else results[turn]
                if isinstance(result, Exception):
                    tally.fail(trial.plan, result)
                else:
                    write_record(folder, result)
                    tally.ran += 1
            report("Sweep", tally.ran + len(tally.failures), len(missing))
    return tally


def _jobs(suite: Suite, entry: TaskEntry) -> Iterator[_Job]:
    task = load_task(entry.source, entry.target, entry.test, suite.held_out)
    chosen = suite.source
    card, pretraining = plan_pretraining(
        task.source, chosen.arch, chosen.size, chosen.channels, chosen.settings
    )
    source = {"arch": card.arch, "size": card.size, "channels": card.channels}
    recipe = source | {"seed": chosen.seed, "settings": asdict(pretraining)}
    data = {role: part.fingerprint for role, part in vars(task).items() if part is not None}
    unlabeled = load_pictures(entry.unlabeled) if entry.unlabeled else None
    if unlabeled is not None:
        data["unlabeled"] = digest(unlabeled)
    name = entry.name + HELD_OUT_MARK * suite.held_out + UNLABELLED_MARK * bool(entry.unlabeled)
    seeds = range(suite.first_seed, suite.first_seed + suite.seeds)
    # Neighbours advance together, so they should take about as long.
    for seed, method, shots in product(seeds, suite.methods, suite.shots):
        settings = plain_values(override(find_method(method.method).settings, method.settings))
        plan = Plan(name, shots, method.name, seed, method.method, settings, recipe, data)
        yield _Job(plan, task, unlabeled)


def _decoded(jobs: list[_Job], most_shots: int) -> list[_Job]:
    """Meet a broken image, or too few of them, before any source model is trained."""

    @cache
    def ready(task: Task, shape: Shape) -> Task:
        target = task.target.decoded(shape)
        test = task.test and task.test.decoded(shape)
        split(target, test, most_shots, 0, shape)
        return Task(task.source, target, test)

    given = {job.plan.task: job for job in jobs}
    extras = {
        name: stack(job.unlabeled, job.shape)
        for name, job in given.items()
        if job.unlabeled is not None
    }
    return [_Job(job.plan, ready(job.task, job.shape), extras.get(job.plan.task)) for job in jobs]


def _pretrain(data: LabelledImages, recipe: dict[str, Any], device: torch.device) -> Classifier:
    return pretrain(data, **recipe, device=device)


def _sources(jobs: list[_Job], folder: Path, pool: Pool) -> dict[Path, Classifier | Exception]:
    """Source models are trained once and kept, so that every method starts from the same."""
    needed = {job.source_path(folder): job for job in jobs}
    untrained = [path for path in needed if not path.exists()]
    works = []
    for job in map(needed.__getitem__, untrained):
        recipe = job.plan.source | {"seed": job.source_seed}
        works.append(partial(_pretrain, job.task.source.decoded(job.shape), recipe))
    failed = {}
    report("Source models", 0, len(works))
    for done, (position, result) in enumerate(pool(works), start=1):
        if isinstance(result, Exception):
            failed[untrained[position]] = result
        else:
            result.save(untrained[position])
        report("Source models", done, len(works))
    return {path: failed.get(path) or load(path) for path in needed}


def _trials(
    jobs: list[_Job], sources: dict[Path, Classifier | Exception], folder: Path, tally: Tally
) -> list[Trial]:
    draw = cache(LabelledImages.drawn)
    trials = []
    for job in jobs:
        plan, source = job.plan, sources[job.source_path(folder)]
        if isinstance(source, Exception):
            tally.fail(plan, f"its source model failed: {source}")
            continue
        extra = job.unlabeled if find_method(plan.recipe).takes_unlabeled else None
        # A trial travels to its worker, so it takes only the shots of the target's many images.
        target, test = job.task.target, job.task.test or job.task.target
        drawn = draw(target, plan.shots, plan.seed)
        trials.append(Trial(plan, source, target.take(drawn), drawn, test, extra))
    return trials
