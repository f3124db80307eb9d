"""Tells the user things on the side."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from testrunner.errors import UsageError
from testrunner.support.markup import as_log_text


class Notices:
    """Says each thing once."""

    def __init__(self, is_held: bool = False) -> None:
        """Held ones wait for a `sink`; others go to stderr until there is one."""
        self.said: dict[str, None] = {}
        self.sink: Callable[[str], None] | None = (
            None if is_held else lambda text: say(f"note: {text}")
        )

    def __call__(self, text: str) -> None:
        if text not in self.said:
            self.said[text] = None
            if self.sink:
                self.sink(text)

    @contextmanager
    def instead_of_errors(self) -> Iterator[None]:
        try:
            yield
        except (UsageError, OSError) as error:
            self(str(error))


def say(text: str) -> None:
    with suppress(OSError):
        print(as_log_text(text), file=sys.stderr, flush=True)
