"""Catches what would end pytest's session. It ends only this worker, and the controller is told."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from testrunner.protocol.from_worker import Halted, Problem, Rejected
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import WORKER_STOPS, Current


@dataclass
class Stop:
    exit_code: int = 0  # pytest would have ended with this code.


@contextmanager
def catching_stops(current: Current, session: pytest.Session) -> Iterator[Stop]:
    channel = current.channel
    stop = Stop()
    try:
        yield stop
    except pytest.exit.Exception as error:
        channel.send(Halted(str(error.msg), is_failure=error.returncode != 0))
        stop.exit_code = pytest.ExitCode.INTERRUPTED
    except (session.Failed, KeyboardInterrupt):
        reason = session.shouldfail or session.shouldstop
        if reason and reason != WORKER_STOPS:
            channel.send(Halted(str(reason), is_failure=True, is_by_hook=True))
        stop.exit_code = pytest.ExitCode.INTERRUPTED
    except pytest.UsageError as error:
        channel.send(Rejected(str(error)))
        stop.exit_code = pytest.ExitCode.USAGE_ERROR
    except BaseException:
        channel.send(Problem(f"pytest or a plugin failed:\n{traceback.format_exc()}"))
        stop.exit_code = pytest.ExitCode.INTERNAL_ERROR
        current.is_unfit = True
    if session.shouldstop == WORKER_STOPS:
        internals.forget_stop(session)
