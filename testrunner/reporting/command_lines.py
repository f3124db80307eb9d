"""Command lines for people to copy."""

import os
import re
from collections.abc import Sequence

from testrunner.events import MERGE, RunStarted
from testrunner.ids import TestId, without_parameters
from testrunner.support.source.source_text import read_source
from testrunner.support.system import for_the_shell

# Matches what differs between collections: a uuid, an address, a time, a process id or a temporary
# name.
_RANDOM_TEXT = re.compile(r"(?=[a-f]*\d)[\da-f]{8,}|\d{5,}|\d\d:\d\d:\d\d|tmp\w{8}")


def from_cwd(path: str, cwd: str) -> str:
    inside = os.path.normpath(path).removeprefix(os.path.join(cwd, ""))
    return os.path.join(os.curdir, inside) if inside.startswith("-") else inside


def as_target(test_id: str, rootdir: str, cwd: str) -> str:
    test = TestId.parse(test_id)
    return str(test.with_file(from_cwd(os.path.join(rootdir, test.file), cwd)))


def command_line(start: Sequence[str], more: Sequence[str]) -> str:
    """Return the command with `more` inserted before the arguments for pytest."""
    end = start.index("--") if "--" in start else len(start)
    return for_the_shell([*start[:end], *more, *start[end:]])


def rerun_line(run: RunStarted, test_id: str, shards_seed: int | None) -> str:
    """Return the command that runs a test again.

    A merged run has the command of its first shard, so `shards_seed` replaces the seed in it.
    """
    if run.merged and test_id == MERGE:
        return ""
    start = list(run.rerun)
    for index, word in enumerate(start[:-1]):
        if word in ("--seed", "--runner-seed") and shards_seed is not None:
            start[index + 1] = str(shards_seed)
            break
    if _may_have_random_parameters(test_id, run.rootdir):
        test_id = without_parameters(test_id)
    return command_line(start, [as_target(test_id, run.rootdir, run.cwd)])


def _may_have_random_parameters(test_id: str, rootdir: str) -> bool:
    """Whether the next collection may give the test other parameters, and so another id.

    A wrong guess only makes a command run the function's other parameters too.
    """
    suspects = _RANDOM_TEXT.findall(test_id.removeprefix(without_parameters(test_id)))
    if not suspects:
        return False
    source = read_source(os.path.join(rootdir, TestId.parse(test_id).file))
    return any(text not in source for text in suspects)
