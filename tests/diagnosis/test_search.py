"""Verdicts and the search, against generated models of dependence."""

import random
from collections import Counter

import pytest

from testrunner.diagnosis.case import diagnose
from testrunner.diagnosis.trials import Mode, Stopped, Trace, Trial
from testrunner.diagnosis.verdict import Case
from testrunner.model.verdicts import Verdict

pytestmark = pytest.mark.quick

VICTIM = "f.py::victim"


class Model:
    """Tests turn switches on and off, and the victim reacts once `needed` are all on."""

    def __init__(self, seed, size, needed=1, rate=1.0, brittle=False, noise=0):
        self.random = generator = random.Random(seed)
        self.order = tuple(f"f.py::test_{number}" for number in range(size))
        self.width = generator.choice([1, 2, 4])
        self.forks, self.traces = generator.random() < 0.7, generator.random() < 0.5
        self.needed, self.rate, self.brittle = set(range(needed)), rate, brittle
        chosen = generator.sample(self.order, needed + noise)
        self.effects = {test: (switch, True) for switch, test in enumerate(chosen)}
        self.culprits = tuple(sorted(chosen[:needed], key=self.order.index))
        self.budget, self.fresh, self.steps = float("inf"), 0, 0

    def trial(self, order):
        on, traces = set(), []
        for switch, value, test in ((*self.effects[t], t) for t in order if t in self.effects):
            if (switch in on) != value:
                traces.append(Trace(test, f"switch {switch}", value))
            on.add(switch) if value else on.discard(switch)
        reacts = self.needed <= on and self.random.random() < self.rate
        passed = reacts == self.brittle
        return Trial(passed, None if passed else "boom", 0.1, tuple(traces) * self.traces)

    def run(self, orders, mode):
        assert len(orders) <= self.width
        self.fresh += len(orders)
        self.steps += sum(map(len, orders))
        if self.fresh > self.budget:
            raise Stopped("the budget is spent")
        return [self.trial(order) for order in orders]

    def sweep(self, head, cuts, tail, mode):
        self.steps += max(cuts)
        return [self.trial(head[:cut] + tail) for cut in cuts] if self.forks else None

    def witness(self, culprits, mode, proof):
        return Trial()

    def diagnose(self, **more):
        return diagnose(self, Case(VICTIM, self.order, False, "boom", **more))


@pytest.mark.parametrize("seed", range(150))
def test_exactly_the_needed_tests_are_named(seed):
    generator = random.Random(seed)
    size, brittle = generator.choice([7, 30, 400]), seed % 5 == 0
    model = Model(seed, size, generator.randint(1, 3), brittle=brittle, noise=seed % 4)
    found = model.diagnose()
    assert found.verdict is (Verdict.BRITTLE if brittle else Verdict.ORDER_DEPENDENT)
    assert found.culprits == model.culprits


@pytest.mark.parametrize("seed", range(60))
def test_the_polluter_after_the_last_cleaner_is_named(seed):
    model = Model(seed, 20)
    masked, cleaner, polluter = sorted(model.random.sample(model.order, 3), key=model.order.index)
    model.effects = {masked: (0, True), cleaner: (0, False), polluter: (0, True)}
    found = model.diagnose()
    assert found.culprits == (polluter,)
    assert found.cleaners == ((cleaner,) if model.forks or model.traces else ())


@pytest.mark.parametrize(("once_in", "least_solved"), [(2, 180), (4, 170), (6, 150)])
def test_a_victim_that_fails_only_sometimes_gets_its_polluter_or_none(once_in, least_solved):
    answers = Counter()
    for seed in range(200):
        model = Model(seed, 60, rate=1 / once_in)
        found = model.diagnose(is_search=True)
        assert found.verdict is not Verdict.FLAKY
        answers[found.culprits == model.culprits if found.culprits else None] += 1
    assert answers[True] >= least_solved and not answers[False], answers


@pytest.mark.parametrize("size", [0, 12])
def test_a_coin_flip_is_flaky_and_not_blamed_on_order(size):
    verdicts = Counter()
    for seed in range(2000):
        model = Model(seed, size, needed=0, rate=0.5)
        whole = (*model.order, "f.py::test_left_out")
        verdicts[model.diagnose(whole=lambda whole=whole: whole, tries_cold=True).verdict] += 1
    assert verdicts[Verdict.FLAKY] >= 1900
    assert verdicts[Verdict.ORDER_DEPENDENT] + verdicts[Verdict.BRITTLE] <= 10


def test_a_recorded_leak_takes_few_probes_and_forks_spare_the_replays():
    for seed in range(20):
        model = Model(seed, 1000)
        model.traces = True
        assert model.diagnose().probes <= 4
        assert model.steps < 1100 or not model.forks
        model = Model(seed, 1000)
        model.traces, model.forks = False, True
        assert model.diagnose().culprits == model.culprits
        assert model.steps < 2300


@pytest.mark.parametrize("seed", range(40))
def test_a_spent_budget_leaves_an_order_that_fails(seed):
    model = Model(seed, 300, needed=2)
    model.budget, model.traces = seed, False
    found = model.diagnose()
    assert found.is_cut_short or found.culprits == model.culprits
    if found.verdict is not Verdict.INCONCLUSIVE:
        assert set(model.culprits) <= set(found.order)


class Scripted:
    width = 1

    def __init__(self, alone, replay, whole="boom", cold=None):
        self.endings = {"alone": alone, "replay": replay, Mode.NO_RESET: whole}
        self.endings[Mode.REFERENCE] = cold or whole
        self.endings[Mode.UNWATCHED] = whole

    def run(self, orders, mode):
        key = None if mode is Mode.AS_RUN or (mode is Mode.NO_RESET and not orders[0]) else mode
        ending = self.endings[key or ("replay" if orders[0] else "alone")]
        return [Trial(ending == "pass", None if ending in ("pass", "skip") else ending)]

    def sweep(self, *_):
        return None

    def witness(self, *_):
        return Trial()


@pytest.mark.parametrize(
    ("endings", "verdict"),
    [
        (("boom", "boom"), "consistent"),
        (("boom", "pass"), "brittle"),
        (("pass", "boom"), "order-dependent"),
        (("pass", "pass"), "flaky"),
        (("boom", "boom", "pass"), "brittle"),
        (("boom", "boom", "boom", "pass"), "inconclusive"),
        (("other", "boom"), "inconclusive"),
        (("pass", "other"), "inconclusive"),
        (("pass", "skip"), "inconclusive"),
        (("skip", "skip"), "inconclusive"),
    ],
)
def test_the_table_of_verdicts(endings, verdict):
    order = ("f.py::test_a",)
    case = Case(VICTIM, order, True, "boom", whole=lambda: order, tries_cold=True)
    assert diagnose(Scripted(*endings), case).verdict == verdict


@pytest.mark.parametrize("alone", ["pass", "boom", "other", "skip"])
@pytest.mark.parametrize("replay", ["boom", "other"])
@pytest.mark.parametrize("as_under_pytest", ["pass", "boom", "skip"])
def test_only_a_pass_as_under_pytest_makes_it_the_runners_doing(alone, replay, as_under_pytest):
    order, verdicts = ("f.py::test_a",), set(Verdict) - {Verdict.FLAKY, Verdict.CONSISTENT}
    case = Case(VICTIM, order, True, "boom", whole=lambda: order, may_be_own=verdicts)
    found = diagnose(Scripted(alone, replay, as_under_pytest), case)
    assert found.is_own_doing == (as_under_pytest == "pass")


@pytest.mark.parametrize("seconds", [0.1, 3.0], ids=["quick", "slow to import"])
def test_a_test_that_fails_alone_as_it_did_needs_no_replay(seconds):
    model = Model(0, 50)
    model.forks, model.trial = True, lambda order: Trial(failure="boom", seconds=seconds)
    found = model.diagnose(is_replayed=True)
    assert (found.verdict, model.steps) == (Verdict.CONSISTENT, 0)
    assert model.fresh == 1
