"""Removes earlier reports. A file is known as the runner's by what it holds, not by its name."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from testrunner.reporting.layout import (
    COVERAGE,
    COVERAGE_DATA,
    COVERAGE_PAGES,
    COVERAGE_XML,
    EVENTS,
    JUNIT,
    LOGS,
    PLAN,
    PYTESTS_LOG,
    RESULTS,
    SESSIONS_LOG,
    USES,
)

_HEAD = 200
# How each file begins when the runner has written it, without white space.
_BEGINNINGS = {
    EVENTS: rb'\{"type":"RunStarted","schema":',
    PLAN: rb'\{"schema":\d+,"digest":"\w+","job":',
    RESULTS: rb'\{"schema":\d+,"status":"\w+","exit_code":',
    USES: rb'\{"schema":\d+,"paths":',
    JUNIT: rb'<\?xml[^>]*><testsuites><testsuitename="testrunner"',
}
_SQLITE = b"SQLite format 3\0"


def in_the_way(directory: Path) -> list[Path]:
    """Return the files that a run would overwrite, and that no run has written."""
    paths = [directory / name for name in _BEGINNINGS]
    foreign = [path for path in paths if os.path.lexists(path) and not _is_ours(path)]
    if not _has_our_coverage(directory):
        foreign += filter(os.path.lexists, _coverage_paths(directory))
    return foreign


def remove_report(directory: Path) -> None:
    """Remove only the report's files. The events go last, since they name its logs."""
    for log in _our_logs(directory):
        log.unlink()
    if _has_our_coverage(directory):
        for path in reversed(_coverage_paths(directory)):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        with suppress(OSError):
            (directory / COVERAGE).rmdir()
    for name in reversed(_BEGINNINGS):
        if _is_ours(directory / name):
            (directory / name).unlink()


def _is_ours(path: Path) -> bool:
    """An empty file counts, since a run that was killed may leave one."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        head = file.read(_HEAD)
    return not head or bool(re.match(_BEGINNINGS[path.name], b"".join(head.split())))


def _coverage_paths(directory: Path) -> list[Path]:
    return [directory / COVERAGE / name for name in (COVERAGE_DATA, COVERAGE_XML, COVERAGE_PAGES)]


def _has_our_coverage(directory: Path) -> bool:
    data = directory / COVERAGE / COVERAGE_DATA
    if not (data.is_file() and _is_ours(directory / EVENTS)):
        return False
    with open(data, "rb") as file:
        return file.read(len(_SQLITE)) in (_SQLITE, b"")


def _our_logs(directory: Path) -> Iterator[Path]:
    """Yield the logs of the report's units and their retries, which differ only in number."""
    if not (_is_ours(directory / EVENTS) and (directory / LOGS).is_dir()):
        return
    names = {_unnumbered(SESSIONS_LOG), _unnumbered(PYTESTS_LOG)}
    with open(directory / EVENTS, "rb") as events:
        for line in events:
            if line.startswith(b'{"type": "UnitStarted"'):
                with suppress(ValueError, KeyError, TypeError):
                    names.add(_unnumbered(os.path.basename(json.loads(line)["log"])))
    for path in list((directory / LOGS).iterdir()):
        if re.match(r"\d{4,}-", path.name) and _unnumbered(path.name) in names:
            yield path


def _unnumbered(name: str) -> str:
    return name.partition("-")[2]
