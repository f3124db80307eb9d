"""Decides which label the evidence allows for a class, or why it allows none."""

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from testrunner.audit.census import Entry
from testrunner.audit.codebase import Codebase
from testrunner.audit.evidence import Sign, signs_of_base
from testrunner.audit.gates import Gates
from testrunner.audit.heirs import Heirs
from testrunner.audit.reach import Concern, Reach
from testrunner.audit.runs import Runs, Sighting
from testrunner.audit.scope import Piece
from testrunner.audit.spelling import ATTRIBUTES, Label, Spelling, UnspellableError
from testrunner.ci.jobs import Scheduled
from testrunner.metadata import Hardware, Requirement, parse_hardware
from testrunner.model import Outcome
from testrunner.selection import Job

_SEVERAL = re.compile(r"multigpu|lt_x_gpu|world_size")

Seen = Sequence[Sequence[Sighting]]  # For each test, in each file that runs it.


@dataclass(frozen=True)
class Ruling:
    reason: str  # The evidence for the label; without one, the doubt.
    label: Label | None = None


@dataclass(frozen=True)
class _Case:
    hardware: Requirement
    evidence: str
    can_spare: Callable[[Job], bool]  # Whether the evidence says that the job would lose nothing.


class _DoubtError(Exception):
    pass


class Labeller:
    def __init__(self, code: Codebase, jobs: Sequence[Scheduled], runs: Runs) -> None:
        self._code, self._jobs, self._runs = code, jobs, runs
        devices = {each.job.device for each in jobs} | {each.job.device for each in runs.reports}
        self._reach = Reach(code, set(filter(None, devices)))
        self._gates, self._heirs, self._spelling = Gates(code), Heirs(code), Spelling(code)

    def rule(self, entry: Entry) -> Ruling:
        if entry.is_classified:
            return Ruling("")
        try:
            case = self._case(entry)
            self._check_jobs(entry, case)
            return Ruling(case.evidence, self._spelling.label(entry, case.hardware))
        except (_DoubtError, UnspellableError) as doubt:
            return Ruling(str(doubt))

    def _case(self, entry: Entry) -> _Case:
        own = self._definition(entry)
        uses = self._heirs.uses(own, entry.name)
        if uses.heir:
            raise _DoubtError(f"{uses.heir} builds on it, and may inherit a label")
        seen = self._seen(entry, uses.collectors)
        if self._gates.skips_without_cuda(own) and len(uses.collectors) == 1:
            return self._gated(entry, own, seen)
        if case := self._recorded(entry, own, seen):
            return case
        return self._generic(entry, own, uses.collectors, seen)

    def _definition(self, entry: Entry) -> Piece:
        if not entry.name:
            raise _DoubtError("they are in no class")
        scope = self._code.scope(str(entry.path))
        pieces = scope.definitions.get(entry.name, [])
        if len(pieces) != 1 or not isinstance((own := pieces[0]).node, ast.ClassDef):
            raise _DoubtError("its name is not bound by one plain class statement")
        words = (w for b in self._code.ancestry(own) if isinstance(b, Piece) for w in b.words)
        if not ATTRIBUTES.isdisjoint((*words, *scope.definitions, *scope.imports)):
            raise _DoubtError("a label is already set for some of it, or is computed")
        return own

    def _seen(self, entry: Entry, collectors: Iterable[str]) -> Seen:
        suite = self._code.suite
        tests = (path for path in map(Path, collectors) if "test" in path.name)
        files = {suite.file_id(path) for path in tests if path not in suite.blocked}
        files.add(entry.runs_through or entry.file)
        return [each for file in sorted(files) for each in self._runs.of(entry, file).values()]

    def _gated(self, entry: Entry, own: Piece, seen: Seen) -> _Case:
        for each in _all(seen):
            if each.report.job.device_type not in (None, "cuda") and each.has_passed:
                raise _DoubtError(f"{each.id} has passed in {each.report.job}")
        return _Case(
            self._on_cards(entry, own, ["cuda"]),
            "every test is behind a skip that holds without CUDA",
            lambda job: job.device_type != "cuda" or _is_idle(seen, job),
        )

    def _recorded(self, entry: Entry, own: Piece, seen: Seen) -> _Case | None:
        """For a class of which reports show that it works on a card."""
        if not _passes(seen, lambda job: job.device not in (None, "cpu")):
            return None
        if _is_idle(seen, Job(device="cpu")):
            ran = (each.report.job for each in _all(seen) if each.outcome is not Outcome.SKIPPED)
            devices = sorted({job.device_type for job in ran if job.device_type})
            return _Case(
                self._on_cards(entry, own, devices),
                f"every test was skipped on the CPU, and has passed on {' or '.join(devices)}",
                lambda job: _is_idle(seen, job),
            )
        is_meant = list(entry.reading.kinds) == [Hardware.DEVICE_GENERIC]
        if is_meant and _passes(seen, _is_on_cpu) and not self._may_need_several(entry, own):
            evidence = "every test has passed on the CPU and on a card"
            return _Case(Requirement(Hardware.DEVICE_GENERIC), evidence, lambda _: False)
        return None

    def _generic(self, entry: Entry, own: Piece, collectors: Iterable[str], seen: Seen) -> _Case:
        doubts = self._reach.doubts(own, collectors)
        for concern in (concern for concern in Concern if concern in doubts):
            if not concern.is_settled_by_a_pass:
                raise _DoubtError(f"{concern.value} ({doubts[concern]})")
            if not _passes(seen, _is_on_cpu):
                raise _DoubtError(
                    f"{concern.value} ({doubts[concern]}), "
                    "and no report shows all its tests passing on the CPU"
                )
        if list(entry.reading.kinds) != [Hardware.GENERIC]:
            raise _DoubtError("its words suggest another kind")
        if word := self._reach.device_word.search(entry.file):
            raise _DoubtError(f"its path has {word[0]!r} in it")
        on_cpu = [each for each in _all(seen) if each.report.job.device in (None, "cpu")]
        passed = {each.id for each in on_cpu if each.has_passed}
        if odd := next((each for each in on_cpu if each.id not in passed), None):
            raise _DoubtError(f"{odd.id} did not pass in {odd.report.job}")
        evidence = "nothing that it uses can reach a device"
        evidence += ", and every test has passed on the CPU" if doubts else " or skip it"
        return _Case(Requirement(Hardware.GENERIC), evidence, lambda job: not _is_on_cpu(job))

    def _on_cards(self, entry: Entry, own: Piece, devices: Sequence[str]) -> Requirement:
        """A label for one card would take the others away from a class that is given them today."""
        is_multi = self._may_need_several(entry, own)
        kind = Hardware.MULTI_DEVICE_SPECIFIC if is_multi else Hardware.DEVICE_SPECIFIC
        return Requirement(kind, tuple(devices))

    def _may_need_several(self, entry: Entry, own: Piece) -> bool:
        if any(parse_hardware(kind).kind.is_multi_device for kind in entry.reading.kinds):
            return True
        ancestry = self._code.ancestry(own)
        marks = self._code.scope(own.path).definitions.get("pytestmark", ())
        words = [w for p in (*ancestry, *marks) for w in ([p] if isinstance(p, str) else p.words)]
        return any(_SEVERAL.search(word) or Sign.RANKS in signs_of_base(word) for word in words)

    def _check_jobs(self, entry: Entry, case: _Case) -> None:
        for traits in entry.groups:
            labelled = replace(traits, hardware=case.hardware, uses_several_devices=False)
            kept = [each for each in self._jobs if entry.is_taken_by(each.job, labelled)]
            if not kept:
                raise _DoubtError(f"as {labelled}, it would be in no job")
            for lost in (each for each in self._jobs if entry.is_taken_by(each.job, traits)):
                if not case.can_spare(lost.job) and not any(_covers(k, lost) for k in kept):
                    raise _DoubtError(
                        f"{case.hardware} would take it out of {lost.name}, "
                        "and no report shows all its tests skipped there"
                    )


def _covers(kept: Scheduled, lost: Scheduled) -> bool:
    is_alike = (kept.job.device, kept.job.device_count) == (lost.job.device, lost.job.device_count)
    return is_alike and set(lost.triggers) <= set(kept.triggers)


def _is_on_cpu(job: Job) -> bool:
    return job.device == "cpu"


def _all(seen: Seen) -> list[Sighting]:
    return [each for sightings in seen for each in sightings]


def _passes(seen: Seen, is_there: Callable[[Job], bool]) -> bool:
    """Every test has passed there, with each of its parameters."""
    for sightings in seen:
        there = [each for each in sightings if each.report.is_whole and is_there(each.report.job)]
        if not there or {each.id for each in there} != {e.id for e in there if e.has_passed}:
            return False
    return True


def _is_idle(seen: Seen, job: Job) -> bool:
    """Every test was skipped on such a machine, although it passes on another."""
    for sightings in seen:
        alike = [each for each in sightings if each.report.job.device == job.device]
        counts = (each.report.job.device_count for each in alike)
        nearest = min((count for count in counts if count >= job.device_count), default=0)
        there = [each for each in alike if each.report.job.device_count == nearest]
        if any(each.outcome is not Outcome.SKIPPED for each in there):
            return False
        # A slow test skips itself on any device, unless the job takes periodic tests.
        passes = [each.report.job.takes_periodic for each in sightings if each.has_passed]
        skips = [each.report.job.takes_periodic for each in there if each.report.is_whole]
        if not passes or not skips or max(skips) < min(passes):
            return False
    return True
