"""Converts frozen dataclasses to JSON lines and back. Nothing is ever pickled."""

import dataclasses
import json
from collections.abc import Callable
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

_Value = TypeVar("_Value")

MISMATCHES = (TypeError, ValueError, KeyError, AttributeError, RecursionError)

# Bound here because the tests of a worker may patch `json`.
to_json = json.JSONEncoder(default=vars, check_circular=False).encode


def to_line(value: object, **extra: object) -> bytes:
    """Encode the value as one line, which names its type."""
    return to_json({"type": type(value).__name__, **extra, **vars(value)}).encode() + b"\n"


def from_line(line: bytes, union: Any) -> Any:
    """Read what `to_line` wrote, given the union of the types it may be."""
    data = json.loads(line)
    return _converter(members(union)[data["type"]])(data)


def from_data(kind: type[_Value], data: object) -> _Value:
    """Raises one of `MISMATCHES` if the data has another shape."""
    annotation: Any = kind
    value: _Value = _converter(annotation)(data)
    return value


def from_json(kind: type[_Value], text: str | bytes) -> _Value:
    return from_data(kind, json.loads(text))


@cache
def members(union: Any) -> dict[str, Any]:
    return {member.__name__: member for member in get_args(union)}


@cache
def _converter(kind: Any) -> Callable[[Any], Any]:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda data: data
    if origin is UnionType:
        (present,) = (_converter(member) for member in arguments if member is not NoneType)
        return lambda data: None if data is None else present(data)
    if origin is tuple and arguments[-1] is Ellipsis:
        element = _converter(arguments[0])
        sequence = _converter(list)
        return lambda data: tuple(map(element, sequence(data)))
    if origin is tuple:
        parts = [_converter(argument) for argument in arguments]
        return lambda data: tuple(part(item) for part, item in zip(parts, data, strict=True))
    if origin is dict:
        key, value = map(_converter, arguments)
        return lambda data: {key(name): value(item) for name, item in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = {name: _converter(hint) for name, hint in get_type_hints(kind).items()}
        return lambda data: kind(
            **{name: fields[name](data[name]) for name in fields if name in data}
        )
    if issubclass(kind, Enum):
        return kind  # type: ignore[no-any-return]
    accepted = (int, float) if kind is float else (kind,)

    def check(data: Any) -> Any:
        if type(data) not in accepted:
            raise TypeError(f"{data!r:.40} is no {kind.__name__}")
        return data

    return check
