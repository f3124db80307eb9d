"""The shell commands of a job, which are the same on every CI system."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from testrunner.ci.jobs import Scheduled
from testrunner.model import ExitCode
from testrunner.settings.ci import Ci
from testrunner.settings.project import Project

HEADER = "Written by the test runner's `ci` command, from testrunner.yaml. Change that, not this."

_COUNT = 'import json, sys; print(len(json.load(sys.stdin)["shards"]))'


@dataclass(frozen=True)
class Steps:
    """Each is run from the top of the repository. `$WORK` is a directory for the job's files."""

    ci: Ci
    program: tuple[str, ...]
    location: tuple[str, ...]  # Options that find the suite from there.
    install: str
    most_shards: int = 0  # If the system has a limit.

    def _command(self, *words: str) -> str:
        return shlex.join([*self.program, *words])

    def queue(self, job: Scheduled) -> str:
        """The variable with its URL, if it has one. Its steps then need that and `$BUILD`."""
        return job.stated.queue or self.ci.queue

    def _build(self, job: Scheduled) -> str:
        return f'--queue env:{self.queue(job)} --build "$BUILD"'

    def plan(self, job: Scheduled) -> str:
        """Durations come from the history of earlier runs, if the system has kept one."""
        history = '--history "$WORK/history.sqlite"'
        export = self._command("times", "export", *self.location)
        is_capped = self.most_shards and job.stated.target_time
        sizing = [*job.sizing, *(["--shards", str(self.most_shards)] if is_capped else [])]
        plan = self._command("plan", *self.location, *job.arguments, *sizing, "--json")
        return (
            'mkdir -p "$WORK"\n'
            "set --\n"
            f'if [ -f "$WORK/history.sqlite" ] && {export} "$WORK/times.json" {history}; then\n'
            '  set -- --test-times "$WORK/times.json"\n'
            "fi\n"
            f'{plan} "$@" > "$WORK/plan.json"\n'
        )

    @property
    def count(self) -> str:
        return f'python -c {shlex.quote(_COUNT)} < "$WORK/plan.json"'

    def shard(self, job: Scheduled) -> str:
        """Needs `$SHARD` and `$SHARDS`. For a queue, the plan only says how many runners start."""
        before, share = "", '--plan "$WORK/plan.json" --shard "$SHARD" "$SHARDS"'
        if self.queue(job):
            before = (
                'set --\n[ ! -f "$WORK/times.json" ] || set -- --test-times "$WORK/times.json"\n'
            )
            share = f'{self._build(job)} "$@"'
        command = self._command(*self.location, *job.arguments)
        return f'{before}{command} {share} --report-dir "$WORK/shards/$SHARD"{_if_empty(job)}\n'

    def merge(self, job: Scheduled) -> str:
        source = self._build(job) if self.queue(job) else '"$WORK/shards"'
        return (
            f'{self._command("merge")} {source} --report-dir "$WORK/merged" '
            '--history "$WORK/history.sqlite"'
            f"{_if_empty(job)}\n"
        )

    @property
    def report(self) -> str:
        return (
            f'{self._command("report")} "$WORK/merged" --history "$WORK/history.sqlite" '
            '--html "$WORK/merged/report.html"'
        )

    def merge_and_report(self, job: Scheduled) -> str:
        return f'status=0\n{self.merge(job).rstrip()} || status=$?\n{self.report}\nexit "$status"\n'


def _if_empty(job: Scheduled) -> str:
    """An interval may well have no tests. Any other job that has none is a mistake."""
    return f' || [ "$?" = {ExitCode.NOTHING_SELECTED:d} ]' if job.triggers == ("schedule",) else ""


def steps_for(ci: Ci, project: Project, top: Path) -> Steps:
    has_script = (top / "run_tests.py").is_file() and (top / "testrunner").is_dir()
    program = ci.command or (
        ("python", "run_tests.py") if has_script else ("python", "-m", "testrunner")
    )
    root = Path(os.path.relpath(project.root, top)).as_posix()
    location = () if project.home == top else ("--root", root)
    return Steps(ci, program, location, _usual_install(top) if ci.install is None else ci.install)


def _usual_install(top: Path) -> str:
    names = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt")
    words = [word for name in names if (top / name).is_file() for word in ("-r", name)]
    words += ["."] * any((top / name).is_file() for name in ("pyproject.toml", "setup.py"))
    return shlex.join(["python", "-m", "pip", "install", *words]) if words else ""
