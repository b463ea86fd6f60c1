"""Lists that people write: a CSV of path and label, and a file of class names."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path

from degnet.data.folders import labelled_files
from degnet.data.images import LabelledImages, in_output_order, tidy_name
from degnet.errors import DegnetError
from degnet.files import StrPath, read_text

PATH_HEADINGS = {"path", "file", "filename", "filepath", "image", "imagepath"}
LABEL_HEADINGS = {"label", "class", "classname", "category"}


def load_list(path: Path) -> LabelledImages:
    named: dict[Path, str] = {}
    for where, image, label in _entries(path):
        if not label:
            raise DegnetError(f"{where} has no label. Add one.")
        if named.setdefault(image, label) != label:
            raise DegnetError(f"{where} has two labels. Keep one.")
    return labelled_files(list(named), list(named.values()), path)


def listed_files(path: Path) -> list[Path]:
    """The images of a list that need not have labels."""
    return list(dict.fromkeys(image for _, image, _ in _entries(path)))


def _entries(path: Path) -> Iterator[tuple[str, Path, str]]:
    """Each row's place, file and label. Columns go by their headings, or are path then label."""
    rows = _rows(path)
    path_column, label_column = 0, 1
    one_column = all(len(cells) == 1 for _, cells in rows)
    for position, (_, cells) in enumerate(rows):
        headings = ["".join(filter(str.isalpha, cell.casefold())) for cell in cells]
        paths = [at for at, heading in enumerate(headings) if heading in PATH_HEADINGS]
        labels = [at for at, heading in enumerate(headings) if heading in LABEL_HEADINGS]
        if paths and (labels or one_column):
            path_column, rows = paths[0], rows[position + 1 :]
            label_column = labels[0] if labels else label_column
            break
    if not rows:
        raise DegnetError(f"{path} lists no images. Give a path and a label on each line.")
    for line, cells in rows:
        written, label = (
            cells[at] if at < len(cells) else "" for at in (path_column, label_column)
        )
        image = path.parent / written.replace("\\", "/")
        if not image.is_file():
            raise DegnetError(
                f"{path}, line {line}: there is no file '{written}'. Paths start from the list's "
                "folder, and a header row names its columns path and label."
            )
        yield f"{path}, line {line}: '{written}'", image, tidy_name(label)


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """Rows that hold something, with their line numbers, under the separator that fits best."""
    text = read_text(path)

    def split(separator: str) -> list[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        return [(line, cells) for line, cells in rows if any(cells)]

    try:
        return max(map(split, "\t;,"), key=lambda rows: sum(len(cells) > 1 for _, cells in rows))
    except csv.Error as error:
        raise DegnetError(f"{path} is not a CSV file: {error}.") from error


def read_class_names(path: StrPath) -> list[str]:
    """Names in the order of a model's outputs: one a line, a JSON list, or a JSON index."""
    text = read_text(path)
    if Path(path).suffix.lower() != ".json":
        return [tidy_name(line) for line in text.splitlines() if line.strip()]
    try:
        return [tidy_name(name) for name in in_output_order(json.loads(text))]
    except (DegnetError, ValueError, TypeError) as error:
        raise DegnetError(
            f"{path} must hold a list of names, or map each name to its output from 0."
        ) from error
