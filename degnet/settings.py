"""Settings are frozen dataclasses. Options, TOML files and records all derive from them."""

import dataclasses
import re
import tomllib
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from degnet.errors import DegnetError, listed
from degnet.files import StrPath, read_text

Count = Annotated[int, Field(ge=1)]
Several = Annotated[int, Field(ge=2)]
Whole = Annotated[int, Field(ge=0)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]

Overrides = Mapping[str, Any]
S = TypeVar("S")

_adapter: Callable[..., TypeAdapter[Any]] = cache(TypeAdapter)


def values_of(settings: Any) -> dict[str, Any]:
    return dataclasses.asdict(settings)


def plain_values(settings: Any) -> dict[str, Any]:
    """As JSON can hold them, paths and enumerations included. `override` takes them back."""
    return dict(to_jsonable_python(values_of(settings)))


def override(defaults: S, changes: Overrides | None) -> S:
    """`defaults` with `changes`, which may be text, converted and checked."""
    values = values_of(defaults)
    if unknown := [key for key in changes or {} if key not in values]:
        known = listed(values, most=40) or "none"
        raise DegnetError(f"Unknown setting {listed(unknown)}. The settings here are: {known}.")
    for key, change in (changes or {}).items():
        several = isinstance(change, str) and isinstance(values[key], tuple | list)
        values[key] = re.findall(r"[^][(),\s]+", change) if several else change
    return validated(type(defaults), values, "Setting")


def validated(kind: type[S], values: Overrides, where: object) -> S:
    try:
        checked: S = _adapter(kind).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise DegnetError(f"{where} {key}: {problem['msg']}.") from error
    return checked


def read_toml(path: StrPath) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise DegnetError(f"{path} is not valid TOML: {error}.") from error
