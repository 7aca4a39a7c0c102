"""Checking a dataclass against its own annotations, with messages that name the key.

It is not pydantic's job here because the optimiser must run where only torch and timm are.
"""

from collections.abc import Mapping
from dataclasses import MISSING, field, fields, is_dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypeVar, get_args, get_origin

from vqattack.errors import UsageError, unknown

Table = TypeVar("Table")

_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


def within(low: float, high: float, default: Any) -> Any:
    """Declare a numeric field and its range."""
    return field(default=default, metadata={"range": (low, high)})


def check_fields(table: Any) -> None:
    """Check the fields that are choices, numbers, flags or text, or optionally None."""
    for each in fields(table):
        value, options = getattr(table, each.name), get_args(each.type) or (each.type,)
        if get_origin(each.type) is Literal:
            if value not in options:
                raise unknown(f"value of {each.name}", str(value), map(str, options))
        elif callable(value):
            continue
        elif options[0] in _WORDS and get_origin(each.type) not in (tuple, Mapping):
            if value is None and type(None) in options:
                continue
            check_value(each.name, value, options[0], each.metadata.get("range"))


def check_value(name: str, value: Any, kind: Any, span: tuple[float, float] | None) -> Any:
    allowed = {float: Real, int: Integral}.get(kind, kind)
    if not isinstance(value, allowed) or (isinstance(value, bool) and kind is not bool):
        raise UsageError(f"{name} must be {_WORDS[kind]}, not {value!r}")
    if span and not span[0] <= float(value) <= span[1]:
        raise UsageError(f"{name} must lie between {span[0]:g} and {span[1]:g}, not {value}")
    return value


def defaults(kind: type) -> dict[str, Any]:
    """Return a dataclass's keys with their defaults. Any other class has none."""
    return {each.name: each.default for each in fields(kind)} if is_dataclass(kind) else {}


def as_list(value: Any) -> list[Any]:
    """Accept one item where a list of them is meant."""
    return list(value) if isinstance(value, list | tuple) else [value]


def build(kind: type[Table], values: Mapping[str, Any]) -> Table:
    """Make a dataclass from a table, refusing unknown and missing keys."""
    known = {each.name: each for each in fields(kind)}  # type: ignore[arg-type]
    for key in values.keys() - known.keys():
        raise unknown("key", key, known)
    for name, each in known.items():
        if name not in values and each.default is each.default_factory is MISSING:
            raise UsageError(f"the key '{name}' is missing")
    return kind(**values)
