"""Declares the immutable dataclasses, of which each process of a run imports a few hundred.

`dataclass(frozen=True)` compiles six methods for each class, which would be a fifth of a short run.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

if sys.version_info >= (3, 11):
    from typing import dataclass_transform
else:

    def dataclass_transform(**_: object) -> Callable[[Any], Any]:
        return lambda decorator: decorator


_Record = TypeVar("_Record")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[_Record]) -> type[_Record]:
    """Make a dataclass that compiles only `__init__`. It is mypy that refuses an assignment."""
    made: Any = dataclass(eq=False, repr=False)(cls)
    compared = [each.name for each in fields(made) if each.compare]
    shown = [each.name for each in fields(made) if each.repr]

    def values(record: object) -> tuple[object, ...]:
        return tuple([getattr(record, name) for name in compared])

    def is_equal(record: object, other: object) -> bool:
        return values(record) == values(other) if type(other) is type(record) else NotImplemented

    def as_text(record: object) -> str:
        parts = (f"{name}={getattr(record, name)!r}" for name in shown)
        return f"{type(record).__qualname__}({', '.join(parts)})"

    made.__eq__ = is_equal
    made.__hash__ = lambda record: hash(values(record))
    made.__repr__ = as_text
    return cls
