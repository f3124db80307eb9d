"""Follows every name that a class uses, to show that it does the same with a card as without.

Only the absence of any doubt counts as evidence. A word can keep a label off a class, and never
puts one on.
"""

import ast
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from functools import cache

from testrunner.audit.codebase import Codebase, is_in_library
from testrunner.audit.scope import Piece, Scope


class Concern(Enum):
    """The gravest first. The value is how the audit says it."""

    SETS_DEVICE = "it may be given a device"
    DEVICE = "it may use a device"
    UNSEEN = "it depends on what the source does not show"
    SKIPS = "it may be skipped"
    HALTS = "it may skip itself"

    @property
    def is_settled_by_a_pass(self) -> bool:
        """On the CPU. That says nothing of what else a test would do on a card."""
        return self in (Concern.SKIPS, Concern.HALTS)


Doubts = dict[Concern, str]  # For each, the first word that has raised it, and its place.

_DEVICE = (
    r"(?i:cud(?:a|nn)|cublas|cusolver|cupy|gpu|nccl|rocm|triton|nvidia|nvcc|nvml|vulkan|opencl|"
    r"accelerat|device|privateuse|autocast|gradscaler|dataparallel|data_parallel|pin_?memory|"
    r"is_available|map_location|tensor_type|/dev/(?!null)|/proc/|/sys/)"
)
_STAYS = re.compile(r"^'(?:cpu|meta)'$|^torch\.\w+$|dtype$")  # As the argument of `.to()`.
_SHORT_NAMES = ("xpu", "mps", "xla", "hpu", "npu", "tpu", "hip", "mtia", "metal")
_BY_WORD = {
    Concern.SETS_DEVICE: {"set_default_device", "set_default_tensor_type"},
    Concern.UNSEEN: {"getoption", "getini", "getfixturevalue", "importorskip", "__subclasses__"},
    Concern.SKIPS: {"__test__", "__unittest_skip__", "skipTest", "add_marker"},
    Concern.HALTS: {"SkipTest", "importorskip"},
}
_DYNAMIC = {"eval", "exec", "__import__", "globals"}
_BY_LIBRARY_NAME = {
    Concern.UNSEEN: re.compile(
        r"(?:os\.(?:environb?|getenv|system|popen|exec\w+|spawn\w+)|sys\.(?:argv|modules)|"
        r"shutil\.which|subprocess|ctypes|importlib|pkgutil|runpy|multiprocessing|"
        r"torch\.(?:Stream|Event|version))(?:\.|$)|(?:os|sys|torch)$|"
        r"torch\.(?:amp|backends|distributed|hub|multiprocessing|onnx|profiler|utils|_inductor)$"
    ),
    Concern.SKIPS: re.compile(
        r"unittest\.(?:case\.)?skip|pytest\.mark\.(?!parametrize|filterwarnings|usefixtures)"
    ),
    Concern.HALTS: re.compile(r"(?:pytest\.(?:skip|xfail|exit)|sys\.exit|os\._exit)\b"),
}
# The parts of torch that stay on the device of the tensors that they are given.
_TORCH_ON_ITS_INPUTS = re.compile(
    r"torch\.(?:\w+$|[A-Z]|nn\.(?!parallel)|autograd\.(?!profiler)|testing\.|"
    r"utils\.(?:_pytree|_python_dispatch|_sympy|checkpoint|data|hooks|weak)\b|"
    r"backends\.(?:mkl|mkldnn|quantized|xnnpack)\b|onnx\.OperatorExportTypes|"
    r"(?:ao|distributions|export|fft|func|futures|fx|jit|library|linalg|masked|nested|ops|optim|"
    r"overrides|package|quantization|sparse|special|"
    r"_C|_dynamo|_export|_jit_internal|_numpy|_subclasses)\.)"
)
_PYTESTS_FIXTURES = {
    *("request", "monkeypatch", "recwarn", "subtests", "record_property"),
    *("tmp_path", "tmp_path_factory", "tmpdir", "tmpdir_factory"),
    *("caplog", "capsys", "capsysbinary", "capfd", "capfdbinary"),
}

_Node = Piece | Scope  # A scope stands for the import of its file.


class Reach:
    def __init__(self, code: Codebase, devices: Collection[str]) -> None:
        """`devices` are the names of those that the project has jobs on."""
        self._code = code
        short = "|".join(map(re.escape, {*_SHORT_NAMES, *devices} - {"cpu"}))
        self.device_word = re.compile(
            rf"{_DEVICE}|(?<![A-Za-z])(?i:{short})(?![a-z])|(?<=[a-z])(?=[A-Z])(?i:{short})(?![a-z])"
        )
        self._step = cache(self._look_at)
        self._around = cache(self._around_tests_of)

    def doubts(self, own: Piece, collectors: Iterable[str]) -> Doubts:
        """`collectors` are the files in which pytest may find the class."""
        found: Doubts = {}
        for path in collectors:
            found = {**self._around(path), **self._search([own], self._providers(path)), **found}
        return found

    def _providers(self, path: str) -> list[Scope]:
        return [self._code.scope(file) for file in (path, *self._code.conftests(path))]

    def _around_tests_of(self, path: str) -> Doubts:
        providers = self._providers(path)
        found = self._search([*providers, *providers[0].main], providers)
        for piece in (piece for piece in providers[0].main if piece.is_conditional):
            found.setdefault(Concern.SKIPS, _at("a condition", piece))
        return found

    def _search(
        self, starts: Sequence[_Node], providers: Sequence[Scope], is_whole: bool = False
    ) -> Doubts:
        """Unless `is_whole`, it ends at the first doubt that no run could settle."""
        found: Doubts = {}
        nodes, seen = list(starts), set(starts)
        for node in nodes:
            doubts, following = self._step(node)
            found = {**doubts, **found}
            if isinstance(node, Piece) and providers:
                following = [*following, *self._fixtures(node, providers, found)]
            if not is_whole and not all(concern.is_settled_by_a_pass for concern in found):
                break
            new = [each for each in dict.fromkeys(following) if each not in seen]
            nodes += (each for each in new if not (is_whole and isinstance(each, Scope)))
            seen.update(new)
        return found

    def _fixtures(self, user: Piece, providers: Sequence[Scope], found: Doubts) -> Iterator[Piece]:
        for name, is_sure in user.fixtures.items():
            meant = [m for scope in providers for m in self._code.in_scope(name, scope)]
            yield from (pieces := [meaning for meaning in meant if isinstance(meaning, Piece)])
            if is_sure and not pieces and name not in _PYTESTS_FIXTURES:
                found.setdefault(Concern.UNSEEN, _at(f"the fixture {name}", user))

    def _look_at(self, node: _Node) -> tuple[Doubts, list[_Node]]:
        """The doubts that it raises by itself, and all that it leads to."""
        if isinstance(node, Scope):
            return self._look_at_import(node)
        raised = list(self._in_words(node))
        following: list[_Node] = []
        for name in sorted(node.names):
            for meaning in self._code.meanings(name, node):
                if isinstance(meaning, Piece):
                    following.append(meaning)
                else:
                    raised += ((concern, meaning) for concern in self._of_outside(meaning))
        for name in sorted(node.loads):
            following += self._loaded(name, node.path)
            raised += [(Concern.UNSEEN, name)] * self._is_missing(name, node.path)
        return {concern: _at(word, node) for concern, word in reversed(raised)}, following

    def _look_at_import(self, scope: Scope) -> tuple[Doubts, list[_Node]]:
        found: Doubts = {}
        following: list[_Node] = list(scope.effects)
        file = os.path.relpath(scope.path)
        if scope.path in self._code.unreadable:
            found[Concern.UNSEEN] = f"{file} cannot be read"
        for name, is_needed in scope.loads.items():
            following += self._loaded(name, scope.path)
            if is_needed and self._is_missing(name, scope.path):
                found.setdefault(Concern.SKIPS, f"{file} imports {name}, which is not found here")
        # The class uses none of these, so they count only as far as they can stop it or move it.
        of_hooks = (Concern.DEVICE, Concern.SKIPS, Concern.HALTS)
        for pieces, stopping in ((scope.values, (Concern.HALTS,)), (scope.hooks, of_hooks)):
            for concern, cause in self._search(pieces, (), is_whole=True).items():
                if concern is Concern.SETS_DEVICE or concern in stopping:
                    found.setdefault(Concern.SKIPS if concern in stopping else concern, cause)
        return found, following

    def _in_words(self, piece: Piece) -> Iterator[tuple[Concern, str]]:
        for concern, words in _BY_WORD.items():
            yield from ((concern, word) for word in sorted(words & piece.words))
        for text in (*sorted(piece.words), *sorted(piece.strings)):
            if match := self.device_word.search(text):
                yield Concern.DEVICE, text if text.isidentifier() else repr(match[0])
                break
        moves = (target for target in sorted(piece.targets) if not _STAYS.search(target))
        yield from ((Concern.DEVICE, f".to({target})") for target in moves)
        yield from ((Concern.UNSEEN, name) for name in sorted(_DYNAMIC & piece.names))
        yield from ((Concern.HALTS, name) for name in {"exit", "quit", "SystemExit"} & piece.names)
        if piece.is_conditional and isinstance(piece.node, ast.ClassDef | ast.Raise):
            yield Concern.SKIPS, "a condition"

    def _of_outside(self, name: str) -> Iterator[Concern]:
        if self.device_word.search(name):
            yield Concern.DEVICE
        yield from (concern for concern, names in _BY_LIBRARY_NAME.items() if names.match(name))
        yield from (c for c, words in _BY_WORD.items() if name.rpartition(".")[2] in words)
        is_free_torch = name.startswith("torch.") and not _TORCH_ON_ITS_INPUTS.match(name)
        if is_free_torch or not is_in_library(name):
            yield Concern.UNSEEN

    def _loaded(self, name: str, beside: str) -> Iterator[Scope]:
        return map(self._code.scope, filter(self._code.is_own, self._code.files(name, beside)))

    def _is_missing(self, name: str, beside: str) -> bool:
        return not is_in_library(name) and not self._code.files(name, beside)


def _at(word: str, piece: Piece) -> str:
    path = piece.path.rpartition(f"site-packages{os.sep}")
    return f"{word} in {path[2] if path[1] else os.path.relpath(piece.path)}:{piece.node.lineno}"
