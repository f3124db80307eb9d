"""How long each class is expected to take in one job, from pinned inputs only."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import field, replace

from testrunner.metadata import parse_frequency, parse_hardware
from testrunner.planning.durations import ByClass, Durations
from testrunner.selection import Declared, Job, Traits, decide
from testrunner.support.records import frozen

# With no durations at all, these only have to put files in a sensible order.
_SECONDS_PER_FILE = 0.2
_SECONDS_PER_TEST = 0.02
_SECONDS_IF_IT_STARTS_PROCESSES = 2.0
_STARTS_PROCESSES = ("subprocess", "multiprocessing", "sys.executable", "MultiProcess")
# How the names of generated classes end. Times are borrowed from the first that has any.
_VARIANTS = ("CUDA", "XPU", "PRIVATEUSE1", "HPU", "MTIA", "MPS", "XLA", "CPU")
_OF_THE_HOST = ("META", "LAZY", "Meta", "Lazy")


@frozen
class Estimate:
    seconds: float
    classes: ByClass  # They add up to `seconds`. It is empty if their times are not known.
    is_measured: bool  # If false, the estimate is too rough to split a file by.
    startup: float | None = None  # The seconds that each worker needs in addition.
    setups: ByClass = field(default_factory=dict)  # What each slice of a class pays in full.


def guess(source: str) -> float:
    """Guesses a file's seconds, only from what does not change with a checkout's line endings."""
    seconds = _SECONDS_PER_FILE + _SECONDS_PER_TEST * source.count("def test")
    if any(word in source for word in _STARTS_PROCESSES):
        seconds += _SECONDS_IF_IT_STARTS_PROCESSES
    return seconds


class Estimator:
    def __init__(self, job: Job, durations: Durations) -> None:
        """A file or a class without a time is taken to be typical of those that have one."""
        self._job = job
        self._durations = durations
        self.lenders: set[str] = set()  # The devices whose times stand in for the job's.
        own = (job.device_type or "cpu").upper()
        self._own = {own} if own in _VARIANTS else {own, "PRIVATEUSE1"}
        endings = "|".join((*_VARIANTS, *_OF_THE_HOST, own))
        self._generated = re.compile(rf"(\w+?)({endings})").fullmatch
        self._is_classified = False  # Whether the current file gives a frequency anywhere.
        totals = {name: sum(times.values()) for name, times in durations.classes.items()}
        self._totals = {**totals, **durations.files}
        self._typical_file = statistics.median(self._totals.values() or [0.0])
        classes = [seconds for times in durations.classes.values() for seconds in times.values()]
        self._typical_class = statistics.median(classes or [0.0])
        # Where CUDA has been timed at all, a file without a class for it has none.
        names = (name for times in durations.classes.values() for name in times)
        self._may_borrow = job.device_type not in (None, "cpu") and not (
            own == "CUDA" and any(name.endswith(own) for name in names)
        )

    @property
    def has_times(self) -> bool:
        return bool(self._totals)

    def estimate(self, names: Sequence[str], tests: Sequence[Declared], guessed: float) -> Estimate:
        """`names` are the keys under which the durations may have the file."""
        self._is_classified = any(declared.frequency for declared in tests)
        name = next((name for name in names if name in self._totals), None)
        if name is None:
            return Estimate((self._typical_file or guessed) * self._share(tests), {}, False)
        found = self._measured(name, tests)
        setups = self._durations.setups.get(name, {})
        return replace(found, startup=self._durations.startups.get(name), setups=setups)

    def _measured(self, name: str, tests: Sequence[Declared]) -> Estimate:
        timed = self._durations.classes.get(name, {})
        if not (whole := sum(timed.values())):
            return Estimate(self._totals[name] * self._share(tests), {}, True)
        by_owner: dict[str, list[Declared]] = {}
        for declared in tests:
            by_owner.setdefault(declared.owner, []).append(declared)
        classes = {c: seconds * self._share_of(c, by_owner) for c, seconds in timed.items()}
        # A file's time may be an average over devices, and is then less than its classes' sum.
        if classes == timed and name in self._durations.files:
            classes = {c: seconds * self._totals[name] / whole for c, seconds in timed.items()}
        for owner, declared_tests in by_owner.items():
            is_new = owner and not any(timed_name.startswith(owner) for timed_name in timed)
            if is_new and any(declared.count for declared in declared_tests):
                classes[owner] = self._typical_class * self._share(declared_tests)
        classes = {c: classes[c] for c in sorted(classes) if classes[c]}
        if borrowed := self._borrowed(timed, by_owner):
            # PyTorch names a backend's classes in two ways, so the file can only be sliced.
            return Estimate(sum(classes.values()) + borrowed, {}, True)
        return Estimate(sum(classes.values()), classes, True)

    def _borrowed(self, timed: ByClass, by_owner: dict[str, list[Declared]]) -> float:
        """The seconds of generated classes that have been timed only on other devices."""
        if not self._may_borrow:
            return 0.0
        matches = (self._generated(name) for name in timed if name not in by_owner)
        variants = [match for match in matches if match]
        present = {match[2] for match in variants}
        choices = ((self._job.like or "").upper(), *_VARIANTS)
        lender = next((choice for choice in choices if choice in present), "")
        if present & self._own or not lender:
            return 0.0
        self.lenders.add(lender.lower())
        return sum(
            timed[match[0]] * self._share(by_owner.get(match[1], ()), self._job.device_type)
            for match in variants
            if match[2] == lender
        )

    def _share_of(self, name: str, by_owner: dict[str, list[Declared]]) -> float:
        if name not in by_owner and (generated := self._generated(name)):
            is_own = self._job.device and generated[2] in self._own
            variant = self._job.device_type if is_own else generated[2].lower()
            tests = by_owner.get(generated[1]) or [Declared(generated[1], 1)]
            return self._share(tests, variant)
        return self._share(by_owner.get(name, ()))

    def _share(self, tests: Sequence[Declared], variant: str | None = None) -> float:
        """The fraction of these tests that the job selects."""
        tests = [declared for declared in tests if declared.count] or tests
        total = sum(declared.count or 1 for declared in tests)
        chosen = (d.count or 1 for d in tests if self._may_run(d, variant))
        return sum(chosen) / total if total else 1.0

    def _may_run(self, declared: Declared, variant: str | None) -> bool:
        """What the source leaves unsaid may come from a base class, a decorator or a slow list."""
        job = self._job
        traits = Traits(min_devices=declared.min_devices, variant=variant)
        if declared.hardware:
            traits = replace(traits, hardware=parse_hardware(declared.hardware))
        elif job.hardware:
            job = replace(job, hardware=())
        if declared.frequency:
            traits = replace(traits, frequency=parse_frequency(declared.frequency))
        elif not self._is_classified:
            job = replace(job, frequencies=())
        return not decide(job, traits).left_out
