"""Parses numbers as they are written in a configuration or on the command line."""

import math
import re

ALL_CORES = 0  # As a number of workers: one for each core.


def parse_whole(text: str, least: int = 0, most: int = 10**10) -> int:
    if not re.fullmatch(r"\d{1,20}", text.strip()) or int(text) < least:
        raise ValueError(f"expected a whole number, {least} or more, not {text!r}")
    if int(text) > most:
        raise ValueError(f"expected at most {most}, not {text!r}")
    return int(text)


def parse_count(text: str) -> int:
    return parse_whole(text, least=1)


def parse_jobs(text: str) -> int:
    """Parse a number of workers. 0 means one process, as pytest-xdist's `-n 0` does."""
    if text.strip().lower() in ("auto", "logical"):
        return ALL_CORES
    try:
        return max(1, parse_whole(text))
    except ValueError:
        raise ValueError(f"expected a whole number or 'auto', not {text!r}") from None


def parse_seconds(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = -1.0
    if number < 0 or not math.isfinite(number):
        raise ValueError(f"expected a number of seconds, not {text!r}")
    return number


def parse_size(text: str) -> int:
    """Parse `512M` or `1.5 GiB` into bytes."""
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([kmgt])(?:i?b)?", text.strip().lower())):
        raise ValueError(f"expected a size such as 512M or 16G, not {text!r}")
    return int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1))
