import random

import pytest

from testrunner.support.fewest import fewest

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("seed", range(100))
def test_exactly_the_needed_candidates_are_found(seed):
    generator = random.Random(seed)
    tiers = [tuple(f"{t}.{n}" for n in range(generator.choice([1, 5, 300]))) for t in range(4)]
    everything = [name for tier in tiers for name in tier]
    needed, tried = set(generator.sample(everything, generator.randint(1, 3))), []

    def works(group):
        tried.append(group)
        return needed <= set(group)

    assert set(fewest(tiers, works, 40)) == needed and len(tried) < 60


@pytest.mark.parametrize("seed", range(30))
def test_a_candidate_that_spoils_the_trial_is_got_around(seed):
    tier = tuple(map(str, range(16)))
    needed, spoiler = random.Random(seed).sample(tier, 2)
    assert fewest([tier], lambda group: needed in group and spoiler not in group, 40) == (needed,)


def test_nothing_is_named_that_was_not_seen_to_work():
    assert fewest([("a", "b"), ("c",)], lambda group: False, 40) is None
