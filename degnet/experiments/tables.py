"""Tables of results as data, and as Markdown and LaTeX."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from degnet.experiments.summary import Summary, table_order
from degnet.experiments.sweep import HELD_OUT_MARK, UNLABELLED_MARK
from degnet.text import latex, markdown


class Entry(NamedTuple):
    text: str
    best: bool = False


class Row(NamedTuple):
    name: str
    entries: list[Entry]
    aside: bool = False
    """Belongs to the method above it."""


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[Row]


def tabulate(summaries: Sequence[Summary], baseline: str | None = None) -> list[Table]:
    """A table for each task, with a column for each number of shots; then the overall means."""
    tasks = dict.fromkeys(each.task for each in summaries)
    tables = [
        _of_task([each for each in summaries if each.task == task], baseline) for task in tasks
    ]
    few_shot = [each for each in summaries if UNLABELLED_MARK not in each.task]
    tested = [each for each in few_shot if HELD_OUT_MARK not in each.task]
    held_out = [each for each in few_shot if HELD_OUT_MARK in each.task]
    return [*tables, *_overall(tested), *_overall(held_out, HELD_OUT_MARK)]


def _percent(value: float | None, margin: float | None = None, sign: str = "") -> str:
    if value is None:
        return ""
    return f"{100 * value:{sign}.1f}" + ("" if margin is None else f"±{100 * margin:.1f}")


def _of_task(summaries: Sequence[Summary], baseline: str | None) -> Table:
    shots = sorted({each.shots for each in summaries})
    best = {n: max(each.mean for each in summaries if each.shots == n) for n in shots}
    rows = []
    for method in dict.fromkeys(each.method for each in summaries):
        own = {each.shots: each for each in summaries if each.method == method}
        cells = [own.get(count) for count in shots]
        means = [
            Entry(_percent(each.mean, each.std), each.mean == best[each.shots])
            if each
            else Entry("")
            for each in cells
        ]
        fewest, most = (pick(each.seeds for each in own.values()) for pick in (min, max))
        rows.append(Row(method, [*means, Entry(f"{fewest}" + f"-{most}" * (most > fewest))]))
        asides = {
            "printed": [each and _percent(each.published) for each in cells],
            f"vs {baseline}": [
                each and _percent(each.difference, each.margin, "+") for each in cells
            ],
        }
        for name, texts in asides.items():
            if any(texts):
                rows.append(Row(name, [Entry(text or "") for text in [*texts, ""]], aside=True))
    headings = ["method", *(f"{count}-shot" for count in shots), "n"]
    return Table(f"{summaries[0].task}: accuracy (%), mean ± deviation of n seeds", headings, rows)


def _overall(summaries: Sequence[Summary], mark: str = "") -> Iterator[Table]:
    """Only methods that ran on every cell can be compared by their mean."""
    cells = len({(each.task, each.shots) for each in summaries})
    methods = sorted({each.method for each in summaries}, key=table_order)
    runs = {method: [each for each in summaries if each.method == method] for method in methods}
    means = {
        name: fmean(each.mean for each in own) for name, own in runs.items() if len(own) == cells
    }
    rows = []
    for method, mean in means.items():
        printed = [each.published for each in runs[method] if each.published is not None]
        theirs = fmean(printed) if len(printed) == cells else None
        best = mean == max(means.values())
        rows.append(Row(method, [Entry(_percent(mean), best), Entry(_percent(theirs))]))
    if cells > 1 and rows:
        yield Table(f"Mean of all {cells} cells{mark} (%)", ["method", "here", "printed"], rows)


def as_markdown(table: Table) -> str:
    lines = [list(map(markdown, table.headings)), [":--", *["--:"] * (len(table.headings) - 1)]]
    for name, entries, aside in table.rows:
        cells = [f"**{text}**" if best else text for text, best in entries]
        lines.append([f"*{markdown(name)}*" if aside else markdown(name), *cells])
    return f"{markdown(table.title)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(table: Table) -> str:
    lines = [list(map(latex, table.headings))]
    for name, entries, aside in table.rows:
        cells = [rf"\textbf{{{latex(text)}}}" if best else latex(text) for text, best in entries]
        lines.append([rf"\quad\textit{{{latex(name)}}}" if aside else latex(name), *cells])
    heading, *body = (" & ".join(line) + r" \\" for line in lines)
    columns = "l" + "r" * (len(table.headings) - 1)
    opening = r"\begin{table}", r"\centering", rf"\caption{{{latex(table.title)}}}"
    grid = rf"\begin{{tabular}}{{{columns}}}", r"\hline", heading, r"\hline", *body, r"\hline"
    return "\n".join([*opening, *grid, r"\end{tabular}", r"\end{table}", ""])
