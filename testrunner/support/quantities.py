"""Numbers as they are written in a configuration or on the command line."""

import math
import re

_SEED_LIMIT = 2**32 - 1  # That of PYTHONHASHSEED.


def parse_whole(text: str, least: int = 0) -> int:
    if not re.fullmatch(r"\d{1,10}", text.strip()) or int(text) < least:
        raise ValueError(f"expected a whole number, {least} or more, not {text!r}")
    return int(text)


def parse_count(text: str) -> int:
    return parse_whole(text, least=1)


def parse_seed(text: str) -> int:
    if (seed := parse_whole(text)) > _SEED_LIMIT:
        raise ValueError(f"a seed is at most {_SEED_LIMIT}")
    return seed


def parse_seconds(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = -1.0
    if number < 0 or not math.isfinite(number):
        raise ValueError(f"expected a number of seconds, not {text!r}")
    return number


def parse_size(text: str) -> int:
    """Bytes, from `512M` or `1.5 GiB`."""
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([kmgt])(?:i?b)?", text.strip().lower())):
        raise ValueError(f"expected a size such as 512M or 16G, not {text!r}")
    return int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1))
