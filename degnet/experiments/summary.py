"""From records to means, deviations and paired differences."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, stdev

from degnet.errors import DegnetError, listed
from degnet.experiments.printed import printed_accuracy
from degnet.experiments.records import Cell, Record
from degnet.methods.registry import METHODS


@dataclass(frozen=True)
class Summary:
    """One cell of a table. Accuracies are fractions."""

    task: str
    shots: int
    method: str
    mean: float
    std: float | None
    """The sample deviation, which one seed does not give."""
    seeds: int
    published: float | None
    difference: float | None = None
    """From the baseline, over the seeds that both have."""
    margin: float | None = None
    """Half the width of that difference's 95% t interval."""


def summarise(records: Sequence[Record], baseline: str | None = None) -> list[Summary]:
    cells: dict[Cell, dict[int, Record]] = defaultdict(dict)
    for cell, record in _placed(records):
        cells[cell][record.plan.seed] = record
    methods = sorted({cell.method for cell in cells}, key=table_order)
    if baseline is not None and baseline not in methods:
        raise DegnetError(f"There are no results for '{baseline}', only for {listed(methods)}.")
    summaries = []
    for cell in sorted(cells, key=lambda cell: (cell.task, table_order(cell.method), cell.shots)):
        runs = cells[cell]
        if len({run.plan.conditions for run in runs.values()}) > 1:
            raise DegnetError(
                f"The records of {cell.method} on {cell.task} mix settings or data. Run "
                "`degnet bench` again to sort them."
            )
        others = cells.get(cell._replace(method=baseline or ""), {})
        gains = [
            run.accuracy - others[seed].accuracy
            for seed, run in runs.items()
            if cell.method != baseline and seed in others
        ]
        plan = next(iter(runs.values())).plan
        scores = [run.accuracy for run in runs.values()]
        summaries.append(
            Summary(
                *cell,
                mean=fmean(scores),
                std=stdev(scores) if len(scores) > 1 else None,
                seeds=len(scores),
                published=printed_accuracy(cell.method, plan.task, cell.shots),
                difference=fmean(gains) if gains else None,
                margin=t_margin(gains),
            )
        )
    return summaries


def _placed(records: Sequence[Record]) -> Iterator[tuple[Cell, Record]]:
    """Runs on other source models or data get a table of their own, titled with what differs."""
    tasks: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        tasks[record.plan.task].append(record)
    for task, runs in tasks.items():
        setups = [run.plan.setup for run in runs]
        names = sorted(set().union(*setups))
        varying = [name for name in names if len({str(each.get(name)) for each in setups}) > 1]
        for run, setup in zip(runs, setups, strict=True):
            mark = ", ".join(f"{name}={setup.get(name)}" for name in varying)
            yield run.plan.cell._replace(task=f"{task} ({mark})" if mark else task), run


def t_margin(values: Sequence[float]) -> float | None:
    if len(values) < 2:
        return None
    from scipy.special import stdtrit

    return float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / sqrt(len(values))


def table_order(method: str) -> tuple[int, str, str]:
    """Baselines first and the default last, as in the papers. Variants follow their method."""
    known = list(reversed(METHODS))
    family = max((name for name in known if method.startswith(name)), key=len, default=None)
    # Padding the whole part of each number puts 5 before 20, and leaves 0.05 before 0.1.
    padded = re.sub(r"(?<![\d.])\d+", lambda number: number[0].zfill(20), method)
    return known.index(family) if family else len(known), padded, method
