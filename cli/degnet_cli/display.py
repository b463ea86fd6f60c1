"""Results go to stdout; progress and remarks to stderr. Users' text is never markup.

rich is imported late, since help does without it.
"""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING

from degnet.progress import reporting
from degnet.text import printable

if TYPE_CHECKING:
    from rich.console import Console

PIPED_WIDTH = 10_000


def _console(stderr: bool = False) -> "Console":
    """Nothing wraps in a pipe, so that paths stay whole."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else PIPED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    _console().print(printable(message))


def remark(message: str, label: str = "Note", style: str = "yellow") -> None:
    from rich.text import Text

    _console(stderr=True).print(Text.assemble((f"{label}: ", style), printable(message)))


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=asdict))


def show_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", left: int = 1
) -> None:
    """The first `left` columns hold names, and the rest figures."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column, heading in enumerate(headings):
        justify = "left" if column < left else "right"
        table.add_column(Text(printable(heading)), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(each if isinstance(each, Text) else printable(str(each)) for each in row))
    if title:
        _console().print(printable(title), style="bold")
    _console().print(table)
    _console().print()


def percent(share: float | None) -> str:
    return "no images" if share is None else f"{share:.1%}"


def show_change(title: str, before: float, after: float) -> None:
    row = ["accuracy", percent(before), percent(after), f"{100 * (after - before):+.1f}"]
    show_table(["", "before", "after", "points"], [row], title)


@contextmanager
def progress_bars() -> Iterator[None]:
    """A bar with the time left for the running stage; off a terminal, a line for each stage."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    console = _console(stderr=True)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bars:
        task = bars.add_task("", visible=False)

        def follow(stage: str, done: int, total: int) -> None:
            if bars.tasks[0].description != stage or done < bars.tasks[0].completed:
                bars.reset(task, total=total, description=stage, visible=True)
                if not console.is_terminal:
                    console.print(printable(stage))
            bars.update(task, completed=done, total=total)

        with reporting(follow):
            yield
