"""Notes for the user, apart from a command's main output."""

import sys
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress

from testrunner.errors import UsageError
from testrunner.support.markup import as_log_text


class Notices:
    """Says each thing once."""

    def __init__(self, sink: Callable[[str], None] | None) -> None:
        """Without a sink, notices wait for `sent_to`."""
        self.said: dict[str, None] = {}
        self._sink = sink

    def __call__(self, text: str) -> None:
        if text not in self.said:
            self.said[text] = None
            if self._sink:
                self._sink(text)

    @contextmanager
    def sent_to(self, sink: Callable[[str], None]) -> Iterator[None]:
        """Give the sink all notices so far, and those of the block. Later ones wait again."""
        for text in self.said:
            sink(text)
        self._sink = sink
        try:
            yield
        finally:
            self._sink = None

    def forget(self, texts: Container[str]) -> None:
        self.said = {text: None for text in self.said if text not in texts}

    @contextmanager
    def errors_as_notices(self) -> Iterator[None]:
        """Turn a usage or OS error in the block into a notice."""
        try:
            yield
        except (UsageError, OSError) as error:
            self(str(error))


def say_note(text: str) -> None:
    say(f"note: {text}")


def say(text: str) -> None:
    with suppress(OSError):
        print(as_log_text(text), file=sys.stderr, flush=True)
