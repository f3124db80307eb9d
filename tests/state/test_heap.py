"""Any reachable change gets its access path, and can be put back."""

import types

import pytest

from testrunner.state.objects.heap import Heap
from testrunner.state.values import show_pair

pytestmark = pytest.mark.quick

SOURCE = """
import collections, contextvars, functools, io, itertools, random, threading
import numpy, torch
class Settings:
    level = 1
    def __init__(self): self.paths = {"home": ["a"]}
class Slotted:
    __slots__ = ("size",)
class Table(dict): pass
settings, slotted, table = Settings(), Slotted(), Table(a=1)
def counter():
    seen = 0
    def bump(by=1):
        nonlocal seen
        seen += by
        return seen
    return bump
bump = counter()
def gather(found=[]): return found
@functools.cache
def loaded(): return object()
tenant = contextvars.ContextVar("tenant")
tenant.set(0)
local, lock, numbers = threading.local(), threading.Lock(), itertools.count(5)
ordered = collections.OrderedDict(a=1, b=2)
secrets = {"s3" + "cret": {1}}
bound = functools.partial(len, [1])
stream, dice, bits = io.StringIO("ab"), random.Random(1), numpy.random.default_rng(1)
array, model = numpy.zeros(3), torch.nn.Linear(1, 1)
"""
CHANGES = {
    "Settings.level = 2": ("m.Settings.level", "Settings.level"),
    "settings.extra = 2": ("m.settings.extra", "hasattr(settings, 'extra')"),
    "settings.paths['home'].pop()": ("m.settings.paths['home']", "str(settings.paths)"),
    "slotted.size = 2": ("m.slotted.size", "hasattr(slotted, 'size')"),
    "table['b'] = table.pop('a')": ("m.table", "str(table)"),
    "bump()": ("m.bump.<closure seen>", "bump(0)"),
    "gather().append(1)": ("m.gather.__defaults__[0]", "len(gather())"),
    "loaded()": ("m.loaded", "loaded.cache_info().currsize"),
    "tenant.set(1)": ("m.tenant.get()", "tenant.get()"),
    "local.user = 1": ("m.local.user", "hasattr(local, 'user')"),
    "lock.acquire()": ("m.lock", "lock.locked()"),
    "next(numbers)": ("m.numbers", "repr(numbers)"),
    "ordered.pop('a')": ("m.ordered", "list(ordered.items())"),
    "secrets['s3cret'].add(2)": ("m.secrets[#0]", "str(secrets)"),
    "stream.read()": ("m.stream", "stream.tell()"),
    "dice.random()": ("m.dice", "dice.getstate()"),
    "array[1] = 1": ("m.array", "array.tolist()"),
    "model.bias.data += 1": ("m.model._parameters['bias']", "model.bias.tolist()"),
    "model.bias.requires_grad = False": ("m.model._parameters['bias']", "model.bias.requires_grad"),
    "model.eval()": ("m.model.training", "model.training"),
    "bound.args[0].clear()": ("m.bound.<#", "bound()"),
    "bits.random()": ("m.bits.<#", "str(bits.bit_generator.state)"),
}


def watched(source, path=None):
    module = types.ModuleType("m")
    exec(source, vars(module))
    heap = Heap(lambda root, key: key != "s3cret")
    heap.walk({"m": module}) if path is None else heap.follow({"m": module}, path)
    return vars(module), heap


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_found_by_a_walk_and_again_by_its_path(change):
    start, observation = CHANGES[change]
    path = None
    for _ in range(2):
        names, heap = watched(SOURCE, path)
        before = eval(observation, names)
        exec(change, names)
        (found,) = (x for x in heap.differences() if x.name.startswith(start))
        assert eval(observation, names) != before
        found.restore()
        assert eval(observation, names) == before
        path = found.name
    assert path == start or start.endswith("<#")


def test_no_value_is_shown_by_a_class_of_the_runners():
    names, heap = watched(SOURCE)
    names["bits"].random()
    (found,) = heap.differences()
    assert show_pair(found.before, found.after) == ("<str of 64>", "another <str of 64>")


def test_nothing_differs_until_something_changes():
    assert not list(watched(SOURCE)[1].differences())


def test_no_code_of_the_user_s_is_called():
    names, heap = watched("""
calls = []
def trap(*args): calls.append(args); raise RuntimeError
traps = dict.fromkeys(["__eq__", "__iter__", "__len__", "__repr__", "__getattr__", "keys"], trap)
class Meta(type):
    __hash__ = __eq__ = __getattribute__ = trap
def make(base, *args): return Meta("Sly", (base,), {**traps, "__getattribute__": trap})(*args)
things = [make(object), make(dict, {1: 2}), make(list, [[]]), make(set), make(tuple, [[]])]
class Proxy:
    __dict__ = __class__ = property(trap)
things.append(Proxy())
""")
    list.append(names["things"][2], 1)
    assert [found.name for found in heap.differences()] == ["m.things[2]"]
    assert not len(names["calls"])
