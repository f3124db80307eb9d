"""Writes `ci_hardware` into classes. It only ever adds lines."""

import ast
from collections.abc import Mapping
from pathlib import Path

from testrunner.errors import UsageError
from testrunner.support.source_text import parse_quietly


def write_kinds(path: Path, kinds: Mapping[int, str]) -> int:
    """`kinds` are by the line of the class. Returns how many were written."""
    try:
        content = path.read_bytes()
        lines, written = content.splitlines(keepends=True), 0
        classes = [n for n in ast.walk(parse_quietly(content)) if isinstance(n, ast.ClassDef)]
        for node in sorted(classes, key=lambda node: -node.lineno):
            if node.lineno in kinds:
                written += _insert(lines, node, kinds[node.lineno])
        if written:
            # In place, which keeps its mode, its owner and links to it.
            with open(path, "r+b") as file:
                file.write(b"".join(lines))
    except (OSError, SyntaxError, ValueError) as error:
        raise UsageError(f"cannot change {path}: {error}") from None
    return written


def _insert(lines: list[bytes], node: ast.ClassDef, kind: str) -> bool:
    first, header = node.body[0], lines[node.lineno - 1]
    indent = lines[first.lineno - 1][: first.col_offset]
    has_docstring = ast.get_docstring(node, clean=False) is not None
    if indent.strip() or (has_docstring and len(node.body) == 1):
        return False  # It is all on one line, or ends the file.
    newline = header[len(header.rstrip(b"\r\n")) :]
    attribute = indent + f'ci_hardware = "{kind}"'.encode() + newline
    if has_docstring:
        at, new = first.end_lineno or first.lineno, [newline, attribute]
    else:
        at = min(n.lineno for n in (first, *getattr(first, "decorator_list", ()))) - 1
        while not lines[at - 1].strip() or lines[at - 1].lstrip().startswith(b"#"):
            at -= 1
        new = [attribute]
    lines[at:at] = new + [newline] * bool(lines[at].strip())
    return True
