"""`--upload-artifacts-while-running`: tells the checkout's uploader of each file that has ended."""

import subprocess
import sys
from pathlib import Path

from testrunner import events
from testrunner.execution.processes.interpreter import Interpreter
from testrunner.support.notices import say

UPLOADER = Path("tools", "testing", "upload_artifacts.py")

_LAST_UPLOAD_SECONDS = 300


class Uploads:
    """A consumer that must follow those that write artifacts. No upload delays or fails a test."""

    def __init__(self, python: Interpreter, checkout: Path) -> None:
        self._python = python
        self._checkout = checkout
        self._process: subprocess.Popen[bytes] | None = None
        self._has_died = False
        self._failed: set[int] = set()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.TestFinished(unit, _, result) if result.outcome.is_failure:
                self._failed.add(unit)
            case events.UnitFinished(unit) if event.duration:
                self._upload(has_failed=bool(event.error) or unit in self._failed)
            case events.RunFinished():
                self._finish()

    def _upload(self, has_failed: bool) -> None:
        self._process = self._process or subprocess.Popen(
            self._python.command("upstream.uploader", str(self._checkout)),
            cwd=self._checkout,
            env=self._python.starting_environment({}),
            stdin=subprocess.PIPE,
            stdout=sys.__stderr__,
            bufsize=0,
        )
        assert self._process.stdin
        try:
            self._process.stdin.write(b"failed\n" if has_failed else b"passed\n")
        except OSError:
            self._has_died = True  # It has printed why.

    def _finish(self) -> None:
        if not self._process:
            return
        try:
            self._process.communicate(timeout=_LAST_UPLOAD_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
        if self._process.wait() or self._has_died:
            say(f"{UPLOADER} has failed; the artifacts stay in test-reports/")
