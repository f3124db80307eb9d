"""Formats the audit for a terminal, as JSON, and as a tracking sheet."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from testrunner.audit.findings import Audit, Row
from testrunner.ci.jobs import Scheduled
from testrunner.support.markup import as_log_text, csv_cell, markdown_table
from testrunner.support.wording import at_most, counted, duration

SCHEMA = 1

_MOST_CLASSES = 60  # With more, the matrix has a line for each kind instead of each class.
_MOST_LISTED = 15
_COLUMNS = ("file", "class", "kind", "status", "owner", "suggestion", "tests", "notes")
_PROGRESS = ("owner", "classes", "classified", "done")


def document(audit: Audit) -> dict[str, Any]:
    rows, jobs = audit.rows, audit.jobs

    def describe(row: Row) -> dict[str, Any]:
        entry = row.entry
        return {
            "id": entry.id,
            "file": entry.file,
            "name": entry.name,
            "line": entry.line,
            "kind": entry.kind,
            "owners": entry.owners,
            "runs_through": entry.runs_through,
            "status": row.status,
            "jobs": row.jobs,
            "in_no_job": row.in_no_job,
            "twice": row.twice,
            "tests": sum(entry.groups.values()),
            "wasted_seconds": row.wasted,
            "slow_seconds": row.slow,
            "suggestion": row.suggestion,
            "reason": row.decision.reason or None,
            "kinds": entry.reading.kinds,
            "evidence": entry.reading.evidence,
            "contradiction": entry.contradiction or None,
        }

    return {
        "schema": SCHEMA,
        "jobs": [{"name": job.name, "triggers": job.triggers, **vars(job.job)} for job in jobs],
        "counts": _counts(rows),
        "classes": list(map(describe, rows)),
        "owners": [dict(zip(_PROGRESS, line, strict=True)) for line in _progress(rows)],
        "unreadable": [{"file": file, "cause": cause} for file, cause in audit.unreadable.items()],
        "reports": [
            {"directory": report.directory, "job": str(report.job), "whole": report.is_whole}
            for report in audit.reports
        ],
        "device_time": asdict(audit.waste),
        "never_run": [
            {"id": test.id, "skipped": test.is_skipped, "reason": test.reason}
            for test in audit.never_run
        ],
    }


def as_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_COLUMNS, *(map(csv_cell, _sheet_line(row)) for row in rows)])
    return text.getvalue()


def as_markdown(rows: Sequence[Row]) -> str:
    lines = [
        "# Classification\n\n## By owner\n",
        *markdown_table(_PROGRESS, _progress(rows)),
        "\n## Classes\n",
        *markdown_table(_COLUMNS, map(_sheet_line, rows)),
    ]
    return "\n".join(lines) + "\n"


def _sheet_line(row: Row) -> tuple[object, ...]:
    entry = row.entry
    notes = [problem for problem in row.problems if problem in ("in no job", "twice")]
    if row.slow:
        notes.append("move to periodic")
    if row.decision.reason:
        notes.append(row.decision.reason)
    return (
        entry.file,
        entry.name or "(functions)",
        entry.kind,
        row.status,
        ", ".join(entry.owners),
        row.suggestion or "",
        sum(entry.groups.values()),
        "; ".join(notes),
    )


def _progress(rows: Sequence[Row]) -> list[tuple[str, int, int, str]]:
    """Returns a line for each owner. The one with the most unclassified classes comes first."""
    total: Counter[str] = Counter()
    done: Counter[str] = Counter()
    for row in rows:
        for owner in row.entry.owners or ("(nobody)",):
            total[owner] += 1
            if row.entry.is_classified:
                done[owner] += 1
    return [
        (owner, total[owner], done[owner], f"{100 * done[owner] // total[owner]}%")
        for owner in sorted(total, key=lambda owner: (done[owner] - total[owner], owner))
    ]


def _counts(rows: Sequence[Row]) -> dict[str, int]:
    counts = Counter(problem for row in rows for problem in row.problems)
    return {
        "classes": len(rows),
        "classified": len(rows) - counts["unclassified"],
        "unclassified": counts["unclassified"],
        "confident": sum(row.is_confident for row in rows),
        "mixed": sum(row.is_mixed for row in rows),
        **{name: counts[name] for name in ("contradicted", "in no job", "twice")},
        "slow": sum(bool(row.slow) for row in rows),
    }


def as_text(audit: Audit, is_verbose: bool) -> Iterator[str]:
    rows, jobs = audit.rows, audit.jobs
    yield "Jobs"
    for number, job in enumerate(jobs, 1):
        only = f", only {' and '.join(job.job.hardware)}" if job.job.hardware else ""
        yield f"{number:4}  {job.name}: {job.job}{only}; on {', '.join(job.triggers)}"
    if audit.reports:
        yield "\nReports"
        yield from (f"  {report.directory}: {report.job}" for report in audit.reports)
    yield from _matrix(rows, jobs, is_verbose or len(rows) <= _MOST_CLASSES)
    yield from _device_time(audit, is_verbose)
    by_waste = sorted((row for row in rows if row.twice), key=lambda row: -(row.wasted or 0))
    waste = sum(row.wasted or 0 for row in by_waste)
    cost = f"{duration(waste)} of machine time each commit" if waste else "no durations are known"
    by_time = sorted((row for row in rows if row.slow), key=lambda row: -(row.slow or 0))
    unclassified = [row for row in rows if not row.entry.is_classified]
    for title, members, explain in (
        ("In no job", [row for row in rows if row.in_no_job], _why_nowhere),
        (f"Twice for one commit on one device ({cost})", by_waste, _repetition),
        ("Contradicted by their code", [r for r in rows if r.entry.contradiction], _contradiction),
        ("Mixing kinds, to be split", [row for row in rows if row.is_mixed], _mixture),
        ("Unclassified", [row for row in unclassified if not row.is_mixed], _suggestion),
        ("Slow enough to be periodic", by_time, lambda row: duration(row.slow or 0)),
    ):
        yield from _section(title, [f"{r.entry.id}: {explain(r)}" for r in members], is_verbose)
    for title, is_skipped in (
        ("Tests skipped in every job that took them", True),
        ("Tests left out of every job", False),
    ):
        tests = (test for test in audit.never_run if test.is_skipped == is_skipped)
        yield from _section(title, [f"{test.id}: {test.reason}" for test in tests], is_verbose)
    unreadable = [f"{file}: {cause}" for file, cause in audit.unreadable.items()]
    yield from _section("Files that cannot be read", unreadable, is_verbose=True)
    yield "\n" + ", ".join(f"{count} {name}" for name, count in _counts(rows).items())


def _device_time(audit: Audit, is_verbose: bool) -> Iterator[str]:
    if audit.waste.jobs:
        yield "\nTime on a card that tests have not used"
    for job in audit.waste.jobs:
        share = job.wasted_seconds / job.seconds if job.seconds else 0
        doubt = f"; {duration(job.doubtful_seconds)} more in doubt" if job.doubtful_seconds else ""
        times = f"{duration(job.wasted_seconds)} of {duration(job.seconds)}"
        yield f"  {job.job}: {times} ({share:.0%}){doubt}"
    # A class may run through another file than its own.
    rows = {f"{row.entry.runs_through}::{row.entry.name}": row for row in audit.rows}
    lines = []
    for each in audit.waste.classes:
        line = f"{duration(each.wasted_seconds):>7}  {each.id}: "
        line += f"{each.tests_on_host} of {counted(each.tests, 'test')}"
        if (row := rows.get(each.id)) and row.decision.label:
            line += f"; --fix labels it {row.suggestion}"
        elif row and row.entry.is_classified:
            line += f"; it is {row.entry.kind}"
        lines.append(line)
    yield from _section("Classes that waste it", lines, is_verbose)


def _section(title: str, lines: Sequence[str], is_verbose: bool) -> Iterator[str]:
    if lines:
        yield f"\n{title}: {len(lines)}"
    shown = at_most(lines, None if is_verbose else _MOST_LISTED, "; -v lists all")
    yield from (as_log_text(f"  {line}") for line in shown)


def _matrix(rows: Sequence[Row], jobs: Sequence[Scheduled], by_class: bool) -> Iterator[str]:
    lines: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if by_class:
            lines[f"{row.entry.id} ({row.entry.kind})"].update(row.jobs)
        else:
            lines[row.entry.kind].update(row.jobs.keys())
    yield f"\n{'Tests of each class' if by_class else 'Classes of each kind'} in each job"
    yield "".join(f"{number:>6}" for number in range(1, len(jobs) + 1))
    for label, counts in sorted(lines.items()):
        yield "".join(f"{counts[job.name] or '.':>6}" for job in jobs) + f"  {label}"


def _why_nowhere(row: Row) -> str:
    if not row.entry.runs_through:
        return "its file is blocked, and no other imports this class"
    kinds = "; ".join(map(str, row.entry.groups))
    only_for, _ = row.entry.devices or ([], [])
    only = f", generated only for {', '.join(only_for)}" if only_for else ""
    return f"no job takes {counted(row.in_no_job, 'test')} ({kinds}{only})"


def _repetition(row: Row) -> str:
    return ", ".join(row.twice) + (f" ({duration(row.wasted)})" if row.wasted else "")


def _contradiction(row: Row) -> str:
    return f"declared {row.entry.kind}, but {row.entry.contradiction}"


def _mixture(row: Row) -> str:
    kinds = ", ".join(f"{count} {kind}" for kind, count in row.entry.reading.kinds.items())
    return f"{kinds} ({'; '.join(row.entry.reading.evidence)}); left, since {row.decision.reason}"


def _suggestion(row: Row) -> str:
    if row.is_confident:
        return f"{row.suggestion}, since {row.decision.reason}"
    words = "; ".join(row.entry.reading.evidence)
    return f"perhaps {row.suggestion} ({words}); left, since {row.decision.reason}"
