"""Notes for the user, apart from a command's main output."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from testrunner.errors import UsageError
from testrunner.support.markup import as_log_text


class Notices:
    """Says each thing once."""

    def __init__(self, is_held: bool = False) -> None:
        """If `is_held`, notices wait for a `sink`; otherwise they go to stderr until one is set."""
        self.said: dict[str, None] = {}
        self.sink: Callable[[str], None] | None = None if is_held else _say_note

    def __call__(self, text: str) -> None:
        if text not in self.said:
            self.said[text] = None
            if self.sink:
                self.sink(text)

    @contextmanager
    def errors_as_notices(self) -> Iterator[None]:
        """Turn a usage or OS error in the block into a notice."""
        try:
            yield
        except (UsageError, OSError) as error:
            self(str(error))


def _say_note(text: str) -> None:
    say(f"note: {text}")


def say(text: str) -> None:
    with suppress(OSError):
        print(as_log_text(text), file=sys.stderr, flush=True)
