"""What the records of leaks say about who did it, before any search."""

import os
import re
from collections.abc import Iterator, Sequence

from testrunner.diagnosis.trials import Order, Trace, Trial, is_import
from testrunner.support.source_text import read_source

_MOST_STATES, _MOST_WORDS = 5, 20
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
    if len(with_clues := _steps(order, traces)) <= len(order) // 2:
        groups.append(with_clues)
    yield from filter(None, dict.fromkeys(groups))


def naming_files(rootdir: str, message: str, files: Order) -> Order:
    """The few whose source has the rarest word of a failure, as of a name that was not found."""
    sources = {file: read_source(os.path.join(rootdir, file)) for file in files}
    words = sorted(set(re.findall(r"\w{4,}", message.partition(": ")[2])))[:_MOST_WORDS]
    groups = (tuple(file for file in files if word in sources[file]) for word in words)
    return min((g for g in groups if 0 < len(g) <= len(files) // 2), key=len, default=())


def states_left(hit: Trial, culprits: Order, alone: Trial) -> tuple[tuple[str, ...], bool]:
    """From leaks, else a difference from a run alone, else clues; and whether it is the last."""
    differing = [
        name
        for name, checksum in hit.checksums.items()
        # What is missing on one side had no module there, unless it is an entry.
        if alone.checksums.get(name, None if re.search(r"\[|\.config\.", name) else checksum)
        != checksum
    ]
    # pytest itself adds the directory of each file that it imports.
    differing = [name for name in differing if name != "sys.path"] or differing
    leaks = [trace.state for trace in hit.traces if trace.is_leak]
    clues = [trace.state for trace in hit.traces if trace.step in culprits]
    has_import = any(map(is_import, culprits))
    best = [*leaks, *differing] if has_import else leaks or differing or clues
    return tuple(dict.fromkeys(best))[:_MOST_STATES], not (leaks or differing)


def cleaner_candidates(everyone: Sequence[Trace], culprits: Sequence[Trace]) -> list[str]:
    """Those that touched the culprits' state without leaking it."""
    states = {trace.state for trace in culprits if trace.is_leak}
    return [trace.step for trace in everyone if trace.state in states and not trace.is_leak]


def _steps(order: Order, traces: Sequence[Trace]) -> Order:
    named = {trace.step for trace in traces}
    # What is charged to a class may be the doing of its set-up or of any of its tests.
    wider = tuple(f"{step}::" for step in named.difference(order))
    return tuple(step for step in order if step in named or (wider and step.startswith(wider)))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{3,}", text.lower())) - _VAGUE
