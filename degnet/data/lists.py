"""Lists that people write: a CSV of path and label, and a file of class names."""

import csv
import io
import json
from pathlib import Path

from degnet.data.folders import labelled_files
from degnet.data.images import LabelledImages, tidy_name
from degnet.errors import DegnetError
from degnet.files import StrPath, read_text

PATH_HEADINGS = {"path", "file", "filename", "filepath", "image", "imagepath"}
LABEL_HEADINGS = {"label", "class", "classname", "category"}


def load_list(path: Path) -> LabelledImages:
    """Columns are found by their headings, or else are path then label."""
    rows = _rows(path)
    path_column, label_column = 0, 1
    for position, (_, cells) in enumerate(rows):
        headings = ["".join(filter(str.isalpha, cell.casefold())) for cell in cells]
        paths = [at for at, heading in enumerate(headings) if heading in PATH_HEADINGS]
        labels = [at for at, heading in enumerate(headings) if heading in LABEL_HEADINGS]
        if paths and labels:
            path_column, label_column, rows = paths[0], labels[0], rows[position + 1 :]
            break
    named: dict[Path, str] = {}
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
        if not label:
            raise DegnetError(f"{path}, line {line}: '{written}' has no label. Add one.")
        if named.setdefault(image, tidy_name(label)) != tidy_name(label):
            raise DegnetError(f"{path}, line {line}: '{written}' has two labels. Keep one.")
    if not named:
        raise DegnetError(f"{path} lists no images. Give a path and a label on each line.")
    return labelled_files(list(named), list(named.values()), path)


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
        names = json.loads(text)
        if isinstance(names, dict):
            by_name = all(isinstance(value, int) for value in names.values())
            pairs = {at: name for name, at in names.items()} if by_name else names
            numbered = {int(at): name for at, name in pairs.items()}
            names = [numbered[at] for at in range(len(names))]
        return [tidy_name(name) for name in names]
    except (ValueError, KeyError, TypeError) as error:
        raise DegnetError(
            f"{path} must hold a list of names, or map each name to its output from 0."
        ) from error
