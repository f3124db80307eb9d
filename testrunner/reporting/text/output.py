"""Where the console's lines go when there is no terminal to draw on."""

import os
import sys
import time
from collections.abc import Sequence

from testrunner.reporting.text.progress import Progress
from testrunner.support.markup import as_log_text

WIDTH = 80
_LONGEST_SILENCE = 30


class Output:
    def __init__(self, is_shared: bool = False) -> None:
        """`is_shared` means that tests print to the same stream, and may be asking for input."""
        self._is_shared = is_shared
        self.progress = Progress()
        self._held: list[tuple[str, str, str]] | None = None
        self._printed_at = time.monotonic()

    def line(self, text: str = "", *, label: str = "", colour: str = "") -> None:
        """Print `label`, in `colour` if there is a terminal, and then `text`."""
        if self._held is None:
            self._print(text, label, colour)
        else:
            self._held.append((text, label, colour))

    def paragraph(self, words: Sequence[str], indent: int) -> None:
        """Print wrapped words. A word may have spaces, and stays whole so that it can be copied."""
        line = " " * indent + words[0]
        for word in words[1:]:
            if len(f"{line} {word}") > WIDTH:
                self.line(line)
                line = " " * (indent + 1)
            line += f" {word}"
        self.line(line)

    def hold(self, is_held: bool) -> None:
        """Hold lines back while a debugger has the terminal, or release them."""
        held = self._held or []
        self._held = [] if is_held else None
        for line in held:
            self._print(*line)
        if is_held:
            self.stop_progress()
        else:
            self.start_progress()

    def _print(self, text: str, label: str, colour: str) -> None:
        self._printed_at = time.monotonic()
        try:
            print(as_log_text(label + text), flush=True)
        except OSError:
            discard_stdout()

    def start_progress(self) -> None:
        """Do nothing, since a log has no progress bar."""

    def keep_alive(self) -> None:
        """Print a progress line after a long silence, in place of the bar."""
        is_ours = self._held is None and not self._is_shared
        if is_ours and time.monotonic() - self._printed_at >= _LONGEST_SILENCE:
            self.line(", ".join(self.progress.summary()), label="progress: ")

    def stop_progress(self) -> None:
        """Do nothing, since a log has no progress bar."""


def cut(line: str) -> str:
    """Shorten a line to the console's width. Use it for text that is printed whole elsewhere."""
    return line if len(line) <= WIDTH else f"{line[: WIDTH - 3]}..."


def discard_stdout() -> None:
    """Drop further output once the reader has gone, as `| head` does, so the run can go on."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
