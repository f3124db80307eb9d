"""Where the console's lines go when there is no terminal to draw on."""

import os
import sys
from typing import Protocol

from testrunner.support.markup import as_log_text


class Output(Protocol):
    def line(self, text: str = "", *, label: str = "", colour: str = "") -> None:
        """Print `label` in `colour`, then `text`."""

    def start_progress(self) -> None: ...

    def stop_progress(self) -> None: ...


class PlainOutput:
    def line(self, text: str = "", *, label: str = "", colour: str = "") -> None:
        try:
            print(as_log_text(label + text), flush=True)
        except OSError:
            discard_stdout()

    def start_progress(self) -> None:
        """A log has a line for each file instead."""

    def stop_progress(self) -> None:
        """There is nothing to take down."""


def discard_stdout() -> None:
    """The reader has gone, as `| head` does. The run and its reports go on without it."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
