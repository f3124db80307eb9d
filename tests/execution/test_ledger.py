"""Whatever a worker says, and however it ends, each test gets one outcome."""

from types import SimpleNamespace

import pytest

from testrunner import events
from testrunner.execution.accounting.ledger import Ledger
from testrunner.execution.accounting.rules import LeakPolicy, Rules
from testrunner.execution.leases import Lease
from testrunner.execution.limits import Phase
from testrunner.execution.work_queue import Work
from testrunner.expectations import Entry, Expectations, Match
from testrunner.model.results import Ending, Leak, Outcome, Result
from testrunner.model.units import Unit
from testrunner.protocol import from_worker

pytestmark = pytest.mark.quick

A, B = "f::a", "f::b"
COLLECTED = (from_worker.Collected((A, B)), events.UnitSelected(0, {}, ()))
LEAK = Leak("os.environ['X']", "(unset)", "'1'", True, "os.environ", "undo it", A)


def ran(test, outcome=Outcome.PASSED, *between):
    return from_worker.Started(test, 0), *between, from_worker.Finished(Result(test, outcome))


def settled(*messages, exit_code=0, phase=Phase.EXIT, is_stopping=False, work=None, rules=None):
    seen = []
    ledger = Ledger(7, work or Work(Unit("f")), seen.append, False, rules or Rules())
    for message in messages:
        ledger.take(message)
    worker = SimpleNamespace(
        process=SimpleNamespace(exit_code=exit_code, forked=True, host="", stayed=None),
        usage=SimpleNamespace(peak=0, cpu_seconds=0.0),
        ending=Ending(exit_code, None, phase is Phase.EXIT),
        phase=phase,
        lease=Lease(),
        output=str,
        **dict.fromkeys(
            ("age", "seconds_in_phase", "import_seconds", "timed_out", "interrupted"), 0
        ),
    )
    rest = [work.unit.tests for work in ledger.close(worker, is_stopping)]
    results = [event.result for event in seen if isinstance(event, events.TestFinished)]
    assert {event.unit for event in seen} == {7}
    outcomes = [(result.id, result.outcome.value) for result in results]
    return SimpleNamespace(outcomes=outcomes, results=results, rest=rest, end=seen[-1])


def test_a_clean_worker_leaves_nothing_open():
    found = settled(*COLLECTED, *ran(A), *ran(B, Outcome.FAILED), from_worker.Ended(1))
    assert found.outcomes == [(A, "passed"), (B, "failed")]
    assert (found.rest, found.end.error, found.end.complete) == ([], None, True)


def test_a_crash_is_charged_to_the_running_test_and_the_rest_is_handed_on():
    found = settled(*COLLECTED, from_worker.Started(A, 0), exit_code=-11, phase=Phase.TEST)
    assert (found.outcomes, found.rest, found.end.error) == ([(A, "crashed")], [(B,)], None)
    assert found.results[0].ending.signal == "SIGSEGV"


def test_nothing_is_handed_on_once_the_run_is_stopping():
    found = settled(*COLLECTED, *ran(A), from_worker.Ended(2), is_stopping=True)
    assert (found.outcomes, found.rest) == ([(A, "passed"), (B, "not-run")], [])
    assert not found.end.complete


def test_a_worker_that_got_nowhere_is_not_started_again():
    found = settled(*COLLECTED, exit_code=-11, phase=Phase.BETWEEN)
    assert (found.outcomes, found.rest) == ([(A, "not-run"), (B, "not-run")], [])
    assert found.end.error == "its worker was killed by SIGSEGV outside any test"


@pytest.mark.parametrize(
    ("ending", "exit_code", "error"),
    [
        (from_worker.Ended(0), -6, "its worker was killed by SIGABRT at exit"),
        (from_worker.Ended(1), 0, "it ended with exit code 1"),
        (from_worker.Ended(3), 0, "it ended with exit code 3"),
        (from_worker.Problem("a hook failed"), 0, "a hook failed"),
    ],
)
def test_passing_tests_do_not_hide_a_bad_ending(ending, exit_code, error):
    found = settled(*COLLECTED, *ran(A), *ran(B), ending, exit_code=exit_code)
    assert found.end.error.startswith(error)


def test_tests_that_pytest_never_reached_fail_the_unit():
    found = settled(*COLLECTED, *ran(A), from_worker.Ended(0))
    assert found.outcomes == [(A, "passed"), (B, "not-run")]
    assert found.end.error == "pytest ended with code 0 before 1 test"


def test_a_test_that_is_owed_cannot_vanish():
    owed = Work(Unit("f", tests=(A, B)), is_owed=True)
    found = settled(
        from_worker.Collected((A,)), COLLECTED[1], *ran(A), from_worker.Ended(0), work=owed
    )
    assert found.outcomes == [(A, "passed"), (B, "not-run")]
    assert found.end.error.startswith("1 test vanished")


def test_deferred_tests_go_to_another_worker():
    deferred = from_worker.Collected((B,), deferred=from_worker.Needs(True, 1, None))
    found = settled(
        from_worker.Collected((A,)), deferred, COLLECTED[1], *ran(A), from_worker.Ended(0)
    )
    assert (found.outcomes, found.rest, found.end.follow_ups) == ([(A, "passed")], [(B,)], 1)


@pytest.mark.parametrize(
    ("policy", "outcome"),
    [
        (LeakPolicy(), "passed"),
        (LeakPolicy(fails=True), "failed"),
        (LeakPolicy(fails=True, allowed=["os.environ"]), "passed"),
        (LeakPolicy(fails=True, baseline={A: [LEAK.state]}), "passed"),
    ],
)
def test_a_leak_fails_only_its_own_test_and_only_by_the_policy(policy, outcome):
    leaking = ran(A, Outcome.PASSED, from_worker.Leaked((LEAK,), (), by_test=True))
    found = settled(*COLLECTED, *leaking, *ran(B), from_worker.Ended(0), rules=Rules(policy))
    assert found.outcomes == [(A, outcome), (B, "passed")]


def test_expected_failures_explain_pytests_exit_code():
    messages = (*COLLECTED, *ran(A, Outcome.FAILED), *ran(B), from_worker.Ended(1))
    found = settled(*messages, rules=Rules(expected=Expectations([Entry("f", Match.PATTERN, "*")])))
    assert (found.outcomes, found.end.error) == ([(A, "xfailed"), (B, "xpassed")], None)
