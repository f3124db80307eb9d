"""The contract of a work queue. Each kind has a subclass, with a `make` fixture."""

import random

import pytest

from testrunner.execution.work_queue import Work
from testrunner.model.units import Check, Unit
from testrunner.protocol.from_worker import ChangeHidden


def work(name, origin=None, **details):
    """`origin` is the work that it follows from."""
    claim = origin.unit.claim if origin else 0
    return Work(Unit(name, serial=name.startswith("serial"), claim=claim), **details)


def take_all(queue):
    return [taken.unit.file for taken in iter(lambda: queue.take(bool), None)]


class QueueContract:
    def test_work_keeps_its_order_and_serial_work_comes_last(self, make):
        queue = make(work("serial 1"), work("a"), work("serial 2"), work("b"))
        assert take_all(queue) == ["a", "b", "serial 1", "serial 2"]

    def test_work_that_is_refused_is_passed_and_keeps_its_place(self, make):
        queue = make(work("big"), work("a"), work("b"))
        assert queue.take(lambda offered: offered.unit.file != "big").unit.file == "a"
        assert take_all(queue) == ["big", "b"]

    def test_serial_work_does_not_pass_other_work_that_waits(self, make):
        assert make(work("a"), work("serial")).take(lambda offered: offered.unit.serial) is None

    def test_what_is_handed_back_goes_first_and_a_check_last(self, make):
        queue = make(work("a"), work("b"))
        taken = queue.take(bool)
        check = work("check", taken, check=ChangeHidden(Check.TESTS, ""))
        queue.finish(taken, [check, work("rest", taken)])
        assert take_all(queue) == ["rest", "b", "check"]

    def test_it_is_done_only_when_all_that_was_taken_is_finished(self, make):
        queue = make(work("a"))
        taken = queue.take(bool)
        assert not queue.is_done
        queue.finish(taken, [])
        assert queue.is_done

    @pytest.mark.parametrize("seed", range(30))
    def test_all_work_is_taken_or_withdrawn_exactly_once(self, make, seed):
        generator, numbers = random.Random(seed), iter(range(10_000))
        added, out, seen = [], [], []

        def new(origin=None):
            added.append(f"{generator.choice(['serial', 'a', 'a'])} {next(numbers)}")
            return work(added[-1], origin)

        queue = make(*(new() for _ in range(generator.randrange(30))))
        for _ in range(generator.randrange(80)):
            if out and generator.random() < 0.5:
                ended = out.pop(generator.randrange(len(out)))
                queue.finish(ended, [new(ended) for _ in range(generator.choice([0, 0, 1, 2]))])
            elif taken := queue.take(lambda _: generator.random() < 0.7):
                out.append(taken)
                seen.append(taken.unit.file)
        seen += [left.unit.file for left in queue.withdraw()]
        assert sorted(seen) == sorted(added)
        assert queue.is_done == (not out)

    def test_work_that_comes_up_goes_first_and_serial_work_leaves_it_dry(self, make):
        queue = make(work("long"), work("serial"))
        taken = queue.take(bool)
        assert queue.is_dry
        queue.add(work("joiner", taken))
        assert not queue.is_dry and take_all(queue) == ["joiner", "serial"]
