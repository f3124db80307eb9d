"""Classes against jobs: what runs nowhere, what runs twice, and what should change."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from testrunner.audit.census import Entry
from testrunner.audit.labels import LabelDecision
from testrunner.audit.runs import NeverRun, Report
from testrunner.audit.waste import Waste
from testrunner.ci.jobs import Scheduled
from testrunner.selection import Job
from testrunner.support.records import frozen

# How long a class takes in a job, if that is known.
Seconds = Callable[[Entry, Job], float | None]


@frozen
class Row:
    entry: Entry
    jobs: dict[str, int]  # How many of the class's tests each job runs.
    in_no_job: int
    twice: tuple[str, ...]  # The jobs that repeat one another.
    wasted: float | None  # Seconds for each commit.
    slow: float | None  # Its seconds in a job that gates commits, if that is too long.
    decision: LabelDecision

    @property
    def is_confident(self) -> bool:
        return self.decision.label is not None

    @property
    def suggestion(self) -> str | None:
        if self.decision.label:
            return str(self.decision.label.hardware)
        return None if self.entry.is_classified else self.entry.reading.kind

    @property
    def problems(self) -> list[str]:
        """The findings that `--check` fails on."""
        found = {
            "in no job": self.in_no_job,
            "twice": self.twice,
            "contradicted": self.entry.contradiction,
            "unclassified": not self.entry.is_classified,
        }
        return [name for name, is_so in found.items() if is_so]

    @property
    def is_mixed(self) -> bool:
        return self.entry.reading.is_mixed and not (self.entry.is_classified or self.is_confident)

    @property
    def status(self) -> str:
        entry = self.entry
        if entry.is_classified:
            return "contradicted" if entry.contradiction else "classified"
        if self.is_mixed:
            return "mixed"
        return "confident" if self.is_confident else "suggested"


@frozen
class Audit:
    jobs: Sequence[Scheduled]
    rows: Sequence[Row]
    unreadable: dict[str, str]  # Files, each with the cause.
    reports: Sequence[Report]
    never_run: Sequence[NeverRun]  # The tests that ran in none of the reports.
    waste: Waste


def examine(
    entry: Entry, decision: LabelDecision, jobs: Sequence[Scheduled], seconds: Seconds, slow: float
) -> Row:
    counts: Counter[str] = Counter()
    twice: dict[str, None] = {}
    wasted: defaultdict[tuple[str, ...], float] = defaultdict(float)  # By what starts the jobs.
    total = sum(entry.groups.values())
    in_no_job = 0
    for traits, count in entry.groups.items():
        takers = [job for job in jobs if entry.is_taken_by(job.job, traits)]
        counts.update({job.name: count for job in takers})
        if not takers:
            in_no_job += count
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
        jobs={name: count for name, count in counts.items() if count > 0},
        in_no_job=in_no_job,
        twice=tuple(twice),
        wasted=max(wasted.values(), default=None),
        slow=longest if longest > slow else None,
        decision=decision,
    )
