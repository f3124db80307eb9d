"""Reads Python files without running them. A file's worker reports if it cannot be read."""

import ast
import os
import sys
import tokenize
import warnings
from pathlib import Path

Function = ast.FunctionDef | ast.AsyncFunctionDef
if sys.version_info >= (3, 11):
    TryStar = ast.TryStar
else:
    TryStar = ast.Try  # There is no `except*`.


def read_source(path: str) -> str:
    """Return the text for a search, or none if there is no such file.

    Python imports a file that has a stray byte in a comment, so such a byte is no error here.
    """
    if not os.path.isfile(path):
        return ""  # A named pipe would never answer.
    try:
        return Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def read_python(path: str) -> str:
    """Read a file in the encoding that it declares.

    Unlike `read_source` this raises, for callers that have no worker to report the error.
    """
    if not os.path.isfile(path):
        raise OSError("it is not a regular file")  # A named pipe would never answer.
    with tokenize.open(path) as file:
        return file.read()


def parse_quietly(source: str | bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)


def parse_source(source: str) -> ast.Module:
    try:
        return parse_quietly(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.parse("")


def assignments(statement: ast.stmt) -> list[tuple[str, ast.expr | None]]:
    """The plain names that the statement assigns to, each with the value."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return []
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return [(target.id, statement.value) for target in targets if isinstance(target, ast.Name)]
