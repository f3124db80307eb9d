"""Finds the line that made a leak, and suggests a fix to paste there, in the style of that test."""

import json
import os
import sys
import unittest
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pytest

from testrunner.metadata import Harm
from testrunner.model.results import Author, Leak
from testrunner.registration import Undo
from testrunner.state.changes import Hints
from testrunner.state.owners import Owners, Side
from testrunner.state.source_lines import Line, LineFinder, as_function
from testrunner.worker import pytest_internals as internals

# These map each set-up method to its tear-down.
_OF_A_TEST = {"setUp": "tearDown", "setup_method": "teardown_method"}
_OF_A_CLASS = {"setUpClass": "tearDownClass", "setup_class": "teardown_class"}
_OF_A_MODULE = ("setUpModule", "setup_module", "tearDownModule", "teardown_module")


class Adviser:
    def __init__(self, owners: Owners, root: str) -> None:
        self._owners = owners
        self._root = root
        self._places = LineFinder(owners)

    def explained(self, leak: Leak, hints: Hints, node: Any, wide_fixtures: list[Any]) -> Leak:
        """`node` is the test, the class or the module that has ended."""
        cls = getattr(node, "cls", None)
        is_test = isinstance(node, pytest.Item)
        test = as_function(getattr(node, "function", None)) if is_test else None
        fixtures = list(_fixtures_of(node)) if is_test else wide_fixtures
        starts = [test] if test else []
        starts += [*_methods_around(node, cls), *fixtures]
        line = self._places.find(starts, cls, hints)
        is_in_test = line and line.start is test and line.side is Side.TESTS
        if not is_in_test and (blamed := self._missing_super(leak, hints, cls, is_test)):
            return blamed
        author = _author(leak, line, test, hints)
        if author in (Author.PROJECT, Author.OWNER) and not hints.undo:
            advice = f"the project's own code does this; if that is meant, set {_allowing(leak)}"
        elif author is Author.OWNER:
            pattern = replace(leak, state=f"{leak.state.partition(hints.owner)[0]}{hints.owner}*")
            advice = f"{hints.owner} sets this up for itself, so set {_allowing(pattern)}"
        elif hints.undo:
            is_in_fixture = line is not None and any(line.start is each for each in fixtures)
            where = (
                "before that line" if line and line.side is Side.TESTS else "at the test's start"
            )
            advice = f"{where}, add: {undo_line(hints.undo, node, is_in_fixture)}"
        else:
            advice = f"{leak.advice}; if it is meant, set {_allowing(leak)}"
        place = self._place(line.file, line.number) if line else ""
        return replace(leak, place=place, author=author, advice=advice)

    def _missing_super(self, leak: Leak, hints: Hints, cls: Any, is_test: bool) -> Leak | None:
        """Blame a tear-down that omits `super()`, if a base class's set-up has made the change."""
        for set_up, tear_down in (_OF_A_TEST if is_test else _OF_A_CLASS).items():
            cutting = None
            for base in getattr(cls, "__mro__", ()):
                own, undoing = (as_function(vars(base).get(n)) for n in (set_up, tear_down))
                if cutting and own and undoing and self._places.line_in(own.__code__, hints):
                    advice = (
                        f"{cutting.__qualname__} keeps that of {base.__name__} from running; "
                        f"end it with: super().{tear_down}()"
                    )
                    place = self._place(
                        cutting.__code__.co_filename, cutting.__code__.co_firstlineno
                    )
                    return replace(leak, place=place, author=Author.FIXTURE, advice=advice)
                if not cutting and undoing and tear_down not in undoing.__code__.co_names:
                    cutting = undoing
        return None

    def _place(self, file: str, line: int) -> str:
        return f"{os.path.relpath(file, self._root)}:{line}"


def undo_line(undo: Undo, node: Any, is_in_fixture: bool = False) -> str:
    cls = getattr(node, "cls", None)
    is_test = isinstance(node, pytest.Item)
    if cls and issubclass(cls, unittest.TestCase) and not is_in_fixture:
        return f"{'self.addCleanup' if is_test else 'cls.addClassCleanup'}({undo.call})"
    if is_test and undo.by_monkeypatch:
        return undo.by_monkeypatch
    function = f"functools.partial({undo.call})" if "," in undo.call else undo.call
    return f"request.addfinalizer({function})"


def _author(leak: Leak, line: Line | None, test: Any, hints: Hints) -> Author:
    if _is_set_up_by_its_owner(leak, line, hints.owner):
        return Author.OWNER
    if line is None:
        return Author.UNKNOWN
    if line.side is Side.TESTS:
        return Author.TEST if line.start is test else Author.FIXTURE
    return Author.PROJECT


def _is_set_up_by_its_owner(leak: Leak, line: Line | None, owner: str) -> bool:
    """Whether a package has changed its own state, such as its logger. That is nobody's leak."""
    if not owner or (line and line.side is Side.TESTS):
        return False
    if owner in sys.modules:
        return True
    # The logger is named after no package, but no line of the project's touches it.
    return line is None and leak.harm is Harm.OUTPUT


def _allowing(leak: Leak) -> str:
    return f"allowed_leaks: {json.dumps([leak.state], ensure_ascii=False)}"


def _fixtures_of(item: Any) -> Iterator[Any]:
    definitions = internals.fixture_definitions(item) if isinstance(item, pytest.Function) else {}
    return (each[-1].func for each in definitions.values() if each and each[-1].scope == "function")


def _methods_around(node: Any, cls: Any) -> Iterator[Any]:
    if isinstance(node, pytest.Module):
        names = vars(internals.imported_module(node))
        yield from (names[name] for name in _OF_A_MODULE if name in names)
        return
    pairs = (_OF_A_TEST if isinstance(node, pytest.Item) else _OF_A_CLASS).items()
    members = (vars(base) for base in getattr(cls, "__mro__", ()))
    yield from (own[name] for own in members for pair in pairs for name in pair if name in own)
