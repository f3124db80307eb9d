"""Workers laid out in lanes, with the idle time and the critical path."""

from collections.abc import Iterator

from testrunner import events
from testrunner.reporting.pages.overview import Overview, Span
from testrunner.support.records import frozen

_SLACK = 0.002  # Times are rounded.


@frozen
class Track:
    shard: events.ShardMerged
    seconds: float
    lanes: list[list[Span]]
    critical: list[Span]  # The critical path. Only the shard that ends last has one.

    @property
    def spans(self) -> list[Span]:
        return [span for lane in self.lanes for span in lane if not span.is_retry]

    @property
    def idle(self) -> float:
        """The share of its workers' time in which they ran neither a unit nor a retry."""
        busy = sum(span.end - span.start for lane in self.lanes for span in lane)
        return max(0.0, 1 - busy / (self.seconds * len(self.lanes))) if self.seconds else 0.0


def tracks(overview: Overview) -> list[Track]:
    by_shard: dict[int, list[Span]] = {index: [] for index in overview.shards}
    for span in sorted([*overview.spans.values(), *overview.retries], key=lambda span: span.start):
        by_shard.get(span.shard, []).append(span)
    lengths = {
        index: max([overview.shards[index].duration or 0.0, *(span.end for span in spans)])
        for index, spans in by_shard.items()
    }
    longest = max(lengths, key=lengths.__getitem__)
    found = []
    for index, shard in sorted(overview.shards.items()):
        critical = list(_critical(by_shard[index])) if index == longest else []
        found.append(Track(shard, lengths[index], _lanes(by_shard[index], shard.workers), critical))
    return found


def _lanes(spans: list[Span], workers: int) -> list[list[Span]]:
    lanes: list[list[Span]] = [[] for _ in range(max(1, min(workers, len(spans))))]
    for span in spans:
        free = (lane for lane in lanes if not lane or lane[-1].end <= span.start + _SLACK)
        lane = next(free, None)
        if lane is None:
            lane = []
            lanes.append(lane)
        lane.append(span)
    return lanes


def _critical(spans: list[Span]) -> Iterator[Span]:
    """Yield the critical path backwards: the last span, then the one whose end let it begin."""
    deadline = float("inf")
    for span in sorted(spans, key=lambda span: -span.end):
        if span.end <= deadline + _SLACK:
            deadline = span.start
            yield span
