"""Target determination: the order of files, and of parts of them, in `td_results.json`."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from testrunner.errors import UsageError
from testrunner.ids import TestId
from testrunner.protocol.with_script import Ranked
from testrunner.support.codec import MISMATCHES, from_data
from testrunner.support.disk.files import read_object

_PERCENT = 25  # `run_test.py` runs this share of the ranking, and one more.


def read_scores(path: str) -> list[Ranked]:
    entries = read_object(path, "the results of target determination").get("_test_scores")
    if not isinstance(entries, list):
        raise UsageError(f'{path}: it needs a list "_test_scores"')
    scores = []
    for number, entry in enumerate(entries, 1):
        try:
            run, score = entry
            name, cls = TestId.parse(run["test_file"])
            stated = {"included": [cls]} if cls else {}
            scores.append(from_data(Ranked, {**run, **stated, "test_file": name, "score": score}))
            classes = (*scores[-1].included, *scores[-1].excluded)
            if not math.isfinite(score) or not all(map(str.isidentifier, classes)):
                raise ValueError
        except MISMATCHES:
            form = '[{"test_file": name, "included": [class]}, score]'
            raise UsageError(f"{path}: entry {number} of _test_scores is not {form}") from None
    return scores


def rank(names: Collection[str], scores: Sequence[Ranked]) -> list[Ranked]:
    """Sorts the best first. A file, or the rest of a file, that has no score counts as 0."""
    by_file: dict[str, list[Ranked]] = {name: [] for name in names}
    for entry in scores:
        if entry.test_file in by_file:
            by_file[entry.test_file].append(entry)
    ranked = [part for name, parts in by_file.items() for part in (*parts, *_rest(name, parts))]
    return sorted(ranked, key=lambda entry: (-entry.score, str(entry)))


def cut_by_script(
    names: Collection[str], shares: Sequence[Ranked], scores: Sequence[Ranked]
) -> tuple[list[Ranked], list[Ranked]]:
    """Returns the parts that the script runs, and the others."""
    by_part = {replace(entry, score=0.0): entry for entry in scores}
    by_file: dict[str, list[Ranked]] = {name: [] for name in names}
    for share in shares:
        if share.test_file in by_file:
            by_file[share.test_file].append(by_part.get(share, share))
    kept = [part for parts in by_file.values() for part in parts]
    dropped = [part for name, parts in by_file.items() for part in _rest(name, parts)]
    return sorted(kept, key=lambda entry: (-entry.score, str(entry))), dropped


def _rest(name: str, parts: list[Ranked]) -> list[Ranked]:
    """The part of a file that none of these parts covers, if there is one.

    A part either includes some classes, or is open-ended and has all but those that it excludes.
    """
    taken = {cls for part in parts for cls in part.included}
    if open_ended := [set(part.excluded) for part in parts if not part.included]:
        missing = set.intersection(*open_ended) - taken
        return [Ranked(name, included=tuple(sorted(missing)))] if missing else []
    return [Ranked(name, excluded=tuple(sorted(taken)))]


def top(ranked: list[Ranked]) -> tuple[list[Ranked], list[Ranked]]:
    """Returns the highest ranked parts, which run, and the others."""
    count = _PERCENT * len(ranked) // 100 + 1
    return ranked[:count], ranked[count:]


def keywords(kept: Sequence[Ranked], dropped: Sequence[Ranked]) -> dict[str, str]:
    """Makes a `-k` expression for each file of which only some classes run."""
    partial = {entry.test_file for entry in dropped}
    found: dict[str, list[str]] = {}
    for entry in kept:
        if entry.test_file in partial and entry.keyword:
            found.setdefault(entry.test_file, []).append(f"({entry.keyword})")
    return {name: " or ".join(parts) for name, parts in found.items()}
