"""Long files between idle workers, and verdicts on idle workers: on a fake clock."""

import random

import pytest
from fakes import CRASHES, FAILS, HANDS_ON, HANGS, PASSES, Act

from testrunner import events
from testrunner.diagnosis.budget import Budget
from testrunner.diagnosis.excuses import RetryRules
from testrunner.diagnosis.failure_log import FailureLog
from testrunner.diagnosis.retry import Retrier
from testrunner.model.units import LONGEST_UNIT
from testrunner.model.verdicts import Verdict
from testrunner.reporting.text.progress import FileProgress, Progress

pytestmark = pytest.mark.quick


def long_file(count=20, act=PASSES, **others):
    return {f"t{n}": others.get(f"t{n}", act) for n in range(count)}


def with_verdicts(made):
    log = FailureLog(made.units)
    rules = RetryRules(
        Budget(None, made.pool.launcher.now, 0.0), (Verdict.FLAKY,), False, lambda *_: ""
    )
    retrier = Retrier(made.pool, made.setup, rules, made.events.append)
    return made.run(
        log,
        excuse=lambda: retrier.judge(log.failures),
        excuse_early=lambda: retrier.judge(log.take_early_failures()),
        has_early_failures=log.has_early_failures,
    )


def test_an_idle_worker_joins_a_long_file_and_each_keeps_the_order(world):
    made = world({"a": long_file()}).dividing()
    assert not made.run().has_failed
    first, second = ([int(test[4:]) for test in life.ran] for life in made.lives)
    assert sorted(first + second) == list(range(20))
    assert (first, second) == (sorted(first), sorted(second)) and len(second) > 7


def test_a_worker_joins_only_when_no_file_waits(world):
    made = world({"a": long_file(), "b": long_file(3), "c": long_file(3)}).dividing()
    made.run()
    assert [life.assignment.unit.file for life in made.lives] == ["a", "b", "c", "a"]


@pytest.mark.parametrize(
    "files",
    [
        {"a": long_file(3)},
        {"a": long_file(4, Act(seconds=0.25), t0=Act(seconds=30))},
        {"a": long_file(t0=HANDS_ON)},
        {"serial": long_file()},
    ],
    ids=["short", "only its first test is slow", "it hands something on", "serial"],
)
def test_a_file_stays_with_one_worker(world, files):
    (made := world(files).dividing()).run()
    assert len(made.lives) == 1


def test_a_file_that_hands_something_on_once_it_is_divided_is_checked_whole(world):
    (made := world({"a": long_file(t15=HANDS_ON)}).dividing()).run()
    assert [len(life.ran) for life in made.lives][2:] == [20]
    assert set(made.outcomes.values()) == {"passed"}


def test_no_worker_of_a_file_outlives_the_limit(world):
    made = world({"a": long_file(40, Act(seconds=50))}, slots=1).dividing()
    assert not made.run().has_failed and len(made.outcomes) == 40
    assert len(made.lives) == 4
    assert all(life.died - life.born < LONGEST_UNIT + 55 for life in made.lives)


@pytest.mark.parametrize("seed", range(60))
def test_each_test_has_one_outcome_whatever_happens_to_the_workers(world, seed):
    generator = random.Random(seed)
    acts = [PASSES] * 12 + [Act(seconds=4), FAILS, CRASHES, HANGS, HANDS_ON]
    files = {
        name: {f"{name}{n}": generator.choice(acts) for n in range(generator.randint(1, 40))}
        for name in "abc"[: generator.randint(1, 3)]
    }
    made = world(files, slots=generator.randint(1, 4), timeout=10).dividing()
    progress, limit = Progress(), generator.choice([0, 0, 2])
    progress.files = {name: FileProgress(0) for name in files}
    made.run(progress, max_failures=limit)
    assert set(made.outcomes) == {test for tests in files.values() for test in tests}
    assert limit or "not-run" not in made.outcomes.values()
    assert progress.files_done == len(files)
    assert [state.open_units for state in progress.files.values()] == [0] * len(files)


def test_a_verdict_does_not_wait_for_other_files(world):
    made = world({"a": {"slow": Act(seconds=100)}, "b": {"broken": FAILS}})
    assert with_verdicts(made).has_failed
    kinds = [(type(event), getattr(event, "file", "")) for event in made.events]
    assert kinds.index((events.TestJudged, "")) < kinds.index((events.TestFinished, "a"))


def test_a_test_that_fails_as_long_as_another_file_runs_is_judged_again(world, tmp_path):
    (tmp_path / "b").write_text("import socket")
    beside = lambda before: PASSES if made.lives[0].died else FAILS  # noqa: E731
    made = world({"a": {"holder": Act(seconds=100)}, "b": {"victim": beside}})
    assert not with_verdicts(made).has_failed
    judged = [event for event in made.events if isinstance(event, events.TestJudged)]
    assert [event.diagnosis.verdict for event in judged] == [Verdict.CONSISTENT, Verdict.FLAKY]


def test_a_divided_file_runs_to_its_end_before_its_failure_stops_the_run(world):
    made = world({"a": long_file(t1=FAILS, t19=Act(seconds=9)), "serial": {"late": PASSES}})
    made.dividing().run(keep_going=False)
    ended = [e for e in made.events if isinstance(e, events.UnitFinished | events.RunStopping)]
    assert isinstance(ended[2], events.RunStopping) and made.outcomes["late"] == "not-run"
