"""Where the console's lines go when there is no terminal to draw on."""

import os
import sys

from testrunner.reporting.progress import Progress
from testrunner.support.markup import as_log_text


class Output:
    def __init__(self) -> None:
        self.progress = Progress()

    def line(self, text: str = "", *, label: str = "", colour: str = "") -> None:
        """Print `label`, in `colour` if there is a terminal, and then `text`."""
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
