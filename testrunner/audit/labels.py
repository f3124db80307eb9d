"""Decides which label the evidence allows for a class, or why it allows none."""

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from testrunner.audit.census import Entry
from testrunner.audit.codebase import Codebase
from testrunner.audit.heirs import Heirs
from testrunner.audit.runs import Observation, Runs
from testrunner.audit.self_contained import why_not_self_contained
from testrunner.audit.spelling import Label, Spelling, UnspellableError, definition_of
from testrunner.ci.jobs import Scheduled
from testrunner.metadata import Hardware, Requirement, parse_hardware
from testrunner.model.results import DeviceUse, Outcome
from testrunner.selection import Job
from testrunner.support.records import frozen
from testrunner.support.source.source_text import assignments

_SEVERAL = re.compile(r"multigpu|lt_x_gpu|world_size")
_DEVICE_USE_WORDING = {
    DeviceUse.SOME: "has used the card",
    DeviceUse.PROCESSES: "has started a process, which may have used the card",
    DeviceUse.UNKNOWN: "may have used the card, whose allocations were not counted",
}

Seen = Sequence[Sequence[Observation]]  # One list for each test, in each file that runs it.


@frozen
class LabelDecision:
    reason: str  # The evidence for the label; without one, the doubt.
    label: Label | None = None


@frozen
class _Proposal:
    hardware: Requirement
    evidence: str
    can_spare: Callable[[Job], bool]  # Whether the evidence says that the job would lose nothing.


class _DoubtError(Exception):
    """The evidence allows no label. The message says why."""


class Labeller:
    def __init__(
        self, code: Codebase, jobs: Sequence[Scheduled], runs: Runs, are_jobs_stated: bool = True
    ) -> None:
        """Unless `are_jobs_stated`, a class may leave a job in which it was never measured."""
        self._code = code
        self._jobs = jobs
        self._runs = runs
        self._are_jobs_stated = are_jobs_stated
        self._heirs = Heirs(code)
        self._spelling = Spelling(code)
        self._why_not_self_contained = cache(partial(why_not_self_contained, code))

    def rule(self, entry: Entry) -> LabelDecision:
        if entry.is_classified:
            return LabelDecision("")
        try:
            node = self._definition(entry)
            # Its own file's reports come first, which spares most classes the search of all files.
            self._propose(entry, node, [str(entry.path)])
            uses = self._heirs.uses(str(entry.path), entry.name)
            if uses.heir:
                raise _DoubtError(f"{uses.heir} builds on it, and may inherit a label")
            proposal = self._propose(entry, node, uses.collectors)
            self._check_jobs(entry, proposal)
            label = self._spelling.label(str(entry.path), node, proposal.hardware)
            return LabelDecision(proposal.evidence, label)
        except (_DoubtError, UnspellableError) as doubt:
            return LabelDecision(str(doubt))

    def _definition(self, entry: Entry) -> ast.ClassDef:
        if not entry.name:
            raise _DoubtError("they are in no class")
        if entry.has_some_label:
            raise _DoubtError("a label is already set for some of it, or is computed")
        if not (node := definition_of(self._code.tree(str(entry.path)), entry.name)):
            raise _DoubtError("its name is not bound by one plain class statement")
        return node

    def _propose(self, entry: Entry, node: ast.ClassDef, collectors: Sequence[str]) -> _Proposal:
        seen = self._seen(entry, collectors)
        if any(each.report.is_whole and _is_on_a_card(each.report.job) for each in _all(seen)):
            return self._for_cards(entry, node, seen) or self._unused_card(entry, seen)
        for path in collectors:
            if reason := self._why_not_self_contained(path):
                raise _DoubtError(f"no report shows it on a card, and {reason}")
        _require_generic_words(entry)
        if odd := next((each for each in _all(seen) if not each.has_passed), None):
            raise _DoubtError(f"{odd.id} did not pass in {odd.report.job}")
        evidence = "nothing that its file loads can reach a device"
        return _Proposal(Requirement(Hardware.GENERIC), evidence, _is_on_a_card)

    def _seen(self, entry: Entry, collectors: Iterable[str]) -> Seen:
        suite = self._code.suite
        tests = (path for path in map(Path, collectors) if "test" in path.name)
        files = {suite.file_id(path) for path in tests if path not in suite.blocked}
        files.add(entry.runs_through or entry.file)
        return [each for file in sorted(files) for each in self._runs.of(entry, file).values()]

    def _for_cards(self, entry: Entry, node: ast.ClassDef, seen: Seen) -> _Proposal | None:
        """Proposes a device label, if the reports show that the class works on a card."""
        if not _passes(seen, _is_on_a_card):
            return None
        is_multi = self._may_need_several(entry, node)
        if _is_idle(seen, Job(device="cpu")):
            ran = (each.report.job for each in _all(seen) if each.outcome is not Outcome.SKIPPED)
            devices = sorted({job.device_type for job in ran if job.device_type})
            # A label for one card would take the others away from a class that is given them today.
            kind = Hardware.MULTI_DEVICE_SPECIFIC if is_multi else Hardware.DEVICE_SPECIFIC
            return _Proposal(
                Requirement(kind, tuple(devices)),
                f"every test was skipped on the CPU, and has passed on {' or '.join(devices)}",
                lambda job: _is_idle(seen, job),
            )
        is_meant = list(entry.reading.kinds) == [Hardware.DEVICE_GENERIC]
        if is_meant and _passes(seen, _is_on_cpu) and not is_multi:
            evidence = "every test has passed on the CPU and on a card"
            return _Proposal(Requirement(Hardware.DEVICE_GENERIC), evidence, lambda _: False)
        return None

    def _unused_card(self, entry: Entry, seen: Seen) -> _Proposal:
        """Proposes `generic` for a class that does the same with a card as without one."""
        on_cards = [each for each in _all(seen) if _is_on_a_card(each.report.job)]
        for each in on_cards:
            if each.device_use is not DeviceUse.NONE and each.outcome is not Outcome.SKIPPED:
                wording = _DEVICE_USE_WORDING[each.device_use]
                raise _DoubtError(f"in {each.report.job}, {each.id} {wording}")
            if not each.has_passed:
                raise _DoubtError(f"{each.id} did not pass in {each.report.job}")
        if not _passes(seen, _is_on_a_card):
            raise _DoubtError("some of its tests are in no report from a card")
        on_cpu = {each.id for each in _all(seen) if _is_on_cpu(each.report.job)}
        if not (_passes(seen, _is_on_cpu) and on_cpu.issuperset(each.id for each in on_cards)):
            raise _DoubtError("it has not used the card, but no report shows it passing on the CPU")
        _require_generic_words(entry)
        measured = {each.report.job.device_type for each in on_cards}
        return _Proposal(
            Requirement(Hardware.GENERIC),
            "no test has used the card, and every one has passed on the CPU",
            lambda job: (
                job.device_type in measured or (_is_on_a_card(job) and not self._are_jobs_stated)
            ),
        )

    def _may_need_several(self, entry: Entry, node: ast.ClassDef) -> bool:
        if any(parse_hardware(kind).kind.is_multi_device for kind in entry.reading.kinds):
            return True
        body = self._code.tree(str(entry.path)).body
        marks = (each for each in body if "pytestmark" in dict(assignments(each)))
        return any(_SEVERAL.search(ast.unparse(each)) for each in (node, *marks))

    def _check_jobs(self, entry: Entry, proposal: _Proposal) -> None:
        for traits in entry.groups:
            labelled = replace(traits, hardware=proposal.hardware, uses_several_devices=False)
            kept = [each for each in self._jobs if entry.is_taken_by(each.job, labelled)]
            if not kept:
                raise _DoubtError(f"as {labelled}, it would be in no job")
            for lost in (each for each in self._jobs if entry.is_taken_by(each.job, traits)):
                if not proposal.can_spare(lost.job) and not any(_covers(k, lost) for k in kept):
                    raise _DoubtError(
                        f"{proposal.hardware} would take it out of {lost.name}, "
                        "and no report from there shows that nothing would be lost"
                    )


def _covers(kept: Scheduled, lost: Scheduled) -> bool:
    is_alike = (kept.job.device, kept.job.device_count) == (lost.job.device, lost.job.device_count)
    return is_alike and set(lost.triggers) <= set(kept.triggers)


def _require_generic_words(entry: Entry) -> None:
    """The source has to agree, as streams, events and other cards leave no allocation to count."""
    if list(entry.reading.kinds) != [Hardware.GENERIC]:
        raise _DoubtError(f"its words suggest another kind ({'; '.join(entry.reading.evidence)})")


def _is_on_a_card(job: Job) -> bool:
    return job.device not in (None, "cpu")


def _is_on_cpu(job: Job) -> bool:
    return job.device == "cpu"


def _all(seen: Seen) -> list[Observation]:
    return [each for observations in seen for each in observations]


def _passes(seen: Seen, is_there: Callable[[Job], bool]) -> bool:
    """Whether each test has passed, with all its parameters, in the jobs that `is_there` takes."""
    for observations in seen:
        there = [
            each for each in observations if each.report.is_whole and is_there(each.report.job)
        ]
        if not there or {each.id for each in there} != {e.id for e in there if e.has_passed}:
            return False
    return True


def _is_idle(seen: Seen, job: Job) -> bool:
    """Whether every test was skipped on a machine like the job's, but passes on another."""
    for observations in seen:
        alike = [each for each in observations if each.report.job.device == job.device]
        counts = (each.report.job.device_count for each in alike)
        nearest = min((count for count in counts if count >= job.device_count), default=0)
        there = [each for each in alike if each.report.job.device_count == nearest]
        if any(each.outcome is not Outcome.SKIPPED for each in there):
            return False
        # A slow test skips itself on any device, unless the job takes periodic tests.
        passes = [each.report.job.takes_periodic for each in observations if each.has_passed]
        skips = [each.report.job.takes_periodic for each in there if each.report.is_whole]
        if not passes or not skips or (all(passes) and not any(skips)):
            return False
    return True
