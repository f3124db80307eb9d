"""Tells the files that need no measurement, since nothing that they load can reach a device."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path

from testrunner.audit.codebase import Codebase, imports_of

# None of these lets code look at its machine, or load a module that could.
_HARMLESS_MODULES = {
    "__future__", "abc", "collections", "contextlib", "copy", "dataclasses", "datetime", "decimal",
    "enum", "fractions", "functools", "itertools", "json", "math", "operator", "pytest", "random",
    "re", "string", "textwrap", "typing", "unittest", "warnings",
}  # fmt: skip
_HARNESS = re.compile(
    r"torch\.testing\._internal\.common_utils\.(TestCase|run_tests|HardwareClassification)"
)
# An installed plugin may give a mark or a fixture any meaning.
_DOUBTFUL_WORDS = re.compile(
    r"(?i:skip|xfail)\w*|\bmark\.(?!parametrize)\w+|\b(?:open|eval|exec|__import__|request)\b"
    r"|\bpytest_\w+|\bcollect_ignore\w*"
)
_HARMLESS_ARGUMENTS = {"self", "cls", "caplog", "capsys", "monkeypatch", "tmp_path"}


def why_not_self_contained(code: Codebase, file: str) -> str:
    """Returns "" if the file, its conftests and all that they import are plain computation."""
    above = (p / name for p in Path(file).parents for name in ("conftest.py", "__init__.py"))
    paths = [file, *(str(path) for path in above if path.is_file())]
    for path in paths:  # The list grows with each file of the project that is imported.
        name = os.path.relpath(path)
        tree = code.tree(path)
        if path in code.unreadable:
            return f"{name} cannot be read"
        for module in _imported_by(tree):
            files = code.files(module, path)
            is_harmless = module.partition(".")[0] in _HARMLESS_MODULES
            if not (files or is_harmless or _HARNESS.fullmatch(module)):
                return f"{name} imports {module}"
            paths += (each for each in files if each not in paths)
        if word := _DOUBTFUL_WORDS.search(ast.unparse(tree)):
            return f"{name} has {word[0]}"
        if argument := next(_unknown_fixtures(tree), None):
            return f"{name} uses the fixture {argument}"
    return ""


def _imported_by(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from imports_of(node).values()


def _unknown_fixtures(tree: ast.Module) -> Iterator[str]:
    functions = [n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)]
    known = _HARMLESS_ARGUMENTS.union(function.name for function in functions)
    for function in functions:
        decorators = " ".join(map(ast.unparse, function.decorator_list))
        if function.name.startswith("test") or "fixture" in decorators:
            parameters = re.findall(r"\w+", decorators)
            names = (each.arg for each in (*function.args.args, *function.args.kwonlyargs))
            yield from (name for name in names if name not in known and name not in parameters)
