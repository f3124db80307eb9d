"""A run's report directory, and what writes its files."""

import os
import re
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from testrunner import events
from testrunner.errors import UsageError, blaming
from testrunner.reporting.cleaning import in_the_way, remove_report
from testrunner.reporting.event_log import EventLog
from testrunner.reporting.junit import JUnitFile
from testrunner.reporting.layout import EVENTS, JUNIT, LOGS, RESULTS
from testrunner.reporting.results import ResultsFile
from testrunner.support.disk.files import make_ignored_directory
from testrunner.support.disk.locks import Lock, locked
from testrunner.support.wording import first_few

_RUNS_KEPT = 10
_DATED = re.compile(r"\d{8}-\d{6}-")


@contextmanager
def claimed(requested: str | None, state: Path, inputs: Collection[str] = ()) -> Iterator[Path]:
    """The report directory, cleared of an earlier run's reports and closed to other runs.

    `inputs` are reports that the command reads, and that must not make room for its own.
    """
    directory = Path(os.path.abspath(requested)) if requested else _fresh(state, inputs)
    with ExitStack() as cleanup:
        with blaming(f"cannot write reports to {directory}", OSError):
            directory.mkdir(parents=True, exist_ok=True)
            if cleanup.enter_context(locked(directory)) is Lock.TAKEN:
                raise UsageError(
                    f"another run is writing to {directory}; choose another --report-dir"
                )
            refuse_if_in_use(directory)
            remove_report(directory)
            (directory / LOGS).mkdir(exist_ok=True)
            (directory / EVENTS).write_bytes(b"")
        yield directory


def refuse_if_in_use(directory: Path) -> None:
    if foreign := in_the_way(directory):
        names = first_few([path.relative_to(directory).as_posix() for path in foreign], 8)
        raise UsageError(
            f"{directory} has files that a report would replace, and that no run has written: "
            f"{names}; choose another --report-dir"
        )


def _fresh(state: Path, inputs: Collection[str]) -> Path:
    prefix = time.strftime("%Y%m%d-%H%M%S-")
    try:
        make_ignored_directory(state)
        (state / "reports").mkdir(exist_ok=True)
        _remove_old_reports(state / "reports", inputs)
        return Path(tempfile.mkdtemp(prefix=prefix, dir=state / "reports"))
    except OSError:
        return Path(tempfile.mkdtemp(prefix=f"testrunner-{prefix}"))


def _remove_old_reports(reports: Path, inputs: Collection[str]) -> None:
    """A report that the user has named is not dated, and stays."""
    found = (path.parent for path in reports.glob(f"*/{EVENTS}"))
    spared = set(map(os.path.realpath, inputs))
    for old in sorted(path for path in found if _DATED.match(path.name))[: 1 - _RUNS_KEPT]:
        if os.path.realpath(old) in spared:
            continue
        with suppress(OSError), locked(old) as lock:
            if lock is Lock.HELD or (lock is Lock.UNSUPPORTED and (old / RESULTS).exists()):
                remove_report(old)
                (old / LOGS).rmdir()
                old.rmdir()


def prepare_junit(path: str) -> Path:
    """Empty the JUnit file, so that an earlier run's results cannot pass for this one's."""
    file = Path(os.path.abspath(os.path.expanduser(path)))
    with blaming(f"cannot write the JUnit report {path}", OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"")
    return file


def writers(report_dir: Path, junit_copy: str | None) -> list[events.Consumer]:
    copy = prepare_junit(junit_copy) if junit_copy else None
    return [
        EventLog(report_dir / EVENTS),
        ResultsFile(report_dir / RESULTS),
        JUnitFile(report_dir / JUNIT, copy),
    ]
