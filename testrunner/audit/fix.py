"""Writes labels into classes, and leaves every other byte of the file as it is."""

import ast
import io
import os
import tokenize
from collections.abc import Mapping
from pathlib import Path

from testrunner.audit.spelling import Label
from testrunner.errors import UsageError, blaming
from testrunner.support.disk.files import replacement
from testrunner.support.source.source_text import TryStar, parse_quietly


def write_labels(path: Path, labels: Mapping[str, Label]) -> None:
    """`labels` maps the name of a class to its label."""
    with blaming(f"cannot change {path}", OSError, SyntaxError, ValueError, tokenize.TokenError):
        _replace(path.resolve(), labelled(path.read_bytes(), labels))


def labelled(content: bytes, labels: Mapping[str, Label]) -> bytes:
    encoding, _ = tokenize.detect_encoding(iter(content.splitlines(keepends=True)).__next__)
    text = content.decode(encoding)
    if text.encode(encoding) != content:
        raise ValueError(f"it would not be the same when written again as {encoding}")
    edit = _Edit(text)
    tree = parse_quietly(content)
    classes = sorted(_classes(tree, labels), key=lambda node: node.lineno)
    if sorted(node.name for node in classes) != sorted(labels):
        raise ValueError("its classes have changed since it was read")
    for node in classes:
        edit.add_attribute(node, labels[node.name].statement)
    for statement in dict.fromkeys(label.needs for label in labels.values() if label.needs):
        edit.add_import(tree, statement, classes[0].lineno)
    changed = edit.result().encode(encoding)
    if ast.dump(parse_quietly(changed)) != ast.dump(tree):
        raise ValueError("the labels would change more than their classes")
    return changed


def _classes(node: ast.AST, labels: Mapping[str, Label]) -> list[ast.ClassDef]:
    """Finds the classes to label at the top level, also under `if` and `try`."""
    if isinstance(node, ast.ClassDef):
        return [node] if node.name in labels else []
    is_open = isinstance(node, ast.Module | ast.If | ast.Try | TryStar | ast.ExceptHandler)
    children = ast.iter_child_nodes(node) if is_open else ()
    return [found for child in children for found in _classes(child, labels)]


class _Edit:
    """Adds each statement both to the text and to the tree, so that the two can be compared."""

    def __init__(self, text: str) -> None:
        self._lines = io.StringIO(text, newline="").readlines()
        self._newline = next((ending for ending in map(_ending, self._lines) if ending), "\n")
        self._added: dict[int, list[str]] = {}  # New lines, by the line that they follow.
        tokens = list(tokenize.generate_tokens(io.StringIO(text, newline=None).readline))
        self._ends = [token.start[0] for token in tokens if token.type == tokenize.NEWLINE]
        self._indents = [token for token in tokens if token.type == tokenize.INDENT]
        aside = (tokenize.COMMENT, tokenize.NL)
        self._start = next(token.start[0] for token in tokens if token.type not in aside)

    def add_attribute(self, node: ast.ClassDef, statement: str) -> None:
        header_end = self._end_of(node.lineno)
        has_docstring = ast.get_docstring(node, clean=False) is not None
        addition = ast.parse(statement).body[0]
        if node.body[0].lineno <= header_end:
            self._append(node.body[-1], f"; {statement}")
            node.body.append(addition)
            return
        indent = next(token.string for token in self._indents if token.start[0] > header_end)
        lines = [indent.rpartition("\f")[2] + statement]
        after = self._end_of(node.body[0].lineno) if has_docstring else header_end
        if has_docstring:
            lines.insert(0, "")
        if after < len(self._lines) and self._lines[after].strip():
            lines.append("")
        self._insert(after, lines)
        node.body.insert(_count_up_to(node.body, after), addition)

    def add_import(self, tree: ast.Module, statement: str, before: int) -> None:
        """Adds it after the last import above line `before`, since those may prepare for it."""
        above = [node for node in tree.body if node.lineno < before]
        has_docstring = ast.get_docstring(tree, clean=False) is not None
        anchors = above[:1] if has_docstring else []
        anchors += (node for node in above if isinstance(node, ast.Import | ast.ImportFrom))
        after = self._end_of(anchors[-1].lineno) if anchors else self._start - 1
        self._insert(after, [statement])
        addition = ast.parse(statement).body[0]
        addition.lineno = after
        tree.body.insert(_count_up_to(tree.body, after), addition)

    def result(self) -> str:
        lines = list(self._lines)
        for after, added in sorted(self._added.items(), reverse=True):
            newline = _ending(lines[after - 1]) if after else self._newline
            if newline:
                lines[after:after] = (line + newline for line in added)
            else:
                lines[after:after] = (self._newline + line for line in added)
        return "".join(lines)

    def _end_of(self, line: int) -> int:
        """The last physical line of the logical line that begins at `line`."""
        return next(end for end in self._ends if end >= line)

    def _insert(self, after: int, lines: list[str]) -> None:
        self._added.setdefault(after, []).extend(lines)

    def _append(self, statement: ast.stmt, text: str) -> None:
        index = (statement.end_lineno or 0) - 1
        column = statement.end_col_offset
        line = self._lines[index].encode()  # Columns count bytes of UTF-8.
        self._lines[index] = line[:column].decode() + text + line[column:].decode()


def _ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _count_up_to(body: list[ast.stmt], line: int) -> int:
    return sum(statement.lineno <= line for statement in body)


def _replace(path: Path, content: bytes) -> None:
    if not os.access(path, os.W_OK):
        raise UsageError(f"cannot change {path}: it is read-only")
    with replacement(path) as partial:
        partial.write_bytes(content)
