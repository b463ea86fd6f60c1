"""One file for each finished run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from degnet.errors import DegnetError
from degnet.files import StrPath, existing, fingerprint, seal, unseal, write_files


class Cell(NamedTuple):
    """A place in a table of results."""

    task: str
    shots: int
    method: str


@dataclass(frozen=True)
class Plan:
    """All that decides a run's result."""

    task: str
    shots: int
    method: str
    seed: int
    recipe: str
    """The registered method behind the name in the table."""
    settings: dict[str, Any]
    source: dict[str, Any]
    data: dict[str, str]
    """Digests of the images."""

    @property
    def cell(self) -> Cell:
        return Cell(self.task, self.shots, self.method)

    @property
    def conditions(self) -> str:
        """The same for runs that differ in seed alone, and so may be averaged."""
        return fingerprint(self.cell, self.recipe, self.settings, self.source, self.data)

    @property
    def setup(self) -> dict[str, object]:
        """The same for runs whose methods start alike, and so may be compared."""
        source = dict(self.source)
        source |= source.pop("settings", {})
        images = {f"{role} images": digest[:8] for role, digest in self.data.items()}
        return {f"source.{name}": value for name, value in source.items()} | images

    @property
    def file_name(self) -> str:
        return f"{self.conditions}-seed{self.seed}.json"


@dataclass(frozen=True)
class Record:
    plan: Plan
    drawn: list[int]
    """The shots, as rows of the target's images."""
    accuracy_before: float
    accuracy: float
    seconds: float
    versions: dict[str, str]
    hardware: str


def record_path(folder: Path, plan: Plan) -> Path:
    return folder / "records" / plan.file_name


def is_recorded(folder: Path, plan: Plan) -> bool:
    return record_path(folder, plan).exists() or (folder / "superseded" / plan.file_name).exists()


def write_record(folder: Path, record: Record) -> None:
    write_files({record_path(folder, record.plan): seal("result", asdict(record)).encode()})


def read_record(path: Path) -> Record:
    content = unseal("result", path.read_bytes(), path)
    return Record(Plan(**content.pop("plan")), **content)


def read_records(folder: StrPath) -> list[Record]:
    records = [read_record(path) for path in _files(existing(folder) / "records")]
    if not records:
        raise DegnetError(f"{folder} holds no results. Run `degnet bench` with it as --out.")
    return records


def shelve_others(folder: Path, wanted: Mapping[Cell, str]) -> int:
    """Move aside the records of these cells that had other conditions, and back the matching.

    Gives the number that it moved aside.
    """
    moved = 0
    for path in [*_files(folder / "records"), *_files(folder / "superseded")]:
        plan = read_record(path).plan
        if plan.cell in wanted:
            matches = wanted[plan.cell] == plan.conditions
            shelf = folder / ("records" if matches else "superseded")
            moved += not matches and path.parent != shelf
            shelf.mkdir(exist_ok=True)
            path.replace(shelf / path.name)
    return moved


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.json"))
