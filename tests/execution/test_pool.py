"""The pool, on a fake clock and with fake workers."""

import itertools
import random
from dataclasses import replace
from functools import partial

import pytest
from fakes import CRASHES, FAILS, HANGS, MIB, PASSES, Act

from testrunner import events
from testrunner.diagnosis.budget import Budget
from testrunner.diagnosis.excuses import FLAKY_CRASH, RetryRules
from testrunner.diagnosis.failure_log import FailureLog
from testrunner.diagnosis.retry import Retrier
from testrunner.execution.devices import Devices
from testrunner.execution.leases import Leases
from testrunner.model.verdicts import Verdict

pytestmark = pytest.mark.quick


def fails_once():
    attempts = itertools.count()
    return lambda before: PASSES if next(attempts) else FAILS


def with_verdicts(made, budget=None, **policy):
    log = FailureLog(made.units)
    rules = RetryRules(
        Budget(budget, made.pool.launcher.now, 0.0),
        (Verdict.FLAKY, FLAKY_CRASH),
        False,
        lambda *_: "",
    )
    retrier = Retrier(made.pool, made.setup, rules, made.events.append)
    return made.run(log, excuse=partial(retrier.judge, log.failures), **policy)


def verdicts(made):
    judged = (event for event in made.events if isinstance(event, events.TestJudged))
    return {event.id.partition("::")[2]: event.diagnosis.verdict.value for event in judged}


def stops(made):
    return [event.reason for event in made.events if isinstance(event, events.RunStopping)]


def test_slots_are_filled_and_serial_work_is_alone(world):
    made = world({name: {name: PASSES} for name in ("serial", "a", "b", "c")})
    assert not made.run().has_failed
    assert [life.assignment.unit.file for life in made.lives] == ["a", "b", "c", "serial"]
    assert made.most_at_once() == 2
    assert made.beside(made.lives[-1]) == []


@pytest.mark.parametrize(("act", "outcome"), [(HANGS, "timeout"), (CRASHES, "crashed")])
def test_a_new_worker_finishes_the_file_of_one_that_is_lost(world, act, outcome):
    made = world({"a": {"first": PASSES, "bad": act, "last": PASSES}}, timeout=5)
    assert made.run().has_failed
    assert made.outcomes == {"first": "passed", "bad": outcome, "last": "passed"}
    assert made.lives[1].assignment.unit.tests == ("a::last",)


def test_a_timeout_is_enforced_while_another_failure_is_retried(world):
    made = world({"a": {"flaky": fails_once()}, "b": {"slow": Act(seconds=4)}}, timeout=2)
    assert with_verdicts(made, max_failures=1).has_failed
    assert made.outcomes["slow"] == "timeout"
    assert made.lives[1].died - made.lives[1].born < 4


def test_a_timeout_counts_although_the_controller_was_held_up(world):
    made = world({"a": {"slow": Act(seconds=4), "next": PASSES}}, timeout=2)

    def hold_up():
        made.on_tick = lambda: None
        made.pass_time(60)

    made.on_tick = hold_up
    assert made.run().has_failed
    assert made.outcomes == {"slow": "timeout", "next": "passed"}


@pytest.mark.parametrize("seconds_again", [3, 0], ids=["sampled", "between two samples"])
def test_a_retry_has_the_memory_limit_of_the_first_attempt(world, seconds_again):
    seconds = itertools.chain([3], itertools.repeat(seconds_again))
    big = {"big": lambda _: Act(seconds=next(seconds), memory=400 * MIB)}
    made = world({"a": big, "b": {"long": Act(seconds=500)}}, memory_limit=200 * MIB)
    assert with_verdicts(made, max_failures=1).has_failed
    assert made.outcomes["big"] == "crashed"
    assert verdicts(made)["big"] != "flaky"


def test_a_retry_that_must_be_alone_waits_and_keeps_its_budget(world):
    memory = itertools.chain([400 * MIB], itertools.repeat(0))
    files = {"a": {"big": lambda _: Act(memory=next(memory))}, "b": {"long": Act(seconds=500)}}
    made = world(files, memory_limit=200 * MIB)
    assert not with_verdicts(made, budget=60, max_failures=1).has_failed
    assert all(made.beside(life) == [] for life in made.lives if life.assignment.probe)


def test_retries_take_slots_and_leases_like_any_work(world, tmp_path):
    ids = ("0", "1")
    cards = Devices(2, visibility=("CARDS",), keeps_order=True, ids=ids, identities=ids)
    leases = Leases("npu", cards, 1, str(tmp_path / "leases"))
    files = {name: {f"{name}1": fails_once(), f"{name}2": Act(seconds=50)} for name in "ab"}
    made = world(files, slots=3, leases=leases)
    assert not with_verdicts(made, max_failures=2).has_failed
    assert made.most_at_once() == 2
    assert sorted(made.outcomes.values()) == ["failed", "failed", "passed", "passed"]


def test_at_the_limit_a_worker_gives_way_to_the_verdict(world):
    made = world({x: {x: FAILS, **{f"{x}{n}": PASSES for n in range(50)}} for x in "ab"})
    assert with_verdicts(made, max_failures=2).has_failed
    assert list(made.outcomes.values()).count("not-run") > 70
    assert stops(made) == ["2 failures, and that is the limit"]


def test_an_excused_failure_does_not_stop_the_run(world):
    made = world({"a": {"flaky": fails_once(), "after": PASSES}, "b": {"b": PASSES}}, slots=1)
    assert not with_verdicts(made, max_failures=1, keep_going=False).has_failed
    assert made.outcomes == {"flaky": "failed", "after": "passed", "b": "passed"}
    assert made.most_at_once() == 1


def test_without_keep_going_a_failed_file_is_finished_and_the_rest_named(world):
    made = world({"a": {"bad": CRASHES, "after": PASSES}, "b": {"b": PASSES}}, slots=1)
    assert with_verdicts(made, keep_going=False).has_failed
    assert made.outcomes == {"bad": "crashed", "after": "passed", "b": "not-run"}
    assert stops(made) == ["a file failed; --keep-going runs the rest"]


def test_an_interrupt_ends_the_run_and_its_probes(world):
    made = world({"a": {"bad": FAILS}, "b": {"long": HANGS}, "c": {"c": PASSES}})

    def interrupt_a_probe():
        if made.lives[-1].assignment.probe:
            made.pool.interrupts.count, made.pool.interrupts.reason = 1, "got SIGINT"

    made.on_tick = interrupt_a_probe
    with_verdicts(made, max_failures=1)
    assert made.outcomes == {"bad": "failed", "long": "not-run"}
    assert (verdicts(made), stops(made)) == ({"bad": "inconclusive"}, ["got SIGINT"])


def test_a_long_test_is_mentioned(world):
    made = world({"a": {"long": Act(seconds=130)}})
    made.run()
    assert [e.subject for e in made.events if isinstance(e, events.StillRunning)] == ["a::long"] * 2


def test_verdicts_and_culprits_come_through_the_pool(world):
    made = world(
        {
            "a": {
                "polluter": PASSES,
                "bystander": PASSES,
                "victim": lambda before: FAILS if "a::polluter" in before else PASSES,
                "broken": FAILS,
                "flaky": fails_once(),
            }
        }
    )
    with_verdicts(made, budget=0)
    assert verdicts(made) == {"victim": "order-dependent", "broken": "consistent", "flaky": "flaky"}
    found = (e.diagnosis.culprits for e in made.events if isinstance(e, events.TestJudged))
    assert list(filter(None, found)) == [("a::polluter",)]


@pytest.mark.parametrize("seed", range(60))
def test_any_suite_has_one_outcome_a_test_and_no_failure_lost(world, seed):
    generator = random.Random(seed)
    kinds = [lambda: PASSES] * 8 + [fails_once, lambda: FAILS, lambda: CRASHES, lambda: HANGS]
    files = {
        f"{generator.choice(['serial', 'a', 'a'])}{file}": {
            f"{file}.{n}": generator.choice(kinds)() for n in range(generator.randrange(1, 4))
        }
        for file in range(generator.randrange(1, 5))
    }
    made = world(files, slots=generator.choice([1, 2, 3]), timeout=2)
    policy = {"max_failures": generator.choice([0, 1, 2]), "keep_going": generator.random() < 0.5}
    batch = with_verdicts(made, **policy)
    acts = {name: act for tests in files.values() for name, act in tests.items()}
    assert made.outcomes.keys() == acts.keys()
    assert batch.has_failed == any(act in (FAILS, CRASHES, HANGS) for act in acts.values())
    assert batch.has_failed or "not-run" not in made.outcomes.values()
    assert made.most_at_once() <= made.pool.slots
    alone = (x for x in made.lives if x.assignment.unit.serial and x.assignment.task.runs_tests)
    assert not any(map(made.beside, alone))


def test_workers_beside_each_other_have_different_slots(world):
    made = world({f"{n}.py": {"test": Act(seconds=1 + n % 3)} for n in range(9)}, slots=3)
    made.run()
    assert {life.assignment.placement.slot for life in made.lives} == {0, 1, 2}
    for life in made.lives:
        assert life.assignment.placement.slot not in [
            other.assignment.placement.slot for other in made.beside(life)
        ]


def test_work_that_waits_for_one_slot_keeps_no_other_idle(world):
    made = world({f"{n}.py": {f"test_{n}": PASSES} for n in range(21)})
    made.units = [replace(unit, slot=1) for unit in made.units[:20]] + made.units[20:]
    made.run()
    assert [life.assignment.placement.slot for life in made.lives] == [1, 0] + [1] * 19
