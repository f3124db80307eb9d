"""How long a run may spend on its failures.

A verdict that decides the exit code gets the time that it needs. All else only explains a run
whose end is known, and gets a share of the run's own time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from testrunner.support.records import frozen

_FOR_THE_EXIT_CODE = 300.0
# A quick run gets this much, to name its culprits too. Only short trials may exceed the share.
_LEAST = 20.0
SHORT_TRIAL = 1.0  # Seconds of tests.
# Trials that only add to a verdict's evidence get this share of the run, or else so many seconds.
_SPARE_SHARE = 0.1
_LEAST_SPARE = 1.0


@frozen
class Deadlines:
    of_all: float = inf
    of_long_trials: float = inf  # A long trial that would end later is not begun.


@dataclass
class Budget:
    stated: float | None  # Seconds for all trials. 0 is no limit.
    now: Callable[[], float]
    began: float
    share: float = 0.25

    def __post_init__(self) -> None:
        self._spent_on_decisive = 0.0
        self._spent_on_others = 0.0
        self._spare_spent = 0.0
        self._running_since: float | None = None  # When the present trials began, if any run.
        self._is_decisive = False  # Whether the present trials decide the exit code.
        self._longest_replay = 0.0
        self._slowest_failure = 0.0

    def expect(self, replay_seconds: float, failure_seconds: float) -> None:
        self._longest_replay = max(self._longest_replay, replay_seconds)
        self._slowest_failure = max(self._slowest_failure, failure_seconds)

    def start(self, is_decisive: bool) -> Deadlines:
        """Charge the time until the next `start` or `stop` to trials of this kind."""
        self.stop()
        now = self.now()
        spent = self._spent
        self._running_since = now
        self._is_decisive = is_decisive
        if self.stated is not None:
            return Deadlines(now + (self.stated or inf) - spent)
        left_of_share = self.share * self._run_seconds - spent
        if is_decisive:
            # Enough for a verdict on a long file, and not for waiting out a hang again and again.
            needed = _FOR_THE_EXIT_CODE + 4 * self._longest_replay + 2 * self._slowest_failure
            return Deadlines(now + max(needed - self._spent_on_decisive, left_of_share))
        left_of_least = _LEAST - self._spent_on_others
        return Deadlines(now + max(left_of_least, left_of_share), now + left_of_share)

    def stop(self) -> None:
        if self._running_since is None:
            return
        seconds = self.now() - self._running_since
        if self._is_decisive:
            self._spent_on_decisive += seconds
        else:
            self._spent_on_others += seconds
        self._running_since = None

    def can_spare(self, seconds: float) -> bool:
        """Whether these seconds are there for optional trials. If so, they count as spent."""
        if self.stated is not None:
            spare = _SPARE_SHARE * (self.stated or inf)
        else:
            spare = _SPARE_SHARE * self._run_seconds
        if self._spare_spent + seconds > max(_LEAST_SPARE, spare):
            return False
        self._spare_spent += seconds
        return True

    @property
    def _spent(self) -> float:
        return self._spent_on_decisive + self._spent_on_others

    @property
    def _run_seconds(self) -> float:
        """How long the run has taken so far, without its trials."""
        end = self.now() if self._running_since is None else self._running_since
        return end - self.began - self._spent
