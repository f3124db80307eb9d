"""Cuts an order that has an effect on the victim down to the steps that are needed for it.

The effect, a "hit", is the failure of a victim or the pass of a brittle test. Alone it never
happens, so one hit is proof, while a miss may be luck.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from testrunner.diagnosis.evidence import RISK_OF_A_WRONG_NAME, misses_needed
from testrunner.diagnosis.proof import Prover
from testrunner.diagnosis.suspects import cleaner_candidates, ranked_suspects
from testrunner.diagnosis.trials import Lab, Mode, Order, Trace, Trial, is_import, spread
from testrunner.diagnosis.verdict import Arm, IsHit
from testrunner.ids import TestId
from testrunner.model.verdicts import Diagnosis

_MOST_REPEATS = 16
_HITS_FOR_A_RATE, _MOST_FOR_A_RATE = 8, 200
_MOST_CLEANERS = 4
_CHANCE_OF_MISSING = 0.005


class Search:
    def __init__(self, lab: Lab, arms: Sequence[Arm], is_hit: IsHit, hint: str) -> None:
        """Each arm has hit, and the last is the shortest. `hint` is the text of the failure."""
        arm = arms[-1]
        self.smallest = arm.order  # Only an order that has hit in a fresh worker is put here.
        self.on_smaller: Callable[[Order], object] | None = None
        self.probes = len(arms)
        self._lab = lab
        self._mode = arm.mode
        self._arm = arm
        self._is_hit = is_hit
        self._hint = hint
        self._repeats = _repeats(arm.count(is_hit), len(arm.trials))
        self._hits = {arm.order: next(filter(is_hit, arm.trials))}
        self._misses: dict[Order, int] = {(): _MOST_REPEATS}
        # Whether each trial in a fresh worker has hit, by order.
        self._record: defaultdict[Order, list[bool]] = defaultdict(list)
        self._record.update((each.order, list(map(is_hit, each.trials))) for each in arms)
        self._first_traces = next(filter(is_hit, arms[0].trials)).traces
        self._masking: list[str] = []  # Steps after which a sweep's hits stopped.
        self._is_confirming = False

    def minimise(self) -> None:
        self._try_suspects()
        if len(self.smallest) > 2:
            self._by_checkpoints()
        self._by_halves()

    def confirm(self) -> bool:
        """The answer has hit in a fresh worker. Each of its steps has to be shown necessary.

        A miss by luck can only have left too many steps in, and one hit without a step removes it.
        """
        self._is_confirming = True
        repetitions = [self.smallest] * 3 if len(self.smallest) > 1 else []
        control = self._run([*repetitions, ()])[-1]
        if self._is_hit(control) or not self._learn_the_rate():
            return False
        if not self._always_hits:
            self._repeats = max(self._repeats, _repeats(*self._rate))
            self._by_halves()
        while len(self.smallest) > 1:
            needed = misses_needed(*self._rate, RISK_OF_A_WRONG_NAME)
            fewer = (x for x in _each_without_one(self.smallest) if self._ever_hits(x, needed))
            order = next(fewer, None)
            if order is None:
                break
            self._shrink_to(order)
        # The trials alone so far may be the lucky ones for which a flaky test has got here.
        return self._always_hits or not self._ever_hits(())

    def culprits(self, victim: str) -> Order:
        """A test only stands in for its file or its class if their set-up is enough."""
        culprits = list(self.smallest)
        for index, step in enumerate(self.smallest):
            for wider in _wider_steps(step, victim):
                if self._ever_hits((*culprits[:index], wider, *culprits[index + 1 :])):
                    culprits[index] = wider
                    break
        return tuple(dict.fromkeys(culprits))

    @property
    def _rate(self) -> tuple[int, int]:
        """The hits and the trials of the answer, and of the longer orders that have hit."""
        steps = set(self.smallest)
        records = [r for order, r in self._record.items() if any(r) and steps.issubset(order)]
        return sum(map(sum, records)), sum(map(len, records))

    @property
    def _always_hits(self) -> bool:
        hits, trials = self._rate
        return hits == trials

    def _learn_the_rate(self) -> bool:
        """Measure how often an unsteady answer hits, since that decides what a miss proves.

        Returns False if it hits too seldom for that.
        """
        own = self._record[self.smallest]
        while not self._always_hits and sum(own) < _HITS_FOR_A_RATE:
            if len(own) >= _MOST_FOR_A_RATE:
                return False
            self._run([self.smallest] * self._lab.width)
        return True

    def _ever_hits(self, order: Order, needed: int | None = None) -> bool:
        """Try the order until it hits, or has missed too often for that to be luck."""
        record = self._record[order]
        needed = needed or misses_needed(*self._rate)
        while not any(record) and len(record) < needed:
            self._run([order] * min(self._lab.width, needed - len(record)))
        return any(record)

    def _shrink_to(self, order: Order) -> None:
        self.smallest = order
        if self.on_smaller:
            self.on_smaller(order)

    def explain(self, found: Diagnosis, alone: Trial) -> Diagnosis:
        """Add to the diagnosis the state through which its culprits act."""
        repeats = 1 if self._always_hits else misses_needed(*self._rate)
        prover = Prover(self._lab, self._mode, found.culprits, alone, repeats)
        return prover.explain(found, self._hits[self.smallest].traces)

    def cleaners(self, more: Sequence[str] = ()) -> Order:
        """Tests that take the effect away when they run between the culprits and the victim."""
        named = cleaner_candidates(self._first_traces, self._hits[self.smallest].traces)
        unique = dict.fromkeys([*more, *self._masking, *named])
        candidates = [step for step in unique if step not in self.smallest][:_MOST_CLEANERS]
        return tuple(step for step in candidates if self._cleans(step))

    def _cleans(self, step: str) -> bool:
        order = (*self.smallest, step)
        (first,) = self._run([order])
        return (first.passed or first.failure is not None) and not self._ever_hits(order)

    def _try_suspects(self) -> None:
        traces: Sequence[Trace] = self._hits[self.smallest].traces
        for suspects in ranked_suspects(self.smallest, traces, self._hint):
            if len(suspects) < len(self.smallest) and self._first_hit([suspects]):
                return

    def _by_checkpoints(self) -> None:
        """Shorten the order by sweeps. A fork shares its worker's files, so it only gives leads."""
        head = self.smallest
        tail: Order = ()
        while len(head) > 2:
            index = self._last_onset(head, tail)
            if index is None:
                return
            head, tail = head[:index], (head[index], *tail)
            if self._first_hit([tail]) or not self._first_hit([head + tail]):
                return

    def _last_onset(self, head: Order, tail: Order) -> int | None:
        """The index of the step after which the victim, behind `tail`, begins to hit for good."""
        low, high = sum(map(is_import, head)), len(head)
        start = 0  # The run begins here, since the steps before have proved needless.
        while high - low > 1:
            cuts = spread(low, high)
            hits = self._sweep(head[start:high], [cut - start for cut in cuts], tail)
            if hits is None:
                return None
            self._masking += [
                head[a]
                for a, b, was, now in zip(cuts, cuts[1:], hits, hits[1:], strict=False)
                if was and not now and b - a == 1
            ]
            misses = [index for index, hit in enumerate(hits) if not hit]
            if not misses or misses[-1] == len(cuts) - 1:
                return None
            low, high = cuts[misses[-1]], cuts[misses[-1] + 1]
            if high - low > 1 and low > start and self._first_hit([head[low:high] + tail]):
                start = low
        return low if low < high else None

    def _sweep(self, head: Order, cuts: list[int], tail: Order) -> list[bool] | None:
        repeats = self._repeats
        is_as_tried = head == self._arm.order and not tail and repeats == 1
        known = self._arm.by_prefix if is_as_tried else {}
        trials: list[Trial] | None
        if all(cut in known for cut in cuts):
            trials = [known[cut] for cut in cuts]
        else:
            trials = self._lab.sweep(head, sorted(cuts * repeats), tail, self._mode)
        if trials is None:
            return None
        self.probes += len(trials)
        groups = (trials[start : start + repeats] for start in range(0, len(trials), repeats))
        return [any(map(self._is_hit, group)) for group in groups]

    def _by_halves(self) -> None:
        """Delta debugging. It drops from the front, so a polluter that is masked is never named."""
        needed: Order = ()
        rest = self.smallest
        while rest and not self._first_hit([needed]):
            low, high = 0, len(rest)  # With rest[low:] it hits, and with rest[high:] it does not.
            while high - low > 1:
                cuts = spread(low, high, self._lab.width + 1)[-2:0:-1]
                found = self._first_hit([needed + rest[cut:] for cut in cuts])
                if found:
                    low = len(needed) + len(rest) - len(found)
                high = min(cut for cut in (*cuts, high) if cut > low)
            needed, rest = (*needed, rest[low]), rest[low + 1 :]

    def _first_hit(self, orders: list[Order]) -> Order | None:
        for start in range(0, len(orders), self._lab.width):
            batch = orders[start : start + self._lab.width]
            while not any(order in self._hits for order in batch):
                unsure = [order for order in batch if self._misses.get(order, 0) < self._repeats]
                if not unsure:
                    break
                for order, trial in zip(unsure, self._run(unsure), strict=True):
                    if not self._is_hit(trial):
                        self._misses[order] = self._misses.get(order, 0) + 1
            if found := next((order for order in batch if order in self._hits), None):
                if len(found) < len(self.smallest):
                    self._shrink_to(found)
                return found
        return None

    def _run(self, orders: list[Order]) -> list[Trial]:
        trials: list[Trial] = []
        for start in range(0, len(orders), self._lab.width):
            trials += self._lab.run(orders[start : start + self._lab.width], self._mode)
        for order, trial in zip(orders, trials, strict=True):
            self._record[order].append(self._is_hit(trial))
            if self._is_hit(trial):
                self._hits.setdefault(order, trial)
        if not self._is_confirming:
            self.probes += len(trials)
        return trials


def part_that_hits(lab: Lab, order: Order, is_hit: IsHit, parts: int) -> tuple[Order, Order] | None:
    """The longest beginning of the order after which it hits, and the steps that follow it."""
    cuts = spread(sum(map(is_import, order)), len(order), parts)
    trials = lab.sweep(order, cuts, (), Mode.AS_RUN)
    if trials is None:
        cuts = [len(order)]
        trials = lab.run([order], Mode.AS_RUN)
    failing = [index for index, trial in enumerate(trials) if is_hit(trial)]
    if not failing:
        return None
    end = cuts[failing[-1]]
    following = [*cuts, len(order)][failing[-1] + 1]
    return order[:end], order[end:following]


def _repeats(hits: int, trials: int) -> int:
    """How many misses in a row show that an order has no effect."""
    if hits == trials:
        return 1
    rate = hits / (trials + 2)  # This errs on the low side.
    return min(_MOST_REPEATS, math.ceil(math.log(_CHANCE_OF_MISSING) / math.log(1 - rate)))


def _each_without_one(order: Order) -> Iterator[Order]:
    return (order[:index] + order[index + 1 :] for index in range(len(order)))


def _wider_steps(step: str, victim: str) -> list[str]:
    scopes = map(str, TestId.parse(step).scopes[:-1])
    return [scope for scope in scopes if not victim.startswith(f"{scope}::")]
