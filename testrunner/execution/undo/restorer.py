"""Puts back what tests have changed, and keeps the original of what it leaves."""

import math
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from testrunner.execution.undo.authorship import Activity, Authorship
from testrunner.execution.undo.snapshot import Snapshot, remove_snapshot
from testrunner.protocol.undo import ProgramsRan, UndoRecord
from testrunner.support.codec import from_json, to_line
from testrunner.support.disk.kept import BEFORE, DISPLACED, Folder, Kept, are_alike
from testrunner.support.disk.originals import Originals, Saved, put_back, read_original

_BLOCK = 2**20


class Restorer:
    """The snapshot says what a path held. A worker's copy stands in where it has none."""

    def __init__(self, directory: Path, kept: Kept) -> None:
        self.record = UndoRecord(str(directory))
        self.kept = kept
        self._snapshot = Snapshot(directory)
        self._originals = Originals(self.record.originals)
        self._authorship = Authorship()
        self._left: set[str] = set()  # The paths of which a worker's copy has been kept.

    def expect_changes(self) -> None:
        """Count any change as the tests' until files are put back, since they run unwatched."""
        with open(self.record.programs, "ab") as file:
            file.write(to_line(ProgramsRan(began=time.time())))

    def put_back(self, ended: float = math.inf) -> list[str]:
        """Call while no test runs. Returns the paths that tests had changed.

        A change after the time `ended` is not theirs.
        """
        seen = self._originals.saved()
        programs = self._programs()
        before = {saved.path: self._before(saved, bool(programs)) for saved in seen}
        changed = {path: saved for path, saved in before.items() if saved and saved.has_changed()}
        if programs and not self._snapshot.is_shared:
            changed = {**{saved.path: saved for saved in self._snapshot.changed()}, **changed}
        activity = Activity(before.keys(), programs, ended)
        of_tests = self._authorship.of_tests(list(changed.values()), activity)
        put_back(of_tests, self.kept)
        self._keep_unique_copies(seen)
        self._originals.forget()
        Path(self.record.programs).unlink(missing_ok=True)
        return [saved.path for saved in of_tests]

    def lost_files(self) -> set[str]:
        """Return the files from the start whose bytes are no longer in their place."""
        return {saved.path for saved in self._snapshot.changed() if _is_lost(saved)}

    def keep_the_rest(self) -> None:
        """Keep the original of each file that is not as it was. Call at the end."""
        folder = Folder(self.kept, BEFORE)
        for saved in filter(_is_lost, self._snapshot.changed()):
            folder.copy(saved.path, saved.copy)

    def remove(self) -> None:
        remove_snapshot(Path(self.record.directory))
        shutil.rmtree(self.record.directory, ignore_errors=True)

    def _before(self, seen: Saved, have_programs_run: bool) -> Saved | None:
        """Return what was at the path before the tests, or None if that is not known."""
        known = self._snapshot.of(seen.path)
        if known and known.can_be_restored():
            return known
        if have_programs_run and not seen.original.mode and self._is_older(seen.path):
            return None  # A program may have put it aside before the test looked, and back after.
        return seen

    def _is_older(self, path: str) -> bool:
        """Whether it is a file from before the search, which no test can have written."""
        now = read_original(path)
        return now.is_file and now.modified < self._snapshot.taken

    def _keep_unique_copies(self, seen: list[Saved]) -> None:
        """Keep the contents that only the workers' copies have, before those are removed."""
        folders = {kind: Folder(self.kept, kind) for kind in (BEFORE, DISPLACED)}
        for saved in filter(_is_lost, seen):
            if self._authorship.is_shared(saved.path) and saved.path in self._left:
                continue
            known = self._snapshot.of(saved.path)
            if not (known and are_alike(known.copy, saved.copy)):
                self._left.add(saved.path)
                is_original = not (known and known.can_be_restored())
                folders[BEFORE if is_original else DISPLACED].copy(saved.path, saved.copy)

    def _programs(self) -> list[ProgramsRan]:
        by_beginning = {}
        with suppress(FileNotFoundError), open(self.record.programs, "rb") as file:
            for line in (line for line in file if line.endswith(b"\n")):
                ran = from_json(ProgramsRan, line)
                by_beginning[ran.began] = ran
        return list(by_beginning.values())


def _is_lost(saved: Saved) -> bool:
    """Whether only the copy has its bytes. A file that has been appended to still has them."""
    if not saved.has_bytes():
        return False
    if not (read_original(saved.path).is_file and os.access(saved.path, os.R_OK)):
        return True
    with open(saved.copy, "rb") as copy, open(saved.path, "rb") as file:
        while block := copy.read(_BLOCK):
            if file.read(len(block)) != block:
                return True
    return False
