"""Reads how a worker has ended: from its exit, and from what it printed last."""

import re
from collections.abc import Sequence

from testrunner.execution.limits import Phase
from testrunner.execution.supervision import Worker
from testrunner.model.results import HALTED, Leak, Outcome, Result
from testrunner.protocol.from_worker import Ended, Halted

PYTEST_FAILED = 1
PYTEST_INTERRUPTED = 2
PYTEST_USAGE = 4
PYTEST_NO_TESTS = 5

_MOST_LEFT_RUNNING = 5
# A frame of pytest or the runner, as faulthandler writes it in a dump of stacks.
_FRAME = r'  File ".*[/\\](?:_pytest|pluggy|testrunner[/\\]worker)[/\\][^"\n]*", line .*'
_RUNNER_FRAMES = re.compile(rf"^({_FRAME})((?:\n{_FRAME}){{2,}})", re.MULTILINE)


def result_of_cut_test(
    worker: Worker, test_id: str, halted: Halted | None, ended: Ended | None
) -> Result:
    """Return the result of the test that was running when its worker ended."""
    outcome = Outcome.CRASHED
    ending = None
    if worker.timed_out:
        outcome = Outcome.TIMEOUT
        ending = worker.ending
        message = str(worker.ending)
    elif worker.interrupted:
        outcome = Outcome.NOT_RUN
        message = "interrupted while it was running"
    elif halted:
        # With the code 0 it has ended a plain suite's run, and pytest counts no failure.
        if worker.process.host and not halted.is_failure:
            outcome = Outcome.NOT_RUN
        message = f"it called pytest.exit: {halted.reason}"[:500]
    elif ended:
        message = "it ended pytest's session"
    else:
        ending = worker.ending
        message = f"its worker {worker.ending}"
    detail = with_output(message, worker) if outcome.is_failure else ""
    seconds = round(worker.seconds_in_phase, 3)
    mark = HALTED if halted else ""
    return Result(test_id, outcome, seconds, message, detail, fingerprint=mark, ending=ending)


def bad_exit(worker: Worker, memory_death: str, leaks: Sequence[Leak]) -> str:
    """Describe the end of a worker that died or hung outside any test."""
    text = f"its worker {worker.ending} {worker.phase.value}"
    if memory_death:
        text += f" ({memory_death})"
    if worker.timed_out and worker.phase is Phase.EXIT:
        running = [leak for leak in leaks if leak.is_running][:_MOST_LEFT_RUNNING]
        text += "".join(f"; {leak.scope} left a {leak.state}" for leak in running)
    if worker.timed_out and worker.phase is Phase.IMPORT:
        text += " (the setting is import_timeout)"
    return text


def with_output(message: str, worker: Worker) -> str:
    return f"{message}\n\n{_RUNNER_FRAMES.sub(_folded, worker.output())}".strip()


def _folded(frames: re.Match[str]) -> str:
    """Keep only the innermost of these frames, since it may be where the process hangs."""
    count = frames[2].count("\n")
    return f"{frames[1]}\n  ... {count} more frames of pytest and the runner, which the log has"


def usage_error(worker: Worker) -> str | None:
    """Return pytest's complaint about its arguments, without the usage text around it."""
    lines = worker.output().splitlines()
    for line in lines:
        if ": error: " in line:
            return f"pytest: {line.partition(': error: ')[2]}"
    complaints = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")]
    return f"pytest: {'; '.join(complaints)}" if complaints else None
