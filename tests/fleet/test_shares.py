"""How much of a running unit is given away."""

import random

import pytest

from testrunner.execution.division import Division
from testrunner.fleet.messages import Demand
from testrunner.fleet.shares import shares
from testrunner.protocol.from_worker import Divisible
from testrunner.protocol.places import Cursor

pytestmark = pytest.mark.quick


def test_one_long_unit_is_spread_so_that_all_end_together():
    assert shares(1000, 1, 5, Demand(3, 1_000_000, 1)) == pytest.approx([248.75] * 3)


@pytest.mark.parametrize(
    ("work", "demand"),
    [(1000, Demand(0, 1_000_000, 1)), (8, Demand(9, 8000, 1)), (50, Demand(1, 1_000_000, 2))],
    ids=["nobody is idle", "a start costs more", "another unit is longer"],
)
def test_nothing_is_given(work, demand):
    assert shares(work, 1, 5, demand) == []


@pytest.mark.parametrize("seed", range(100))
def test_giving_never_makes_the_end_later(seed):
    generator = random.Random(seed)
    units = [(generator.expovariate(0.01), generator.randint(1, 3)) for _ in range(5)]
    total, members = map(sum, zip(*units, strict=True))
    demand = Demand(generator.randint(1, 50), round(1000 * total), members)
    start_up = generator.choice([0, 1, 5, 20])
    for work, workers in units:
        given = shares(work, workers, start_up, demand)
        assert len(given) <= demand.idle and sum(given) < work
        assert all(0 < share + start_up < work / workers for share in given)


@pytest.mark.parametrize("seed", range(50))
def test_each_test_goes_to_one_worker_or_one_gift(seed, tmp_path):
    generator, cursor = random.Random(seed), Cursor(str(tmp_path / "cursor"))
    tests = [f"t{n}" for n in range(generator.randint(2, 200))]
    inner = generator.sample(range(1, len(tests)), generator.randrange(len(tests)))
    cuts = (0, *sorted(inner), len(tests))
    division, unheard, taken = Division(Divisible(cursor, cuts), tests, False), [], []
    for _ in range(40):
        if generator.random() < 0.2:
            taken += division.give(generator.random() / 2)
        elif (number := cursor.advance()) < len(cuts) - 1:
            unheard.append(cuts[number : number + 2])
        while unheard and generator.random() < 0.5:
            taken += division.take(1, *unheard.pop(0))
    taken += [test for piece in unheard for test in division.take(1, *piece)]
    assert sorted(taken + division.close()) == sorted(tests)
