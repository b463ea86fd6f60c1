"""A suite says which runs make up a sweep. The built-in ones are TOML files like a user's."""

from collections.abc import Sequence
from dataclasses import field, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, field_validator
from pydantic.dataclasses import dataclass

from degnet.data.named import parse_name
from degnet.errors import DegnetError, listed
from degnet.files import StrPath
from degnet.methods.registry import settings_by_method
from degnet.settings import Count, Overrides, read_toml, validated, values_of

BUILT_IN = Path(str(files("degnet.experiments") / "suites"))
STRICT = ConfigDict(extra="forbid")


@dataclass(frozen=True, config=STRICT)
class TaskEntry:
    name: str
    source: str
    target: str
    test: str | None = None
    unlabeled: str | None = None

    @classmethod
    def named(cls, name: str) -> Self:
        source, _, target = name.partition("-")
        if not (parse_name(source) and parse_name(target)):
            raise DegnetError(f"Unknown task '{name}'. Join two data sets, as in mnist-usps.")
        return cls(name, source, target)

    def relative_to(self, folder: Path) -> Self:
        places = {key: value for key, value in values_of(self).items() if key != "name" and value}
        paths = {key: Path(value) for key, value in places.items() if not parse_name(value)}
        # Absolute, since a relative path would lose the ./ that tells it from a named set.
        base = folder.absolute()
        return replace(self, **{key: str(base / path.expanduser()) for key, path in paths.items()})


@dataclass(frozen=True, config=STRICT)
class MethodEntry:
    name: str
    method: str
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, config=STRICT)
class SourceEntry:
    arch: str | None = None
    size: int | None = None
    channels: int | None = None
    seed: int | None = None
    """One source model for all seeds; by default each seed trains its own."""
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, config=STRICT)
class Suite:
    tasks: list[TaskEntry]
    shots: list[Count]
    methods: list[MethodEntry]
    seeds: Count = 5
    first_seed: int = 100
    source: SourceEntry = field(default_factory=SourceEntry)
    held_out: bool = False
    """Score on undrawn training images, which is the way to tune."""

    @field_validator("tasks", mode="before")
    @classmethod
    def _spell_out_tasks(cls, tasks: Any) -> Any:
        return _spelled_out(tasks, TaskEntry.named)

    @field_validator("methods", mode="before")
    @classmethod
    def _spell_out_methods(cls, methods: Any) -> Any:
        return _spelled_out(methods, lambda name: MethodEntry(name, name))

    def __post_init__(self) -> None:
        names = [each.name for each in self.tasks], [each.name for each in self.methods]
        if any(not axis or len(set(axis)) < len(axis) for axis in (*names, self.shots)):
            raise DegnetError("A suite needs tasks, shots and methods, with none listed twice.")

    def narrowed(self, tasks: Sequence[str] = (), methods: Sequence[str] = (), **more: Any) -> Self:
        """Other tasks or methods by name, and any other field that is given a value."""
        changes = {key: value for key, value in more.items() if value not in (None, [])}
        for key, names in {"tasks": tasks, "methods": methods}.items():
            own = {entry.name: entry for entry in getattr(self, key)}
            changes[key] = [own.get(name, name) for name in names or own]
        return validated(type(self), values_of(self) | changes, "Option")

    def with_source(self, arch: str | None, size: int | None) -> Self:
        source = replace(self.source, arch=arch or self.source.arch, size=size or self.source.size)
        return replace(self, source=source)

    def with_settings(self, settings: Overrides) -> Self:
        """Each setting goes to the methods that have it; those under `source` to pretraining."""
        of_methods = {key: value for key, value in settings.items() if key != "source"}
        shares = settings_by_method((each.method for each in self.methods), of_methods)
        methods = [replace(m, settings=m.settings | shares[m.method]) for m in self.methods]
        source = replace(self.source, settings=self.source.settings | settings.get("source", {}))
        return replace(self, methods=methods, source=source)


def _spelled_out(entries: Any, from_name: Any) -> Any:
    if not isinstance(entries, list):
        return entries
    return [from_name(entry) if isinstance(entry, str) else entry for entry in entries]


def load_suite(name: StrPath) -> Suite:
    """A built-in suite, or a TOML file, whose paths start from its own folder."""
    built_in = {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}
    path = built_in.get(str(name), Path(name).expanduser())
    if not path.is_file():
        raise DegnetError(f"Unknown suite '{name}'. Give a TOML file or one of {listed(built_in)}.")
    suite = validated(Suite, read_toml(path), f"{path}:")
    return replace(suite, tasks=[task.relative_to(path.parent) for task in suite.tasks])
