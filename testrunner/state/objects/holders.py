"""Reads and writes what any object holds, through the built-in types and so past user code."""

import ctypes
import io
import re
import sys
import threading
from _random import Random
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import lru_cache
from hashlib import sha256
from itertools import count
from operator import is_
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, NoneType
from typing import Any

from testrunner.state.values import ABSENT
from testrunner.support.records import frozen

# This is unique while the object lives. So is `id`, but that would call every audit hook.
identity: Callable[[Any], int] = object.__hash__


class _Bits(str):
    state: Any


ATOMS = frozenset(map(identity, (_Bits, str, int, float, bool, bytes, complex, NoneType)))
LRU_CACHE = type(lru_cache(len))
_LARGEST = 16 * 2**20  # Bytes, of one array or tensor.
IMMUTABLE_TYPE = 1 << 8
_CLOSURE = "<closure {}>"
_VALUE = "get()"
_FUNCTION_FIELDS = ("__defaults__", "__kwdefaults__", "__code__")
class_namespace = vars(type)["__dict__"].__get__
_mro_of = vars(type)["__mro__"].__get__
_flags_of = vars(type)["__flags__"].__get__


@frozen
class Contents:
    """Reads and refills one kind of object, as a flat list that `are_same` can compare."""

    read: Callable[[Any], list[Any]]
    refill: Callable[[Any, list[Any]], object] | None
    shown: Callable[[list[Any]], Any] = lambda flat: flat[0] if len(flat) == 1 else flat
    is_mapping: bool = False  # The keys are followed by the values.


@frozen
class Kind:
    """Reads and writes the instances of one class."""

    attributes: Callable[[Any], dict[Any, Any]] | None
    put: Callable[[Any, str, Any], object]
    contents: Contents | None
    namespace: Callable[[Any], Any] | None = None  # The dict that the attributes are in.


def is_same(first: Any, second: Any) -> bool:
    kind = type(first)
    return first is second or (kind is type(second) and identity(kind) in ATOMS and first == second)


def are_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and (
        all(map(is_, first, second)) or all(map(is_same, first, second))
    )


def kind_of(cls: type) -> Kind:
    contents = next((c for base, c in _with_contents() if issubclass(cls, base)), None)
    if cls is FunctionType:
        return Kind(_function_attributes, _put_into_function, None)
    if issubclass(cls, type):
        return Kind(_class_attributes, put_into_class, None)
    if cls is ContextVar:
        return Kind(lambda variable: {_VALUE: variable.get(ABSENT)}, _set_variable, None)
    members = [class_namespace(base) for base in _mro_of(cls)]
    descriptors = (GetSetDescriptorType, MemberDescriptorType)
    readers = (m["__dict__"].__get__ for m in members if type(m.get("__dict__")) in descriptors)
    namespace = _thread_namespace if issubclass(cls, threading.local) else next(readers, None)
    slots = {
        name: slot
        for member in members
        if "__slots__" in member
        for name, slot in member.items()
        if type(slot) is MemberDescriptorType
    }

    def attributes(instance: Any) -> dict[Any, Any]:
        found = dict.copy(namespace(instance)) if namespace else {}
        for name, slot in slots.items():
            with suppress(AttributeError):
                found[name] = slot.__get__(instance)
        return found

    def put(instance: Any, name: str, value: Any) -> None:
        if name in slots:
            if value is ABSENT:
                slots[name].__delete__(instance)
            else:
                slots[name].__set__(instance, value)
        elif namespace:
            put_entry(namespace(instance), name, value)

    return Kind(attributes if namespace or slots else None, put, contents, namespace)


def put_entry(table: dict[Any, Any], key: Any, value: Any) -> None:
    if value is ABSENT:
        dict.pop(table, key, None)
    else:
        dict.__setitem__(table, key, value)


def counter_at(flat: list[Any]) -> Iterator[int]:
    """A counter cannot be turned back, so its holder is given another."""
    return count(*map(int, re.findall(r"-?\d+", flat[0])))


def _thread_namespace(instance: Any) -> Any:
    return threading.local.__getattribute__(instance, "__dict__")


def _class_attributes(cls: type) -> dict[Any, Any]:
    return {} if _flags_of(cls) & IMMUTABLE_TYPE else dict(class_namespace(cls))


def put_into_class(cls: Any, name: str, value: Any) -> None:
    if value is ABSENT:
        type.__delattr__(cls, name)
    else:
        type.__setattr__(cls, name, value)


def _cells(function: Any) -> Iterator[tuple[str, Any]]:
    names = map(_CLOSURE.format, function.__code__.co_freevars)
    return zip(map(sys.intern, names), function.__closure__, strict=True)


def _function_attributes(function: Any) -> dict[Any, Any]:
    found = {
        "__code__": function.__code__,
        "__defaults__": function.__defaults__,
        "__kwdefaults__": function.__kwdefaults__,
        **function.__dict__,
    }
    if function.__closure__:
        for name, cell in _cells(function):
            with suppress(ValueError):
                found[name] = cell.cell_contents
    return found


def _put_into_function(function: Any, name: str, value: Any) -> None:
    cells = dict(_cells(function)) if function.__closure__ else {}
    if name in cells:
        if value is ABSENT:
            del cells[name].cell_contents
        else:
            cells[name].cell_contents = value
    elif name in _FUNCTION_FIELDS:
        setattr(function, name, value)
    else:
        put_entry(function.__dict__, name, value)


def _set_variable(variable: ContextVar[Any], name: str, value: Any) -> None:
    if value is not ABSENT:
        variable.set(value)
        return
    # Only its first token could unset it, so the thread goes on in a context without it.
    others = copy_context().items()
    context = Context()
    ctypes.pythonapi.PyContext_Enter(ctypes.py_object(context))
    for other, its_value in others:
        if other is not variable:
            other.set(its_value)


def _pairs(flat: list[Any]) -> Iterator[tuple[Any, Any]]:
    return zip(flat[: len(flat) // 2], flat[len(flat) // 2 :], strict=True)


def _mapping(base: Any) -> Contents:
    def refill(table: Any, flat: list[Any]) -> None:
        base.clear(table)
        for key, value in _pairs(flat):
            base.__setitem__(table, key, value)

    def read(table: Any) -> list[Any]:
        return [*dict.keys(table), *dict.values(table)]

    return Contents(read, refill, lambda flat: dict(_pairs(flat)), is_mapping=True)


def _collection(base: Any, add: str) -> Contents:
    def refill(collection: Any, flat: list[Any]) -> None:
        base.clear(collection)
        getattr(base, add)(collection, flat)

    return Contents(lambda collection: list(base.__iter__(collection)), refill, base)


def _stream(base: Any) -> Contents:
    def refill(stream: Any, flat: list[Any]) -> None:
        base.__init__(stream, flat[0])
        base.seek(stream, flat[1])

    return Contents(lambda stream: [base.getvalue(stream), base.tell(stream)], refill)


def _refill_lock(lock: Any, flat: list[Any]) -> None:
    if flat[0]:
        lock.acquire(False)
    else:
        lock.release()


def _buffer(value: Any) -> list[Any]:
    view = memoryview(value)
    return [view.tobytes()] if view.nbytes <= _LARGEST and "O" not in view.format else []


def _refill_array(array: Any, flat: list[Any]) -> None:
    numpy = sys.modules["numpy"]
    plain = numpy.asarray(array)
    plain[...] = numpy.frombuffer(flat[0], plain.dtype).reshape(plain.shape)


@contextmanager
def _storage(tensor: Any) -> Iterator[tuple[int, int]]:
    """Give the address and size of a tensor's data, or zeros if it is not read, as on a device."""
    native = sys.modules["torch._C"]
    with native.DisableTorchFunction(), native._DisableTorchDispatch():
        storage = native.TensorBase.untyped_storage(tensor)
        kind = type(tensor)
        is_plain = kind.__module__.startswith("torch.nn") or kind.__name__ == "Tensor"
        is_in_reach = storage.device.type == "cpu" and storage.nbytes() <= _LARGEST
        is_read = is_plain and is_in_reach
        yield (storage.data_ptr(), storage.nbytes()) if is_read else (0, 0)


def _tensor(tensor: Any) -> list[Any]:
    base = sys.modules["torch._C"].TensorBase
    with _storage(tensor) as (address, size):
        data = ctypes.string_at(address, size) if address else b""
        is_leaf = base.is_leaf.__get__(tensor)
        gradient = base.grad.__get__(tensor) if is_leaf else None
        return [data, base.requires_grad.__get__(tensor), gradient]


def _refill_tensor(tensor: Any, flat: list[Any]) -> None:
    with _storage(tensor) as (address, size):
        if address and size == len(flat[0]):
            ctypes.memmove(address, flat[0], size)
        tensor.requires_grad, tensor.grad = flat[1:]


def _bits(generator: Any) -> list[Any]:
    """Read a NumPy bit generator as a digest of its state, by which it is compared."""
    digest = _Bits(sha256(repr(_as_lists(generator.state)).encode()).hexdigest())
    digest.state = generator.state
    return [digest]


def _as_lists(value: Any) -> Any:
    if type(value) is dict:
        return list(map(_as_lists, value.values()))
    return value.tolist() if hasattr(value, "tolist") else value


def _database(connection: Any) -> list[Any]:
    return [sys.modules["_sqlite3"].Connection.total_changes.__get__(connection)]


def _with_contents() -> Iterator[tuple[Any, Contents]]:
    yield from ((base, _mapping(base)) for base in (OrderedDict, dict))
    yield list, _collection(list, "extend")
    yield deque, _collection(deque, "extend")
    yield set, _collection(set, "update")
    yield bytearray, Contents(_buffer, lambda b, flat: bytearray.__init__(b, flat[0]))
    yield from ((base, _stream(base)) for base in (io.StringIO, io.BytesIO))
    yield type(threading.Lock()), Contents(lambda lock: [lock.locked()], _refill_lock)
    yield count, Contents(lambda counter: [count.__repr__(counter)], None)
    yield LRU_CACHE, Contents(lambda f: [f.cache_info().currsize], lambda f, _: f.cache_clear())
    random: Any = Random
    yield (
        random,
        Contents(lambda r: list(random.getstate(r)), lambda r, s: random.setstate(r, (*s,)), len),
    )
    if numpy := sys.modules.get("numpy"):
        yield getattr(numpy, "ndarray", ()), Contents(_buffer, _refill_array)
    if bits := sys.modules.get("numpy.random.bit_generator"):
        yield bits.BitGenerator, Contents(_bits, lambda g, flat: setattr(g, "state", flat[0].state))
    if native := sys.modules.get("torch._C"):
        yield getattr(native, "TensorBase", ()), Contents(_tensor, _refill_tensor, lambda f: f[0])
    if sqlite := sys.modules.get("_sqlite3"):
        yield sqlite.Connection, Contents(_database, None)
