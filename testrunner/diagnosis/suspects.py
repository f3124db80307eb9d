"""Ranks the likely culprits before any search, by the records of leaks and by source text."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from testrunner.diagnosis.trials import Order, Trace, is_import
from testrunner.support.source.source_text import read_source

_NAME = re.compile(r"[A-Za-z_]\w{2,}")
_VAGUE = {"torch", "get", "set", "default", "enabled", "are", "test", "environ", "sys", "config"}


def ranked_suspects(order: Order, traces: Sequence[Trace], hint: str) -> Iterator[Order]:
    """Parts of the order that may be enough, the likeliest and smallest first."""
    leaks = [trace for trace in traces if trace.is_leak]
    # Only the last to touch a piece of state decides what the victim finds.
    latest = {trace.state: trace for trace in traces}
    standing = [trace for trace in latest.values() if trace.is_leak]
    hinted = [trace for trace in standing if _words(trace.state) & _words(hint)]
    groups = [_steps(order, group) for group in (hinted, standing, leaks)]
    groups.append(tuple(filter(is_import, order)))
    with_clues = _steps(order, traces)
    if len(with_clues) <= len(order) // 2:
        groups.append(with_clues)
    yield from (group for group in dict.fromkeys(groups) if group)


def likeliest_files(rootdir: str, own: str, others: Sequence[str]) -> list[str]:
    """Sort the other files by how many rare words their source shares with the victim's file."""
    words = {f: set(_NAME.findall(read_source(os.path.join(rootdir, f)))) for f in (own, *others)}
    users = Counter(word for file in others for word in words[file] & words[own])

    def likeness(file: str) -> float:
        rarities = (math.log((len(others) + 1) / users[word]) for word in words[file] & words[own])
        return math.fsum(rarities) / math.sqrt(len(words[file]) + 1)

    return sorted(others, key=likeness, reverse=True)


def cleaner_candidates(everyone: Sequence[Trace], culprits: Sequence[Trace]) -> list[str]:
    """The steps that touched the culprits' state without leaking it."""
    states = {trace.state for trace in culprits if trace.is_leak}
    return [trace.step for trace in everyone if trace.state in states and not trace.is_leak]


def _steps(order: Order, traces: Sequence[Trace]) -> Order:
    named = {trace.step for trace in traces}
    # What is charged to a class may be the doing of its set-up or of any of its tests.
    wider = tuple(f"{step}::" for step in named.difference(order))
    return tuple(step for step in order if step in named or (wider and step.startswith(wider)))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{3,}", text.lower())) - _VAGUE
