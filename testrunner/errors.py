"""Errors that are the user's to fix. They are printed without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class UsageError(Exception):
    """The command line, a configuration or an input file is wrong."""


class NoMatchError(UsageError):
    """A word of the command line is no path of a test. It may be a mistyped command."""

    def __init__(self, word: str, hint: str) -> None:
        super().__init__(f"no file or directory matches {word}{hint}")
        self.word, self.hint = word, hint


class MetadataError(ValueError):
    """A class declares hardware, a frequency or a device count that does not exist."""

    def __init__(self, message: str, attribute: str = "") -> None:
        super().__init__(message)
        self.attribute = attribute


@contextmanager
def blaming(place: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn errors of the given kinds into a `UsageError` whose message begins with `place`."""
    try:
        yield
    except kinds as error:
        raise UsageError(f"{place}: {getattr(error, 'strerror', None) or error}") from None
