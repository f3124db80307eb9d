"""What workers leave in a search's record, for the controller to undo their changes by."""

import math
import os

from testrunner.support.records import frozen

# SQLite keeps a database in these files too. One of them put back alone would corrupt it.
SQLITE_COMPANIONS = ("-journal", "-wal", "-shm")


@frozen
class UndoRecord:
    directory: str

    @property
    def originals(self) -> str:
        """The directory with each path that a test was seen to write, as it was before."""
        return os.path.join(self.directory, "originals")

    @property
    def programs(self) -> str:
        """A line for each `ProgramsRan`. A later one replaces one that began at the same time."""
        return os.path.join(self.directory, "programs.jsonl")


@frozen
class ProgramsRan:
    """In Unix seconds: from when a test first started a program, to that test's end."""

    began: float
    ended: float = math.inf
    schema: int = 1
