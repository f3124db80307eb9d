"""Tells, for a while, when a method is called or an attribute is read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import ModuleType
from typing import Any


@contextmanager
def noticing_calls(
    kind: type, name: str, note: Callable[[], object], matters: Callable[..., object] | None = None
) -> Iterator[None]:
    real, is_own = getattr(kind, name), name in vars(kind)

    @wraps(real)
    def method(self: object, *args: Any, **kwargs: Any) -> Any:
        if matters is None or kwargs or matters(*args[:1]) is True:
            note()
        return real(self, *args, **kwargs)

    setattr(kind, name, method)
    yield
    if vars(kind).get(name) is method:
        setattr(kind, name, real) if is_own else delattr(kind, name)


@contextmanager
def noticing_reads(
    owner: Any, names: tuple[str, ...], note: Callable[[], object]
) -> Iterator[None]:
    """Attributes of a module, or of a class's instances. Whoever reads one gets the real thing."""
    is_module = isinstance(owner, ModuleType)
    usual: Any = type(owner)
    kind = type(usual.__name__, (usual,), {"__slots__": ()}) if is_module else owner
    for name in names:
        setattr(kind, name, _Noticed(name, note))
    if is_module:
        owner.__class__ = kind
    yield
    for name in names:
        delattr(kind, name)
    if type(owner) is kind:
        owner.__class__ = usual


class _Noticed:
    def __init__(self, name: str, note: Callable[[], object]) -> None:
        self._name, self._note = name, note

    def __get__(self, owner: object, kind: type) -> Any:
        self._note()
        if owner is None or self._name not in vars(owner):
            raise AttributeError(f"{kind.__name__!r} object has no attribute {self._name!r}")
        return vars(owner)[self._name]

    def __set__(self, owner: object, value: object) -> None:
        vars(owner)[self._name] = value

    def __delete__(self, owner: object) -> None:
        del vars(owner)[self._name]
