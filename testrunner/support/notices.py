"""Tells the user things on the side."""

import sys
from collections.abc import Callable


class Notices:
    """Says each thing once."""

    def __init__(self, is_held: bool = False) -> None:
        """Held ones wait for a `sink`; others go to stderr until there is one."""
        self.said: dict[str, None] = {}
        self.sink: Callable[[str], None] | None = None if is_held else _to_stderr

    def __call__(self, text: str) -> None:
        if text not in self.said:
            self.said[text] = None
            if self.sink:
                self.sink(text)


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _to_stderr(text: str) -> None:
    say(f"note: {text}")
