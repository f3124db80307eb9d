"""Lints files, each with what the conftest files above it provide."""

import ast
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from testrunner.lint.check import UNREADABLE, Finding, Fixture, Module
from testrunner.lint.writes import Recogniser, declared_states
from testrunner.registration import State, registered
from testrunner.state.named import registry
from testrunner.support.records import frozen
from testrunner.support.source.source_text import parse_quietly, read_python

SIZE_LIMIT = 16 * 1024 * 1024

_NOQA = re.compile(r"#\s*noqa\b(?:\s*:\s*(\w+(?:[\s,]+[a-z]+\d+)*))?", re.IGNORECASE)


class _Unreadable(Exception):
    def __init__(self, cause: str, line: int | None = None, column: int | None = None) -> None:
        self.finding = Finding(line or 1, column or 1, UNREADABLE, f"cannot be checked: {cause}")


@frozen
class _Provided:
    """The states and fixtures that the registry and the conftest files provide to a file."""

    states: tuple[State, ...]
    recogniser: Recogniser
    fixtures: tuple[Fixture, ...] = ()


class Linter:
    def __init__(self, complain: Callable[[str], None]) -> None:
        registry.load_entry_points(lambda subject, error: complain(f"{subject} raised {error}"))
        states = (*registry.BUILT_IN, *registered.values())
        self._built_in = _Provided(states, Recogniser(states))
        self._provided: dict[Path, _Provided] = {}

    def findings(self, path: Path, is_named: bool) -> list[Finding]:
        """Unless a file `is_named` by the user, it is checked only if it is a part of the tests."""
        is_conftest = path.name == "conftest.py"
        is_tests = is_named or is_conftest or bool(re.match(r"test_|.*_test\.py$", path.name))
        try:
            source, tree = _parse(path)
            provided = self._above(path.parent)
            if "register_state" in source:
                provided = _extended(provided, tree)
            module = Module(tree, provided.recogniser)
            if not is_tests and not module.has_tests:
                return []
            # A conftest is the place for what a whole suite shares.
            found = module.findings(provided.fixtures, checks_import=not is_conftest)
        except _Unreadable as error:
            return [error.finding] if is_tests else []
        except RecursionError:
            return [_Unreadable("it is nested too deeply").finding] if is_tests else []
        lines = source.split("\n")
        return [_by_characters(f, lines) for f in found if not _is_silenced(f, lines)]

    def _above(self, directory: Path) -> _Provided:
        if directory not in self._provided:
            provided = (
                self._built_in if directory == directory.parent else self._above(directory.parent)
            )
            with suppress(_Unreadable):
                provided = _extended(provided, _parse(directory / "conftest.py")[1])
            self._provided[directory] = provided
        return self._provided[directory]


def _extended(outer: _Provided, tree: ast.Module) -> _Provided:
    states = (*outer.states, *declared_states(tree))
    recogniser = Recogniser(states)
    return _Provided(states, recogniser, (*outer.fixtures, *Module(tree, recogniser).fixtures()))


def _parse(path: Path) -> tuple[str, ast.Module]:
    try:
        if path.stat().st_size > SIZE_LIMIT:
            raise _Unreadable("it is larger than the limit of 16 MiB")
        source = read_python(str(path))
        return source, parse_quietly(source)
    except OSError as error:
        raise _Unreadable(str(error.strerror or error)) from None
    except SyntaxError as error:
        raise _Unreadable(error.msg, error.lineno, error.offset) from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise _Unreadable("it is not UTF-8 text; save it as UTF-8", line) from None
    except (ValueError, MemoryError) as error:
        raise _Unreadable(str(error) or "it is nested too deeply") from None


def _is_silenced(finding: Finding, lines: list[str]) -> bool:
    for line in lines[finding.line - 1 : max(finding.line, finding.last_line)]:
        for match in _NOQA.finditer(line):
            if not match[1] or finding.code in re.findall(r"\w+", match[1].upper()):
                return True
    return False


def _by_characters(finding: Finding, lines: list[str]) -> Finding:
    """Converts the column to characters, since Python counts it in bytes."""
    before = lines[finding.line - 1].encode()[: finding.column - 1].decode(errors="ignore")
    return replace(finding, column=len(before) + 1)
