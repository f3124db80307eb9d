"""The time that a run gives to its failures."""

from math import inf

import pytest

from testrunner.diagnosis.budget import Budget, Deadlines

pytestmark = pytest.mark.quick


class Clock:
    def __init__(self, seconds):
        self.seconds = seconds

    def __call__(self):
        return self.seconds


def test_what_decides_nothing_gets_a_quarter_of_the_runs_time():
    budget = Budget(None, clock := Clock(400), began=0)
    assert budget.start(is_decisive=False) == Deadlines(500, 500)
    clock.seconds += 60
    budget.stop()
    clock.seconds += 40
    assert budget.start(is_decisive=False) == Deadlines(550, 550), "trials do not add to the share"


def test_a_quick_run_has_time_for_short_trials_whatever_its_verdict_has_taken():
    budget = Budget(None, clock := Clock(4), began=0)
    budget.start(is_decisive=True)
    clock.seconds += 96
    deadlines = budget.start(is_decisive=False)
    assert deadlines.of_all == 120 and deadlines.of_long_trials < clock.seconds


def test_a_verdict_that_decides_the_run_has_time_for_its_replays():
    budget = Budget(None, Clock(1000), began=0)
    budget.expect(replay_seconds=900, failure_seconds=10)
    deadlines = budget.start(is_decisive=True)
    assert deadlines.of_all > 1000 + 3 * 900 and deadlines.of_long_trials == inf


@pytest.mark.parametrize("is_decisive", [True, False])
def test_a_stated_budget_is_for_all_trials(is_decisive):
    budget = Budget(30, clock := Clock(1000), began=0)
    budget.start(is_decisive=True)
    clock.seconds += 10
    assert budget.start(is_decisive) == Deadlines(1030)
    assert Budget(0, clock, began=0).start(is_decisive) == Deadlines()


def test_spare_time_is_used_up():
    budget = Budget(None, Clock(100), began=0)
    assert [budget.can_spare(seconds) for seconds in (11, 6, 6, 4)] == [False, True, False, True]
