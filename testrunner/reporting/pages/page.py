"""One HTML page for a run, with all that it needs inside it."""

import heapq
import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from testrunner.errors import UsageError
from testrunner.history import trends
from testrunner.history.record import date_of
from testrunner.ids import enclosing_scope
from testrunner.reporting.pages import timeline
from testrunner.reporting.pages.overview import Overview, Span
from testrunner.reporting.pages.summary import PARTIAL, UNAFFECTED
from testrunner.reporting.text.diagnoses import particulars, reason
from testrunner.support.records import frozen
from testrunner.support.wording import counted, duration, size

_SLOWEST = 15
_MOST_LISTED = 500


@frozen
class Table:
    title: str
    count: int  # The number of tests. Several may share a row.
    rows: list[tuple[str, str]]


def render(
    overview: Overview, history: trends.Trends | None, verdict: str, changes: list[Table]
) -> str:
    """`verdict` and `changes` are what `diff` has found. Both are empty without a base."""
    try:
        import jinja2
    except ImportError:
        raise UsageError("--html needs jinja2; install it with: pip install jinja2") from None
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        duration=_precisely,
        size=size,
        counted=counted,
        reason=reason,
        particulars=particulars,
        date=date_of,
    )
    tracks = timeline.tracks(overview)
    return environment.get_template("page.html").render(
        o=overview,
        partial=PARTIAL,
        unaffected=UNAFFECTED,
        most=_MOST_LISTED,
        tracks=tracks,
        scale=max(0.001, *(track.seconds for track in tracks)),
        critical={id(span) for track in tracks for span in track.critical},
        identity=id,
        files=heapq.nlargest(_SLOWEST, _files(overview.spans.values()), key=lambda f: f.end),
        classes=Counter(overview.class_seconds).most_common(_SLOWEST),
        slowest=heapq.nlargest(_SLOWEST, overview.tests, key=lambda test: test[2]),
        leaks=overview.leaks.ranked(),
        trends=list(trends.sections(history)) if history else [],
        history=history,
        verdict=verdict,
        changes=changes,
        data=_table(overview),
    )


def _precisely(seconds: float) -> str:
    return f"{seconds:.2f}s" if seconds < 10 else duration(seconds)


def _files(spans: Iterable[Span]) -> Iterable[Span]:
    """Return a span for each file, whose `end` is the sum of its workers' seconds."""
    files: dict[str, Span] = {}
    for span in spans:
        file = files.setdefault(span.file, Span(span.file, span.shard, 0.0, 0.0, ()))
        file.end += span.end - span.start
        file.tests += span.tests
        file.import_seconds = max(file.import_seconds, span.import_seconds)
        file.peak_memory = max(file.peak_memory, span.peak_memory)
    return files.values()


def _table(overview: Overview) -> str:
    """Return the tests as JSON that can stand in a script element. Each scope is given once."""
    scopes: dict[str, int] = {}
    leaking = {scope for site in overview.leaks.ranked() for scope in site.scopes}
    rows = []
    for test_id, outcome, seconds, shard in overview.tests:
        scope = enclosing_scope(test_id)
        failure = overview.failures.get(test_id)
        tags = [outcome]
        if failure and failure.verdict:
            tags.append(failure.verdict)
        if test_id in leaking:
            tags.append("leaked")
        number = scopes.setdefault(scope, len(scopes))
        rows.append([number, test_id[len(scope) :], " ".join(tags), round(seconds, 3), shard])
    text = json.dumps({"scopes": list(scopes), "rows": rows}, separators=(",", ":"))
    return text.replace("<", "\\u003c")
