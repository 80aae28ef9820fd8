"""Conversion between TOML and settings dataclasses, with errors that name the key. Recipes and configs use it."""

from __future__ import annotations

import dataclasses
import json
import math
import re
import tomllib
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from ..errors import UserError, make_unknown_name_error
from .files import JsonObject

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Value = TypeVar("Value")
Settings = TypeVar("Settings", bound="DataclassInstance")

MAX_TOML_BYTES = 1_000_000
_TYPE_DESCRIPTIONS: dict[object, str] = {
    str: "a string in quotes",
    bool: "true or false",
    int: "an integer",
    float: "a number",
}


@dataclasses.dataclass(frozen=True)
class _Constraint:
    """The values that a field accepts. It is stored in the field's metadata."""

    minimum: float = -math.inf
    maximum: float = math.inf
    choices: Iterable[str] | None = None
    category: str = ""  # What a choice is called in an error message.


class SettingDifference(NamedTuple):
    key: str  # With its tables, as in `camera.distance`.
    old: object
    new: object


def bounded_field(default: Value, minimum: float, maximum: float) -> Value:
    """Return a dataclass field whose number, or each number of whose tuple, must be within the inclusive limits."""
    return dataclasses.field(default_factory=lambda: default, metadata={"constraint": _Constraint(minimum, maximum)})


def choice_field(default: Value, choices: Iterable[str], category: str) -> Value:
    """Return a dataclass field whose string, or each string of whose tuple, must be one of `choices`."""
    constraint = _Constraint(choices=choices, category=category)
    return dataclasses.field(default_factory=lambda: default, metadata={"constraint": constraint})


def read_toml(path: Path) -> JsonObject:
    byte_count = path.stat().st_size
    if byte_count > MAX_TOML_BYTES:
        raise UserError(f"{path} has {byte_count:,} bytes; the maximum for a settings file is {MAX_TOML_BYTES:,}.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}") from error


def _format_assignments(table: JsonObject, defaults: JsonObject) -> list[str]:
    return [
        f"{key} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in table.items()
        if not isinstance(value, dict) and value != defaults.get(key)
    ]


def format_toml(settings: DataclassInstance, defaults: DataclassInstance | None = None) -> str:
    """Return `settings`, which has at most one level of sections, as TOML without the values equal to `defaults`.

    A TOML library cannot replace this: a stock Blender has none that writes, and a dataset's stored `recipe_id` is
    the digest of this exact text.
    """
    table = dataclasses.asdict(settings)
    default_table = dataclasses.asdict(defaults) if defaults else {}
    lines = _format_assignments(table, default_table)
    for name, section in table.items():
        if isinstance(section, dict) and (assignments := _format_assignments(section, default_table.get(name, {}))):
            lines += [f"\n[{name}]", *assignments]
    return "".join(f"{line}\n" for line in lines)


def iter_differences(
    old: Mapping[str, object], new: Mapping[str, object], prefix: str = ""
) -> Iterator[SettingDifference]:
    """Yield the values that differ between two nested tables.

    A key that either table lacks was added or removed by another release, and is not a difference.
    """
    for key, new_value in new.items():
        old_value = old.get(key, new_value)
        if isinstance(old_value, Mapping) and isinstance(new_value, Mapping):
            yield from iter_differences(old_value, new_value, f"{prefix}{key}.")
        elif old_value != new_value:
            yield SettingDifference(prefix + key, old_value, new_value)


def apply_overrides(settings: Settings, table: Mapping[str, object], prefix: str = "") -> Settings:
    """Return a copy of `settings` with the values of `table`, each validated against its field's type and limits.

    Keys ignore case, and may have hyphens or spaces for underscores. `prefix` precedes them in error messages.
    """
    fields = {field.name: field for field in dataclasses.fields(settings)}
    annotations = typing.get_type_hints(type(settings))
    changes: dict[str, object] = {}
    for raw_key, value in table.items():
        name = re.sub(r"[- ]", "_", raw_key.strip().lower())
        key = prefix + name
        if name not in fields:
            raise _make_unknown_key_error(settings, prefix, raw_key)
        if name in changes:
            raise UserError(f"'{key}' is set twice.")
        section = getattr(settings, name)
        if dataclasses.is_dataclass(type(section)):
            if not isinstance(value, dict):
                raise UserError(f"'{key}' is a table: write [{key}] with its keys below it.")
            changes[name] = apply_overrides(section, value, f"{key}.")
        else:
            constraint = fields[name].metadata.get("constraint", _Constraint())
            changes[name] = _validate_value(value, annotations[name], constraint, key)
    return dataclasses.replace(settings, **changes)


def _make_unknown_key_error(settings: DataclassInstance, prefix: str, raw_key: str) -> UserError:
    table = dataclasses.asdict(settings)
    nested_keys = [f"{name}.{key}" for name, section in table.items() if isinstance(section, dict) for key in section]
    same_name_keys = [key for key in nested_keys if key.endswith(f".{raw_key}")]
    all_keys = [prefix + key for key in [*table, *nested_keys]]
    return make_unknown_name_error("key", prefix + raw_key, same_name_keys or all_keys)


def _validate_value(value: object, annotation: object, constraint: _Constraint, key: str) -> object:
    """Return `value` converted to the field's type. `tuple[X, ...]` is a list, and `tuple[X, X]` is a range."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _validate_value(value, arguments[0], constraint, key)
    if origin is Literal:
        choices = _Constraint(choices=arguments, category=constraint.category or key)
        return _validate_value(value, str, choices, key)
    if origin is tuple:
        raw_items = list(value) if isinstance(value, list | tuple) else [value]
        items = tuple(_validate_value(item, arguments[0], constraint, key) for item in raw_items)
        if arguments[-1] is Ellipsis:
            return items
        bounds = typing.cast(tuple[float, ...], items)
        if len(bounds) not in (1, 2) or bounds[0] > bounds[-1]:
            raise UserError(f"'{key}' must be one number or [low, high], not {value!r}.")
        return bounds[0], bounds[-1]
    return _validate_scalar(value, annotation, constraint, key)


def _validate_scalar(value: object, annotation: object, constraint: _Constraint, key: str) -> object:
    if annotation is str and isinstance(value, str):
        if constraint.choices is None:
            return value
        for choice in constraint.choices:
            if choice.lower() == value.strip().lower():
                return choice
        raise make_unknown_name_error(constraint.category, value, constraint.choices)
    if annotation is bool and isinstance(value, bool):
        return value
    if annotation in (int, float) and isinstance(value, int | float) and not isinstance(value, bool):
        is_finite = isinstance(value, int) or math.isfinite(value)
        if is_finite and (annotation is float or int(value) == value):
            if not constraint.minimum <= value <= constraint.maximum:
                raise UserError(
                    f"'{key}' must be between {constraint.minimum:,} and {constraint.maximum:,}, not {value}."
                )
            return int(value) if annotation is int else float(value)
    raise UserError(f"'{key}' must be {_TYPE_DESCRIPTIONS[annotation]}, not {value!r}.")
