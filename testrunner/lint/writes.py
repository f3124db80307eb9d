"""Recognises the calls and assignments that change global state."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto

from testrunner.lint.names import Names, last_name
from testrunner.registration import DEFAULT_ADVICE, PATCH_ADVICE, State
from testrunner.state.objects.bookkeeping import MUTATORS
from testrunner.support.records import frozen
from testrunner.support.wording import matches


def _read_nothing(_module: object) -> None:
    """The linter needs only a state's setters and advice, and never reads its value."""


_CACHE_NAME = re.compile(r"cache|memo(?!ry)|_seen|seen_|interned|warned", re.IGNORECASE)
_MODULES = State(
    "sys.modules",
    _read_nothing,
    advice="use `with mock.patch.dict(sys.modules, ...)`, or monkeypatch.setitem",
    setters=("sys.modules",),
)
_UNDOING = re.compile(r"destroy|remove|exit_|deregister|clear_|load_config")
_FIRST_DEVICE = re.compile(r"[(:]0\W*$")
_ADDING = re.compile(r"append|insert|extend|add|_?register|define|impl|init_")
_KEYED = ("os.environ", "sys.modules")
_FILLER = {
    "torch", "os", "sys", "set", "get", "is", "use", "default", "enable", "enabled", "disable",
    "backends", "c", "mode", "config", "self", "utils", "nn", "allow", "add", "cuda", "autograd",
}  # fmt: skip
_SYNONYMS = {
    "environ": ("env", "setenv", "delenv"), "chdir": ("cwd", "cd"), "path": ("syspath",),
    "warnings": ("warns", "warn"), "seterr": ("errstate",), "sdp": ("sdpa",),
    "logging": ("logs", "caplog"), "decimal": ("localcontext",), "set_device": ("device",),
}  # fmt: skip


class Kind(Enum):
    SETTING = auto()  # It is in the registry.
    STARTED = auto()  # A patch or a context manager is started by a call.
    ATTRIBUTE = auto()


@frozen
class Write:
    node: ast.expr
    kind: Kind
    state: str
    entry: str | None  # The key or option within the state, if that is known.
    shown: str
    advice: str
    words: frozenset[str]  # A context manager or decorator with one of these is taken to undo it.
    undoes: bool = False  # It can only be someone's clean-up.
    known: State | None = None
    value: ast.expr | None = None  # What is written; None for a removal.

    def concerns(self, other: "Write") -> bool:
        is_same_entry = None in (self.entry, other.entry) or self.entry == other.entry
        return (self.state == other.state and is_same_entry) or self._is_held_by(other)

    def _is_held_by(self, other: "Write") -> bool:
        """Tear-downs also empty the private table that a setter fills."""
        module = self.known.module if self.known else ""
        return module.count(".") > 1 and other.state.startswith(f"{module}._")

    def may_restore(self, first: "Write") -> bool:
        """Whether it removes, writes something that was saved, or turns a switch the other way."""
        if self.entry not in (None, first.entry):
            return False
        if self.undoes or (self.value is None and first.value is not None):
            return True
        if isinstance(self.node, ast.Call) and _ADDING.match(last_name(self.node)):
            return False
        texts = [ast.unparse(write.value or write.node) for write in (first, self)]
        is_text = _text(self.value) is not None and self.state in _KEYED
        return texts[0] != texts[1] and not is_text


def words_of(text: str) -> frozenset[str]:
    return frozenset(word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+", text))


def declared_states(tree: ast.Module) -> Iterator[State]:
    """Reads the calls of `register_state` whose name and setters are written out."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and last_name(node) == "register_state":
            given = {keyword.arg: keyword.value for keyword in node.keywords}
            name = _text(node.args[0] if node.args else given.get("name"))
            listed = given.get("setters")
            setters = filter(None, map(_text, getattr(listed, "elts", [listed])))
            advice = _text(given.get("advice")) or DEFAULT_ADVICE
            if name:
                yield State(name, _read_nothing, advice=advice, setters=tuple(setters))


class Recogniser:
    def __init__(self, states: Iterable[State]) -> None:
        setters = [(setter, state) for state in (*states, _MODULES) for setter in state.setters]
        self._exact = {setter: state for setter, state in setters if "*" not in setter}
        self._patterns = [(setter, state) for setter, state in setters if "*" in setter]
        self._matched: dict[tuple[str, bool], State | None] = {}

    def call(self, node: ast.Call, names: Names) -> Write | None:
        write = self._call(node, names)
        if write is None or write.node is not node or last_name(node) in ("pop", "unsetenv"):
            return write
        return replace(write, value=node)

    def assignment(self, target: ast.expr, value: ast.expr | None, names: Names) -> Write | None:
        write = self._assignment(target, value, names)
        return replace(write, value=value) if write else None

    def _call(self, node: ast.Call, names: Names) -> Write | None:
        function, arguments = node.func, node.args
        if isinstance(function, ast.Name) and function.id in ("setattr", "delattr"):
            if len(arguments) > 1 and (attribute := _text(arguments[1])):
                target = ast.copy_location(ast.Attribute(arguments[0], attribute), node)
                return self.assignment(target, arguments[2] if arguments[2:] else None, names)
            return None
        if not (dotted := names.dotted(function)):
            return None
        owner, _, method = dotted.rpartition(".")
        entry = _text(arguments[0]) if arguments else None
        if method in MUTATORS and (state := self._exact.get(owner)):
            return _setting(node, state, owner, entry if owner in _KEYED else None, method)
        if method == "load_config" and (state := self._state_of(dotted, is_call=False)):
            return _setting(node, state, owner, None, method)
        # With fewer arguments than `needed`, these functions only read the setting.
        needed = 0
        if method == "setlocale":
            needed = 2
        elif method.startswith("preferred_"):
            needed = 1
        is_query = len(arguments) + len(node.keywords) < needed
        # What is registered with a library object ends with that object.
        is_scoped = any(keyword.arg == "lib" for keyword in node.keywords)
        if not (is_query or is_scoped) and (state := self._state_of(dotted, is_call=True)):
            return _setting(node, state, dotted, entry if owner == "os" else None, method)
        return None

    def _assignment(self, target: ast.expr, value: ast.expr | None, names: Names) -> Write | None:
        if isinstance(target, ast.Subscript):
            owner = names.dotted(target.value) or ""
            state = self._exact.get(owner)
            return _setting(target, state, owner, _text(target.slice), "") if state else None
        if not isinstance(target, ast.Attribute) or not (dotted := names.dotted(target)):
            return None
        if state := self._state_of(dotted, is_call=False):
            is_option = state.setters == (f"{state.name}.*",)
            return _setting(target, state, dotted, target.attr if is_option else None, "")
        is_counter = (
            isinstance(value, ast.Constant) and value.value == 0 and value.value is not False
        )
        if is_counter or _CACHE_NAME.search(target.attr):
            return None
        words = frozenset([target.attr])
        return Write(target, Kind.ATTRIBUTE, dotted, None, dotted, PATCH_ADVICE, words)

    def _state_of(self, dotted: str, is_call: bool) -> State | None:
        if (dotted, is_call) not in self._matched:
            # `module.*` stands for its options, not for its functions.
            usable = (p for p in self._patterns if not (is_call and p[0].endswith(".*")))
            found = (state for pattern, state in usable if matches(dotted, pattern))
            self._matched[dotted, is_call] = self._exact.get(dotted) or next(found, None)
        return self._matched[dotted, is_call]


def started(node: ast.expr, what: str, shown: str) -> Write:
    advice = "use it in `with`, or hand it to enterContext or an ExitStack"
    return Write(node, Kind.STARTED, what, None, shown, advice, frozenset())


def _setting(node: ast.expr, state: State, dotted: str, entry: str | None, method: str) -> Write:
    shown = dotted
    words = words_of(dotted) - _FILLER
    words |= {word for known in (*words, method) for word in _SYNONYMS.get(known, ())}
    if entry and state.name in _KEYED:
        shown = f"{state.name}[{entry!r}]"
    elif entry and dotted.endswith(f".{entry}"):
        words = frozenset([entry])
    elif state.name != "os.environ":
        entry = None
    is_default = method == "set_device" and bool(_FIRST_DEVICE.search(ast.unparse(node)))
    undoes = is_default or bool(_UNDOING.search(method))
    return Write(node, Kind.SETTING, state.name, entry, shown, state.advice, words, undoes, state)


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
