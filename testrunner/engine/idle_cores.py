"""Tells the user, once in a project, that a long run could have used more cores."""

from testrunner import events
from testrunner.engine.engine import Engine
from testrunner.support.disk.cache import Cache
from testrunner.support.records import frozen
from testrunner.support.resources import usable_cores
from testrunner.support.wording import duration

_LONG = 10.0  # A run of so many seconds counts as long.
_BUSY = 0.6  # Tests whose own threads use this share of all cores gain little from workers.
_ONE_TEST = 0.75  # Workers cannot speed up a run if one test takes this share of its time.


@frozen
class _Advice:
    schema: int = 1
    has_named_jobs: bool = False


class IdleCores:
    """Adds up the wall time and the CPU time in a run's events."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._seconds = self._longest_test = 0.0
        self._cpu_seconds = 0.0

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.TestFinished(result=result):
                self._longest_test = max(self._longest_test, result.duration)
            case events.UnitFinished():
                self._seconds += event.duration
                self._cpu_seconds += event.cpu_seconds

    def advise(self) -> None:
        engine, cores = self._engine, usable_cores()
        if engine.are_slots_asked_for or engine.hardware.leases or cores == 1:
            return
        if self._seconds < _LONG or self._longest_test > _ONE_TEST * self._seconds:
            return
        if self._cpu_seconds > _BUSY * cores * self._seconds:
            return
        memory = Cache(engine.project.state / "advice.json", _Advice)
        if not memory.load().has_named_jobs:
            memory.save(_Advice(has_named_jobs=True))
            engine.notify(
                f"one worker took {duration(self._seconds)} while other cores were idle; "
                f"-j auto, or `jobs: auto` in testrunner.yaml, uses all {cores}, and "
                "`compare -j auto` tells whether that is safe for this suite"
            )
