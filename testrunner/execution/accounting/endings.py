"""Reads how a worker has ended: from its exit, and from what it printed last."""

import re
from collections.abc import Sequence

from testrunner.execution.limits import Phase
from testrunner.execution.supervision import Worker
from testrunner.model import HALTED, Leak, Outcome, Result
from testrunner.protocol.from_worker import Ended, Halted

PYTEST_FAILED, PYTEST_INTERRUPTED, PYTEST_USAGE, PYTEST_NO_TESTS = 1, 2, 4, 5

_MOST_LEFT_RUNNING = 5
# In a dump of stacks, as faulthandler writes it.
_FRAME = r'  File ".*[/\\](?:_pytest|pluggy|testrunner[/\\]worker)[/\\][^"\n]*", line .*'
_MACHINERY = re.compile(rf"^({_FRAME})((?:\n{_FRAME}){{2,}})", re.MULTILINE)


def result_of_cut_test(
    worker: Worker, test_id: str, halted: Halted | None, ended: Ended | None
) -> Result:
    """For the test that was running when its worker ended."""
    outcome, ending = Outcome.CRASHED, None
    if worker.timed_out:
        outcome, ending, message = Outcome.TIMEOUT, worker.ending, str(worker.ending)
    elif worker.interrupted:
        outcome, message = Outcome.NOT_RUN, "interrupted while it was running"
    elif halted:
        # With the code 0 it has ended a plain suite's run, and pytest counts no failure.
        outcome = Outcome.NOT_RUN if worker.process.host and not halted.is_failure else outcome
        message = f"it called pytest.exit: {halted.reason}"[:500]
    elif ended:
        message = "it ended pytest's session"
    else:
        ending, message = worker.ending, f"its worker {worker.ending}"
    detail = with_output(message, worker) if outcome.is_failure else ""
    seconds, mark = round(worker.seconds_in_phase, 3), HALTED if halted else ""
    return Result(test_id, outcome, seconds, message, detail, fingerprint=mark, ending=ending)


def bad_exit(worker: Worker, memory_death: str, leaks: Sequence[Leak]) -> str:
    """For a worker that died or hung outside any test."""
    text = f"its worker {worker.ending} {worker.phase.value}"
    text += f" ({memory_death})" * bool(memory_death)
    if worker.timed_out and worker.phase is Phase.EXIT:
        running = [leak for leak in leaks if leak.is_running][:_MOST_LEFT_RUNNING]
        text += "".join(f"; {leak.scope} left a {leak.state}" for leak in running)
    if worker.timed_out and worker.phase is Phase.IMPORT:
        text += " (the setting is import_timeout)"
    return text


def with_output(message: str, worker: Worker) -> str:
    return f"{message}\n\n{_MACHINERY.sub(_folded, worker.output())}".strip()


def _folded(frames: re.Match[str]) -> str:
    """The innermost stays, since it may be where the process hangs."""
    count = frames[2].count("\n")
    return f"{frames[1]}\n  ... {count} more frames of pytest and the runner, which the log has"


def usage_error(worker: Worker) -> str | None:
    """pytest's complaint about its arguments, without the usage text around it."""
    lines = worker.output().splitlines()
    for line in lines:
        if ": error: " in line:
            return f"pytest: {line.partition(': error: ')[2]}"
    complaints = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")]
    return f"pytest: {'; '.join(complaints)}" if complaints else None
