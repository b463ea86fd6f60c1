"""A sweep's results as files: tables in four formats, and accuracy against shots."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from degnet.experiments.summary import Summary
from degnet.experiments.tables import Table, as_latex, as_markdown
from degnet.files import check_writable, json_bytes, write_files
from degnet.pictures import literal, panels, png_bytes
from degnet.text import csv_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_report(
    summaries: Sequence[Summary], tables: Sequence[Table], folder: Path, force: bool = False
) -> None:
    """Renew an earlier report, but never a file that someone has edited since, unless forced."""
    headings = [each.name for each in fields(Summary)]
    contents = {
        folder / "results.md": "\n".join(map(as_markdown, tables)).encode(),
        folder / "results.tex": "\n".join(map(as_latex, tables)).encode(),
        folder / "results.csv": csv_text(headings, map(astuple, summaries)).encode("utf-8-sig"),
        folder / "results.json": json_bytes(list(map(asdict, summaries))),
        folder / "accuracy.png": png_bytes(accuracy_against_shots(summaries)),
    }
    ledger = folder / ".written"
    ours = ledger.read_text().split() if ledger.is_file() else []
    for path in contents:
        check_writable(path, force or (path.is_file() and _digest(path.read_bytes()) in ours))
    digests = dict.fromkeys([*ours, *map(_digest, contents.values())])
    write_files({ledger: "\n".join(digests).encode()} | contents)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def accuracy_against_shots(summaries: Sequence[Summary]) -> "Figure":
    tasks = list(dict.fromkeys(each.task for each in summaries))
    methods = list(dict.fromkeys(each.method for each in summaries))
    figure, axes = panels(len(tasks), 3, (3.8, 3.2))
    legend: dict[str, Any] = {}
    for task, panel in zip(tasks, axes, strict=True):
        own = [each for each in summaries if each.task == task]
        for turn, method in enumerate(methods):
            if points := [each for each in own if each.method == method]:
                legend[literal(method)] = panel.errorbar(
                    [each.shots for each in points],
                    [100 * each.mean for each in points],
                    [100 * (each.std or 0) for each in points],
                    color=f"C{turn}",
                    marker="os^"[turn // 10 % 3],
                    markersize=4,
                    capsize=2,
                )
        ticks = sorted({each.shots for each in own})
        panel.set(title=literal(task), xlabel="shots a class", ylabel="accuracy (%)", xticks=ticks)
    figure.legend(
        [*legend.values()], [*legend], loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    return figure
