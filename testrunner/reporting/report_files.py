"""The consumers that write a report directory."""

import os
from pathlib import Path

from testrunner import events
from testrunner.errors import UsageError
from testrunner.reporting import directory
from testrunner.reporting.event_log import EventLog
from testrunner.reporting.junit import JUnitFile
from testrunner.reporting.results import ResultsFile


def report_files(report_dir: Path, junit_copy: str | None) -> list[events.Consumer]:
    copy = None
    if junit_copy:
        copy = Path(os.path.abspath(os.path.expanduser(junit_copy)))
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(b"")
        except OSError as error:
            raise UsageError(
                f"cannot write the JUnit report {junit_copy}: {error.strerror}"
            ) from None
    return [
        EventLog(report_dir / directory.EVENTS),
        ResultsFile(report_dir / directory.RESULTS),
        JUnitFile(report_dir / directory.JUNIT, copy),
    ]
