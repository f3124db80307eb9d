"""The shell commands of a job, which are the same on every CI system."""

import math
import os
import shlex
from pathlib import Path

from testrunner.ci.jobs import Scheduled
from testrunner.model.results import ExitCode
from testrunner.settings.ci import Ci
from testrunner.settings.project import Project
from testrunner.support.records import frozen

HEADER = "Written by the test runner's `ci` command, from testrunner.yaml. Change that, not this."

_COUNT = 'import json, sys; print(len(json.load(sys.stdin)["shards"]))'
# A tenth of the time that is left, and at most two minutes, is for uploading the report.
_DEADLINE = """if [ -n "${ENDS_AT:-}" ]; then
  left=$((ENDS_AT - $(date +%s)))
  left=$((left < 1200 ? left * 9 / 10 : left - 120))
  set -- "$@" --deadline "$((left > 1 ? left : 1))"
fi
"""


@frozen
class Steps:
    """Each command runs at the top of the repository. `$WORK` holds the job's files."""

    ci: Ci
    program: tuple[str, ...]
    location: tuple[str, ...]  # Options that find the suite from there.
    install: str
    most_shards: int = 0  # The CI system's limit, or 0 if it has none.

    def _command(self, *words: str) -> str:
        return shlex.join([*self.program, *words])

    def queue(self, job: Scheduled) -> str:
        """The variable with the job's queue URL, if any. The steps then need it and `$BUILD`."""
        return job.stated.queue or self.ci.queue

    def minutes(self, job: Scheduled) -> int:
        """The job's time limit, or 0 if it has none."""
        return math.ceil((job.stated.time_limit or self.ci.time_limit) / 60)

    def ends_at(self, job: Scheduled) -> str:
        """A shell's word for the Unix time at which a shard that starts now is killed."""
        return f"$(($(date +%s) + {60 * self.minutes(job)}))"

    def _build(self, job: Scheduled) -> str:
        return f'--queue env:{self.queue(job)} --build "$BUILD"'

    def plan(self, job: Scheduled) -> str:
        """Durations come from the history of earlier runs, if the system has kept one."""
        history = '--history "$WORK/history.sqlite"'
        export = self._command("times", "export", *self.location)
        sizing = list(job.sizing)
        if self.most_shards and job.stated.target_time:
            sizing += ["--shards", str(self.most_shards)]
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

    def shard(self, job: Scheduled, may_be_limited: bool = False, more: str = "") -> str:
        """The commands need `$SHARD` and `$SHARDS`, and with a time limit also `$ENDS_AT`.

        For a queue, the plan only says how many runners start.
        """
        before = "set --\n"
        options = '--plan "$WORK/plan.json" --shard "$SHARD" "$SHARDS"'
        if self.queue(job):
            before += '[ ! -f "$WORK/times.json" ] || set -- --test-times "$WORK/times.json"\n'
            options = self._build(job)
        if may_be_limited or self.minutes(job):
            before += _DEADLINE
        command = self._command(*self.location, *job.arguments)
        if more:
            options += f" {more}"
        options += ' "$@" --report-dir "$WORK/shards/$SHARD"'
        return f"{before}{command} {options}{_if_empty(job)}\n"

    def merge(self, job: Scheduled) -> str:
        source = self._build(job) if self.queue(job) else '"$WORK/shards"'
        return (
            f'{self._command("merge", *self.location)} {source} --report-dir "$WORK/merged" '
            '--history "$WORK/history.sqlite"'
            f"{_if_empty(job)}\n"
        )

    @property
    def report(self) -> str:
        return (
            f'{self._command("report")} "$WORK/merged" --history "$WORK/history.sqlite" '
            '--html "$WORK/merged/report.html"'
        )

    def diff(self, base: str, new: str) -> str:
        return f'{self._command("diff", *self.location)} "$WORK/{base}" "$WORK/{new}"'

    def merge_and_report(self, job: Scheduled) -> str:
        """Serves systems with a file for each job. The page compares with its last whole run."""
        return (
            f"status=0\n{self.merge(job).rstrip()} || status=$?\n"
            'set --\n[ ! -d "$WORK/base" ] || set -- --base "$WORK/base"\n'
            f'{self.report} "$@"\n'
            f"if {self.diff('merged', 'merged')} > /dev/null 2>&1; then\n"
            '  mkdir -p "$WORK/base"\n'
            '  cp "$WORK/merged/events.jsonl" "$WORK/merged/plan.json" "$WORK/base"\n'
            "fi\n"
            'exit "$status"\n'
        )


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
    if any((top / name).is_file() for name in ("pyproject.toml", "setup.py")):
        words.append(".")
    return shlex.join(["python", "-m", "pip", "install", *words]) if words else ""
