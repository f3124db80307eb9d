"""Escapes users' text for Markdown, CSV and GitHub's annotations."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

_MARKDOWN = re.compile(r"[\\`*_{}\[\]()#!|~$@:]")
_WORKFLOW_COMMAND = re.compile(r"(?:^|[\r\n])\s*::|##\[")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def markdown(text: object) -> str:
    plain = "".join(_ENTITIES.get(c, c) if c.isprintable() else " " for c in str(text))
    # Between letters an underscore is no emphasis, and test names are full of them.
    return _MARKDOWN.sub(lambda m: m[0] if _is_harmless(m) else f"\\{m[0]}", plain)


def _is_harmless(match: re.Match[str]) -> bool:
    before = match.string[match.start() - 1 : match.start()]
    after = match.string[match.end() : match.end() + 1]
    if match[0] == ":":
        return ":" in (before, after) or not after.isalnum() or before.isalnum()
    return match[0] == "_" and before.isalnum() and after.isalnum()


def markdown_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    yield f"| {' | '.join(titles)} |"
    yield "|" + "---|" * len(titles)
    for row in rows:
        yield f"| {' | '.join(map(markdown, row))} |"


def code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def csv_cell(value: object) -> str:
    """A spreadsheet would take some beginnings for a formula, such as an owner's `@`."""
    text = str(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def annotation(level: str, message: str, **properties: object) -> str:
    def escaped(text: str, special: str) -> str:
        return "".join(f"%{ord(c):02X}" if c in f"%\r\n{special}" else c for c in text)

    stated = ",".join(f"{name}={escaped(str(v), ':,')}" for name, v in properties.items() if v)
    return f"::{level} {stated}::{escaped(message, '')}"


def command_fence() -> tuple[str, str] | None:
    """The two lines between which GitHub Actions obeys no command; None anywhere else."""
    token = os.urandom(16).hex()
    return (f"::stop-commands::{token}", f"::{token}::") if os.getenv("GITHUB_ACTIONS") else None


def as_log_text(text: str) -> str:
    """What a test has printed must not act as a workflow command."""
    fence = command_fence() if _WORKFLOW_COMMAND.search(text) else None
    return f"{fence[0]}\n{text}\n{fence[1]}" if fence else text
