"""How long a run may spend on its failures.

A verdict that decides the exit code gets the time that it needs. All else only explains a run
whose end is known, and gets a share of the run's own time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

_FOR_THE_EXIT_CODE = 300.0
# So that a quick run names its culprits too. Only short trials may use more than the share.
_LEAST = 20.0
SHORT_TRIAL = 1.0  # Seconds of tests.
# For trials that add to a verdict's evidence, where the tests are quick.
_SPARE_SHARE, _LEAST_SPARE = 0.1, 1.0


@dataclass(frozen=True)
class Deadlines:
    of_all: float = inf
    of_long_trials: float = inf  # One that would end later is not begun.


@dataclass
class Budget:
    stated: float | None  # Seconds for all trials. 0 is no limit.
    now: Callable[[], float]
    began: float
    share: float = 0.25

    def __post_init__(self) -> None:
        self._spent = {True: 0.0, False: 0.0}  # By whether the trials were decisive.
        self._running: tuple[bool, float] | None = None  # That, and since when.
        self._spare_spent = self._longest_replay = self._slowest_failure = 0.0

    def expect(self, replay_seconds: float, failure_seconds: float) -> None:
        self._longest_replay = max(self._longest_replay, replay_seconds)
        self._slowest_failure = max(self._slowest_failure, failure_seconds)

    def start(self, is_decisive: bool) -> Deadlines:
        """The time until the next `start` or `stop` is spent, on trials of that kind."""
        self.stop()
        now, spent = self.now(), sum(self._spent.values())
        self._running = is_decisive, now
        if self.stated is not None:
            return Deadlines(now + (self.stated or inf) - spent)
        left_of_share = self.share * self._run_seconds - spent
        if is_decisive:
            # Enough for a verdict on a long file, and not for waiting out a hang again and again.
            needed = _FOR_THE_EXIT_CODE + 4 * self._longest_replay + 2 * self._slowest_failure
            return Deadlines(now + max(needed - self._spent[True], left_of_share))
        return Deadlines(now + max(_LEAST - self._spent[False], left_of_share), now + left_of_share)

    def stop(self) -> None:
        if self._running:
            is_decisive, since = self._running
            self._spent[is_decisive] += self.now() - since
        self._running = None

    def can_spare(self, seconds: float) -> bool:
        """For tests in trials that a verdict could do without. If it can, they are used up."""
        if self.stated is not None:
            spare = _SPARE_SHARE * (self.stated or inf)
        else:
            spare = _SPARE_SHARE * self._run_seconds
        if self._spare_spent + seconds > max(_LEAST_SPARE, spare):
            return False
        self._spare_spent += seconds
        return True

    @property
    def _run_seconds(self) -> float:
        """So far, without the trials."""
        end = self._running[1] if self._running else self.now()
        return end - self.began - sum(self._spent.values())
