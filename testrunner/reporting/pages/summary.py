"""A run in Markdown, and as annotations for GitHub."""

import heapq
import os
import re
from collections.abc import Iterator

from testrunner import events
from testrunner.ids import TestId
from testrunner.reporting.command_lines import from_cwd
from testrunner.reporting.pages.overview import Failure, Overview
from testrunner.reporting.text.diagnoses import explanation
from testrunner.support.markup import annotation, code_block, markdown, markdown_table
from testrunner.support.wording import counted, duration

# GitHub takes 1 MiB of a step's summary, and shows ten annotations of each level.
_MOST_FAILURES = 50
_MOST_DETAIL = 3000
_MOST_ANNOTATIONS = 10
_SLOWEST = 5

PARTIAL = "This report is partial: a run was cut off, or is still going."
UNAFFECTED = "left out, which no change can reach"


def as_markdown(overview: Overview) -> str:
    return "\n".join(_lines(overview)) + "\n"


def _lines(overview: Overview) -> Iterator[str]:
    counts = ", ".join(f"{count} {name}" for name, count in overview.counts.items()) or "no tests"
    if excused := overview.standing(is_excused=True):
        counts += f", {len(excused)} excused"
    covered = f" Coverage is {overview.coverage:g}%." if overview.coverage is not None else ""
    yield f"## {markdown(overview.run.job)}: {overview.status}\n"
    yield f"{counts} in {duration(overview.seconds)}.{covered}"
    if unaffected := overview.run.unaffected:
        yield f"\n**{counted(unaffected, 'test file')} {UNAFFECTED}.**"
    if overview.is_partial:
        yield f"\n**{PARTIAL}**"
        yield from (f"- still running: {markdown(test)}" for test in overview.running.values())
    for title, is_excused in (("Failures", False), ("Not failing the run", True)):
        if failures := overview.standing(is_excused):
            yield f"\n### {title}"
        for failure in failures[:_MOST_FAILURES]:
            yield from _failure(failure)
        if len(failures) > _MOST_FAILURES:
            yield f"\n... and {len(failures) - _MOST_FAILURES} more."
    if slowest := heapq.nlargest(_SLOWEST, overview.tests, key=lambda test: test[2]):
        yield "\n### Slowest tests\n"
        yield from markdown_table(("Time", "Test"), ((duration(t[2]), t[0]) for t in slowest))
    if sites := overview.leaks.ranked():
        yield f"\nGlobal state leaks at {counted(len(sites), 'place')}, which results.json has."


def _findings(failure: Failure) -> list[str]:
    lines = [f"The machine's doing: {failure.machine}"] if failure.machine else []
    if failure.judged:
        lines += explanation(failure.judged)
    if failure.history:
        lines.append(failure.history)
    return lines


def _failure(failure: Failure) -> Iterator[str]:
    title = f"{markdown(failure.id)}: {markdown(failure.message)}"
    yield f"\n**{failure.verdict or failure.outcome}** {title}\n"
    rerun = [f"To reproduce: {failure.command}"] if failure.command else []
    if lines := [*_findings(failure), *rerun]:
        yield code_block("\n".join(lines))
    if failure.detail and not failure.is_excused:
        output = code_block(failure.detail[-_MOST_DETAIL:])
        yield f"\n<details><summary>Output</summary>\n\n{output}\n\n</details>"


def annotations(overview: Overview) -> Iterator[str]:
    for level, is_excused in (("error", False), ("warning", True)):
        for failure in overview.standing(is_excused)[:_MOST_ANNOTATIONS]:
            file = TestId.parse(failure.id).file
            name = re.escape(os.path.basename(file))
            lines = re.findall(rf'{name}(?::|", line )(\d+)', failure.detail)
            path = from_cwd(os.path.join(overview.run.rootdir, file), overview.run.cwd)
            yield annotation(
                level,
                "\n".join([failure.message, *_findings(failure)]),
                file=path if file != events.MERGE else "",
                line=lines[-1] if lines else "",
                title=f"{failure.verdict or failure.outcome}: {failure.id}",
            )
