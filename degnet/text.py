"""Keeping users' names and paths plain text, wherever they are shown."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "→": r"$\to$",
}


def printable(text: str) -> str:
    """Control characters are spelled out, so that no file name can drive a terminal."""
    controls = r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(controls, lambda match: repr(match[0])[1:-1], text)


def latex(text: str) -> str:
    return printable(text).translate(str.maketrans(LATEX))


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~$&])", r"\\\1", printable(text))


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)

    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(inert, row) for row in [headings, *rows])
    return buffer.getvalue()
