"""Forgiving spelling on the way in, and consistent phrases on the way out."""

import re
from collections.abc import Iterable, Sequence


def squash(word: str) -> str:
    """Drop what people spell in several ways: letter case and separators."""
    return re.sub(r"[\s_:-]+", "", word).lower()


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A clause to append to an error, or nothing if no choice is close."""
    import difflib

    by_spelling = {squash(choice): choice for choice in choices}
    matches = difflib.get_close_matches(squash(word), by_spelling, n=1, cutoff=cutoff)
    return f"; did you mean {by_spelling[matches[0]]!r}?" if matches else ""


def unknown(what: str, word: object, choices: Iterable[str]) -> str:
    valid = list(choices)
    hint = suggestion(str(word), valid, cutoff=0.0)
    return f"unknown {what} {word!r}{hint} (valid: {', '.join(valid)})"


def matches_any(text: str, patterns: Iterable[str]) -> bool:
    return any(matches(text, pattern) for pattern in patterns)


def matches(text: str, pattern: str) -> bool:
    """Only `*` is special, since the names of states have brackets. It takes linear time."""
    first, *parts = pattern.split("*")
    if not parts:
        return text == pattern
    position, end = len(first), len(text) - len(parts[-1])
    if position > end or not (text.startswith(first) and text.endswith(parts[-1])):
        return False
    for part in parts[:-1]:
        if (position := text.find(part, position, end)) < 0:
            return False
        position += len(part)
    return True


def error_line(report: str) -> str:
    """The line of the last exception in it, as pytest or Python prints that; or its first."""
    raised = re.findall(r"^(?:E +)?([\w.]+(?:Error|Exception)\b.*)", report, re.MULTILINE)
    return str(raised[-1]) if raised else report.partition("\n")[0].removesuffix(":")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def clipped(text: str, most: int) -> str:
    """Without its middle, if it is longer than that."""
    if len(text) <= most:
        return text
    half = most // 2 - 50  # So that the result is not clipped again.
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)
