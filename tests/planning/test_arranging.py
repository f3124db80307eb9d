"""Units that follow an order which was made for the whole suite."""

import random

import pytest

from testrunner.model import Unit, whole_files
from testrunner.planning.arranging import in_turn, pieces

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("seed", range(30))
def test_pieces_run_exactly_the_order_as_far_as_the_units_have_it(seed):
    draw = random.Random(seed)
    order = [f"{file}.py::Test{n % 3}::test_{n}" for file in "abcd" for n in range(7)]
    order = draw.sample(order, draw.randrange(len(order) + 1))
    everything = [part for file in "abc" for part in Unit(f"{file}.py").sliced(draw.randint(1, 3))]
    units = draw.sample(everything, draw.randrange(len(everything) + 1))

    arranged = in_turn(pieces(units, order), slots=2)

    own = [t for t in order if any(t.startswith(u.file) and u.takes(t) for u in units)]
    assert [test for unit in arranged for test in unit.tests] == own
    assert sorted(test for unit in whole_files(arranged) for test in unit.tests) == sorted(own)
    for file in {unit.file for unit in arranged}:
        slots = [unit.slot for unit in arranged if unit.file == file]
        assert len(slots) == 1 or set(slots) in ({0}, {1})
