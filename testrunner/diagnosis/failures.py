"""What a diagnosis has to know about each failure of a run, gathered from its events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from testrunner import events
from testrunner.diagnosis.trials import Order
from testrunner.model import DEBUGGED, HALTED, WHOLE, Leak, Result, Unit, whole_files

_HINT_LIMIT = 4000


@dataclass
class Failure:
    unit_number: int
    unit: Unit
    result: Result
    order: Sequence[str]  # All that ran in its worker, of which `position` came before it.
    position: int
    seconds: float = 0.0  # Of those.
    beside: tuple[str, ...] = ()
    leaks: Sequence[Leak] = ()  # Of its worker.
    was_split: bool = False
    had_imports: bool = False  # The other files were imported with its own.
    collected: Sequence[str] = ()  # By its worker, unless that took over from another.
    passes_after: Order | None = None

    @property
    def before(self) -> Order:
        return tuple(self.order[: self.position])


@dataclass
class _Active:
    started: events.UnitStarted
    order: list[str] = field(default_factory=list)
    collected: list[str] = field(default_factory=list)
    leaks: list[Leak] = field(default_factory=list)
    seconds: float = 0.0
    beside: set[str] = field(default_factory=set)


def _can_be_retried(result: Result) -> bool:
    return result.outcome.is_failure and result.fingerprint not in (HALTED, DEBUGGED)


class FailureLog:
    def __init__(
        self, units: Sequence[Unit], is_wanted: Callable[[Result], bool] = _can_be_retried
    ) -> None:
        self.failures: list[Failure] = []
        self._units = {unit.key: unit for unit in whole_files(units)}
        self._is_wanted = is_wanted
        self._active: dict[int, _Active] = {}

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.UnitStarted(number, file):
                for other in self._active.values():
                    other.beside.add(file)
                self._active[number] = _Active(event)
            case events.UnitCollected(number, tests):
                self._active[number].collected += tests
            case events.TestStarted(number):
                others = (other.started.file for n, other in self._active.items() if n != number)
                self._active[number].beside = set(others)
            case events.TestFinished(number, _, result) if active := self._active.get(number):
                if self._is_wanted(result):
                    self.failures.append(self._failure(active, result))
                active.order.append(result.id)
                active.leaks += result.leaks
                active.seconds += result.duration
            case events.UnitFinished(number) if active := self._active.pop(number, None):
                active.leaks += event.leaks

    def _failure(self, active: _Active, result: Result) -> Failure:
        started = active.started
        unit = replace(
            self._units[started.file, started.variant],
            serial=started.serial or result.is_out_of_memory,
            devices=max(1, len(started.devices)),
        )
        return Failure(
            unit_number=started.unit,
            unit=unit,
            result=replace(result, detail=result.detail[:_HINT_LIMIT]),
            order=active.order,
            position=len(active.order),
            seconds=active.seconds,
            beside=tuple(sorted(active.beside)),
            leaks=active.leaks,
            was_split=started.part != WHOLE,
            collected=active.collected if unit.tests is None else (),
            had_imports=started.has_imports,
        )
