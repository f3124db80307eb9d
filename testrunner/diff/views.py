"""Formats a comparison as text, as Markdown, as JSON, and as rows for the HTML page."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields

from testrunner.diff.comparing import Change, Diff
from testrunner.diff.sides import Side
from testrunner.ids import TestId, enclosing_scope
from testrunner.reporting.pages.page import Table
from testrunner.support.markup import markdown, markdown_table
from testrunner.support.wording import counted, first_few

SCHEMA = 1
_KINDS = ("lost", "newly_skipped", "moved", "added", "newly_failing")
# These limit the rows of each kind of change.
_MOST_PRINTED = 15
_MOST_IN_MARKDOWN = 50
_MOST_APART = 3  # More tests of a class that have fared alike share one row.
_LONGEST_REMARK = 300
_ADVICE = "If that is meant, list them under accepted_losses in testrunner.yaml."


def as_json(diff: Diff) -> Iterator[str]:
    """Yields the JSON line by line, since every test of a large suite may have moved."""
    names = [each.name for each in fields(Change)]
    yield f'{{"schema": {SCHEMA},'
    for kind in _KINDS:
        changes = getattr(diff, kind)
        yield f' "{kind}": ['
        for number, change in enumerate(changes, 1):
            entry = json.dumps({name: getattr(change, name) for name in names})
            yield f"  {entry}," if number < len(changes) else f"  {entry}"
        yield " ]}" if kind == _KINDS[-1] else " ],"


def as_text(diff: Diff, is_whole: bool) -> Iterator[str]:
    yield f"{_sides(diff)}\n"
    found = tables(diff, is_whole)
    for table in found:
        yield f"{table.count:>8}  {table.title.lower()}"
    for table in (table for table in found if table.rows):
        shown = table.rows if is_whole else table.rows[:_MOST_PRINTED]
        yield f"\n{table.title}"
        for subject, remark in shown:
            yield f"  {subject}\n    {remark}"
        if len(shown) < len(table.rows):
            yield f"  ... and {len(table.rows) - len(shown)} more; -v shows all"
    yield f"\nFAILED: {verdict(diff)}\n{_ADVICE}" if diff.losses else f"\nPASSED: {verdict(diff)}"


def as_markdown(diff: Diff) -> Iterator[str]:
    found = tables(diff)
    yield f"## Which tests run: {verdict(diff)}\n"
    yield f"{markdown(_sides(diff))}\n"
    yield from markdown_table([t.title for t in found], [[t.count for t in found]])
    for table in (table for table in found if table.rows):
        yield f"\n### {table.title}\n"
        yield from markdown_table(("Tests", "What happened"), table.rows[:_MOST_IN_MARKDOWN])
        if len(table.rows) > _MOST_IN_MARKDOWN:
            yield f"\n... and {len(table.rows) - _MOST_IN_MARKDOWN} more."
    if diff.losses:
        yield f"\n{markdown(_ADVICE)}"


def verdict(diff: Diff) -> str:
    if count := len(diff.losses):
        return (
            f"{counted(count, 'test')} that ran before {'runs' if count == 1 else 'run'} in no job"
        )
    if count := sum(change.accepted for change in (*diff.lost, *diff.newly_skipped)):
        return f"no test is lost, apart from {count} accepted"
    return "no test is lost"


def tables(diff: Diff, is_whole: bool = False) -> list[Table]:
    """Makes a table for each kind of change. With `is_whole`, each test has a row of its own."""
    kinds: list[tuple[str, list[Change], Callable[[Change], str]]] = [
        ("Lost", diff.lost, _why_lost),
        ("Newly skipped", diff.newly_skipped, _why_skipped),
        ("Newly failing", diff.newly_failing, lambda change: change.reason),
        ("Moved", diff.moved, _where_to),
        ("Added", diff.added, _where),
    ]
    return [
        Table(title, len(changes), list(_rows(changes, remark, is_whole)))
        for title, changes, remark in kinds
    ]


def _rows(
    changes: Sequence[Change], remark: Callable[[Change], str], is_whole: bool
) -> Iterator[tuple[str, str]]:
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for change in sorted(changes, key=lambda change: not change.is_loss):
        text = " ".join(remark(change).split())[:_LONGEST_REMARK]
        groups[enclosing_scope(change.id), text].append(change.id)
    for (scope, text), ids in groups.items():
        if is_whole or len(ids) <= _MOST_APART:
            yield from ((test_id, text) for test_id in ids)
        else:
            yield f"{scope} ({len(ids)} tests)", text


def _why_lost(change: Change) -> str:
    return f"accepted: {change.reason}" if change.accepted else change.reason


def _why_skipped(change: Change) -> str:
    if change.runs_in:
        return f"in {_jobs_left(change)}, though not in {_listed(change.runs_in)}: {change.reason}"
    return f"{'accepted: ' if change.accepted else ''}in every job: {change.reason}"


def _where_to(change: Change) -> str:
    clauses = []
    if change.to:
        file = TestId.parse(change.id).file
        scopes = dict.fromkeys(
            enclosing_scope(each).removeprefix(f"{file}::") for each in change.to
        )
        clauses.append(f"to {_listed(scopes)}")
    if left := _jobs_left(change):
        clauses.append(f"it leaves {left}, and runs in {_listed(change.runs_in)}")
    return "; ".join(clauses)


def _where(change: Change) -> str:
    return f"runs in {_listed(change.runs_in)}" if change.runs_in else "runs in no job"


def _jobs_left(change: Change) -> str:
    return _listed(job for job in change.ran_in if job not in change.runs_in)


def _listed(names: Iterable[str]) -> str:
    return first_few(list(names), 4)


def _sides(diff: Diff) -> str:
    def describe(side: Side) -> str:
        tests, jobs = counted(len(side.ids()), "test"), counted(len(side.jobs), "job")
        return f"{side.path} has {tests} in {jobs}"

    return f"{describe(diff.base)}, and {describe(diff.new)}."
