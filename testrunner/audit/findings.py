"""Classes against jobs: what runs nowhere, what runs twice, and what should change."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from testrunner.audit.census import Entry
from testrunner.ci.jobs import Scheduled
from testrunner.metadata import Hardware, parse_hardware
from testrunner.selection import Job, Traits, decide

# How long a class takes in a job, if that is known.
Seconds = Callable[[Entry, Job], float | None]


@dataclass(frozen=True)
class Row:
    entry: Entry
    jobs: dict[str, int]  # How many of its tests each runs.
    in_no_job: int
    twice: tuple[str, ...]  # The jobs that repeat one another.
    wasted: float | None  # Seconds for each commit.
    slow: float | None  # Its seconds in a job that gates commits, if that is too long.
    is_confident: bool

    @property
    def problems(self) -> list[str]:
        """What `--check` fails on."""
        found = {
            "in no job": self.in_no_job,
            "twice": self.twice,
            "contradicted": self.entry.contradiction,
            "unclassified": not self.entry.is_classified,
        }
        return [name for name, is_so in found.items() if is_so]

    @property
    def is_mixed(self) -> bool:
        return not self.entry.is_classified and self.entry.reading.is_mixed

    @property
    def status(self) -> str:
        entry = self.entry
        if entry.is_classified:
            return "contradicted" if entry.contradiction else "classified"
        return "mixed" if self.is_mixed else "confident" if self.is_confident else "suggested"


def examine(entry: Entry, jobs: Sequence[Scheduled], seconds: Seconds, slow: float) -> Row:
    counts: Counter[str] = Counter()
    twice: dict[str, None] = {}
    wasted: defaultdict[tuple[str, ...], float] = defaultdict(float)  # By what starts the jobs.
    total, in_no_job = sum(entry.groups.values()), 0
    for traits, count in entry.groups.items():
        takers = [job for job in jobs if _takes(job.job, entry, traits)]
        counts.update({job.name: count for job in takers})
        in_no_job += count * (not takers)
        for index, job in enumerate(takers):
            if earlier := next((other for other in takers[:index] if job.repeats(other)), None):
                twice.update({earlier.name: None, job.name: None})
                if (time := seconds(entry, job.job)) is not None:
                    wasted[job.triggers] += time * count / total
    gating = (job for job in jobs if {"pull", "push"} & set(job.triggers) and counts[job.name])
    longest = max(
        ((seconds(entry, j.job) or 0.0) * counts[j.name] / total for j in gating), default=0
    )
    return Row(
        entry=entry,
        jobs=dict(+counts),
        in_no_job=in_no_job,
        twice=tuple(twice),
        wasted=max(wasted.values(), default=None),
        slow=longest if longest > slow else None,
        is_confident=_is_confident(entry, jobs),
    )


def _takes(job: Job, entry: Entry, traits: Traits) -> bool:
    only, but = entry.devices or ([], [])
    names = {job.device_type, "meta" if job.device == "cpu" else "privateuse1"}
    if (only and names.isdisjoint(only)) or job.device_type in but or not entry.runs_through:
        return False
    return not decide(job, traits).left_out


def _is_confident(entry: Entry, jobs: Sequence[Scheduled]) -> bool:
    """All its tests agree, nothing is hidden, and the kind would take none out of every job."""
    if entry.is_classified or entry.reading.is_mixed or not entry.is_certain:
        return False
    hardware = parse_hardware(entry.reading.kind)
    if hardware.kind is Hardware.GENERIC and re.search(
        r"(?i)cud(a|nn)|gpu|nccl|xpu|mps\b", entry.id
    ):
        return False
    # Ranks on the CPU run in an ordinary job today, and would then need one with several devices.
    if hardware.kind.is_multi_device and not hardware.devices:
        return False
    return all(
        any(_takes(job.job, entry, replace(traits, hardware=hardware)) for job in jobs)
        for traits in entry.groups
    )
