"""Writes the generated files, and tells them from those that a person has edited."""

import os
import re
from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import Path

from testrunner.ci.steps import HEADER
from testrunner.errors import UsageError, blaming
from testrunner.support.disk.files import write_output
from testrunner.support.disk.kept import DISPLACED, Folder, Kept
from testrunner.support.source.source_text import read_source

_CHECKSUM = re.compile(rf"(?<={re.escape(HEADER)}) \[(\w+)\]")


class GeneratedFiles:
    """Each file's header has a checksum of its name and its text, which shows any edit."""

    def __init__(self, wanted: Mapping[Path, str], present: Iterator[Path]) -> None:
        self._wanted = wanted
        # Git may have changed the line endings, which `read_source` changes back.
        self._present = {path: read_source(str(path)) for path in sorted(present)}
        texts = {path: _CHECKSUM.sub("", text) for path, text in self._present.items()}
        self._with_header = {path for path in texts if HEADER in texts[path]}
        self._untouched = {p for p in self._with_header if self._present[p] == _signed(p, texts[p])}
        self.stale = [path for path, text in wanted.items() if texts.get(path) != text]
        self.obsolete = sorted(self._untouched - wanted.keys())

    def write(self, kept: Kept) -> Iterator[str]:
        """Writes the stale files and removes the obsolete ones. Yields a message for each file."""
        for path in self.stale:
            if path in self._present and path not in self._with_header:
                shown = os.path.relpath(path)
                raise UsageError(f"{shown} was not written by this command; move it")
        folder = Folder(kept, DISPLACED)
        for path, text in self._wanted.items():
            shown = os.path.relpath(path)
            place = None
            if path not in self.stale:
                yield f"Kept {shown}"
                continue
            if path in self._present and path not in self._untouched:
                with blaming(f"cannot keep a copy of {shown}", OSError):
                    place = folder.copy(str(path.parent.resolve() / path.name), str(path.resolve()))
            write_output(path, _signed(path, text))
            if path.suffix == ".sh" and path not in self._present:
                path.chmod(0o755)
            yield f"Wrote {shown}"
            if place:
                yield f"  It may have been edited, so what it held is in {os.path.relpath(place)}"
        for path in self.obsolete:
            path.unlink()
            yield f"Removed {os.path.relpath(path)}"
        for path in sorted(self._with_header - self._untouched - self._wanted.keys()):
            yield f"Left {os.path.relpath(path)}, which no job needs but which may have been edited"


def _signed(path: Path, text: str) -> str:
    checksum = sha256(os.fsencode(f"{path.name}\n{text}")).hexdigest()[:12]
    return text.replace(HEADER, f"{HEADER} [{checksum}]", 1)
