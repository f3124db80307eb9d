"""Runs the survey of a plain suite, in which pytest lists the test files."""

from dataclasses import dataclass

from testrunner.errors import UsageError
from testrunner.execution.interrupts import Interrupts
from testrunner.execution.leases import Lease
from testrunner.execution.ledger import PYTEST_INTERRUPTED, PYTEST_USAGE, usage_error
from testrunner.execution.workers import Workers
from testrunner.model import Unit
from testrunner.protocol import Configured, Ended, Message, Outside, Problem, Surveyed

_ATTEMPTS = 3


@dataclass(frozen=True)
class Survey:
    configured: Configured | None
    found: Surveyed | None  # None if the suite is too broken to look at, as by its conftest.
    around: tuple[str, ...] = ()  # The test files in its surroundings.


def survey(workers: Workers, interrupts: Interrupts) -> Survey:
    """A survey that was killed is repeated, or this shard would plan unlike the others."""
    looks_around = bool(workers.template.search and workers.template.search.surroundings)
    for attempts_left in reversed(range(_ATTEMPTS)):
        worker = workers.start(Unit(file=""), Lease())
        latest: dict[type, Message] = {}
        while not worker.is_done:
            workers.launcher.wait()
            if interrupts.count:
                raise KeyboardInterrupt
            latest.update((type(message), message) for message in worker.poll())
        ended, configured, found = (latest.get(kind) for kind in (Ended, Configured, Surveyed))
        was_killed = not isinstance(ended, Ended) or ended.exit_code == PYTEST_INTERRUPTED
        if found or worker.timed_out or not was_killed or not attempts_left:
            break
        worker.close()
    is_refused = isinstance(ended, Ended) and ended.exit_code == PYTEST_USAGE
    if is_refused and Problem not in latest and not (found and looks_around):
        raise UsageError(usage_error(worker) or worker.output())
    worker.close()
    return Survey(
        configured if isinstance(configured, Configured) else None,
        found if isinstance(found, Surveyed) else None,
        outside.files if isinstance(outside := latest.get(Outside), Outside) else (),
    )
