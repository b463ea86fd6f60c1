"""Settings are frozen dataclasses. Options, TOML files and records all derive from them."""

import csv
import dataclasses
import tomllib
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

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
    try:
        return dict(to_jsonable_python(values_of(settings)))
    except PydanticSerializationError as error:
        raise DegnetError(f"A setting cannot be recorded ({error}). Use plain values.") from error


def override(defaults: S, changes: Overrides | None) -> S:
    """`defaults` with `changes`, which may be text, converted and checked."""
    values = values_of(defaults)
    if unknown := [key for key in changes or {} if key not in values]:
        known = listed(values, most=40) or "none"
        raise DegnetError(f"Unknown setting {listed(unknown)}. The settings here are: {known}.")
    values |= changes or {}
    return validated(type(defaults), values | _as_lists(type(defaults), values), "Setting")


def _as_lists(kind: type, values: Overrides) -> dict[str, list[str]]:
    """Text such as `0.5,0.9` or `["a", "b"]`, split where a setting takes several values."""
    try:
        _adapter(kind).validate_python(values)
    except ValidationError as error:
        return {
            str(each["loc"][0]): _items(each["input"])
            for each in error.errors()
            if each["type"] in ("tuple_type", "list_type") and isinstance(each["input"], str)
        }
    return {}


def _items(text: str) -> list[str]:
    return next(csv.reader([text.strip("[]()")], skipinitialspace=True), [])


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
