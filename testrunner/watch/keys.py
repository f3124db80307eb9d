"""Reads the keys of `watch` from a terminal or a pipe, without ever waiting."""

import os
import select
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from typing import Any


class Key(str, Enum):
    ALL = "a"
    FAILURES = "f"
    FILTER = "k"  # It comes twice: as it is pressed, and with the line that follows.
    DIAGNOSE = "d"
    QUIT = "q"


HELP = "a: run all, f: run the failures, k: filter, d: diagnose the last failure, q: quit"
_KEYS = {**{key.value: key for key in Key}, "/": Key.FILTER}


class Keys:
    def __init__(self) -> None:
        self.is_typing = False  # The user is typing a filter.
        self._text = b""
        self._is_open = os.name == "posix" and not _is_in_the_background()
        self._saved_mode: Any = None  # It holds the terminal's own mode while cbreak mode is on.

    def listen(self) -> None:
        """Puts a terminal into cbreak mode, in which it hands over each key as it is pressed."""
        if self._is_open and self._saved_mode is None and not self.is_typing and os.isatty(0):
            import termios
            import tty

            self._saved_mode = termios.tcgetattr(0)
            tty.setcbreak(0, termios.TCSANOW)

    def release(self) -> None:
        """Restores the terminal's mode: for a line to be typed, for a debugger, and at the end."""
        if self._saved_mode is not None:
            import termios

            with suppress(termios.error):  # It may have hung up.
                termios.tcsetattr(0, termios.TCSANOW, self._saved_mode)
            self._saved_mode = None

    def pressed(self) -> Iterator[tuple[Key, str | None]]:
        self.listen()
        self._text += self._read()
        while self._text:
            if self.is_typing:
                line, is_whole, rest = self._text.replace(b"\r", b"\n").partition(b"\n")
                if not is_whole:
                    return
                self._text = rest
                self.is_typing = False
                yield Key.FILTER, os.fsdecode(line).strip()
            elif self._text[:1] == b"\x1b":  # An arrow's letters are no keys.
                self._text = self._text[3:]
            else:
                key = _KEYS.get(chr(self._text[0]).lower())
                self._text = self._text[1:]
                if key is Key.FILTER:
                    self.is_typing = True
                    self.release()
                if key:
                    yield key, None

    def _read(self) -> bytes:
        try:
            if not (self._is_open and select.select([0], [], [], 0)[0]):
                return b""
            data = os.read(0, 4096)
        except OSError:
            data = b""
        if not data and self.is_typing:
            return b"\n"
        self._is_open = bool(data)  # After the end of input, saves are still watched.
        return data


def _is_in_the_background() -> bool:
    """A background process would be stopped if it touched the terminal."""
    with suppress(OSError):
        return os.tcgetpgrp(0) != os.getpgrp()
    return False
