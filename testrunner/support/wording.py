"""Matches words that users type, and formats counts, times and sizes for messages."""

import re
from collections.abc import Iterable, Sequence

# A bare `Exception` needs its colon or the line's end, unlike the prose "Exception ignored in".
_RAISED = re.compile(
    r"^(?:E +)?([\w.]+(?:Error|Exception)\b.*|Exception:.*|Exception$)", re.MULTILINE
)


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
    """Match a pattern in linear time. Only `*` is special, since states' names have brackets."""
    first, *parts = pattern.split("*")
    if not parts:
        return text == pattern
    position = len(first)
    end = len(text) - len(parts[-1])
    if position > end or not (text.startswith(first) and text.endswith(parts[-1])):
        return False
    for part in parts[:-1]:
        if (position := text.find(part, position, end)) < 0:
            return False
        position += len(part)
    return True


def error_line(report: str) -> str:
    """Return the line of the last exception, as pytest or Python prints it; or the first line."""
    raised = _RAISED.findall(report)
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
    """Cut out the middle of a text that has more than `most` characters."""
    if len(text) <= most:
        return text
    half = most // 2 - 50  # The margin keeps the result from being clipped again.
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"


def first_few(names: Sequence[str], most: int) -> str:
    shown = ", ".join(names[:most])
    return f"{shown}, ..." if len(names) > most else shown


def at_most(lines: Sequence[str], most: int | None, remark: str = "") -> list[str]:
    """Return the first lines, and then one that counts the rest and ends with `remark`."""
    if most is None or len(lines) <= most:
        return list(lines)
    return [*lines[:most], f"... and {len(lines) - most} more{remark}"]
