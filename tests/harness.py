"""Writes a throwaway project and runs the real command on it."""

import glob
import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parent.parent
RUNNER = [sys.executable, str(CHECKOUT / "run_tests.py")]
READERS = ("migrate", "audit", "ci", "report", "trends", "doctor", "diff")
PASSING = "def test_it(): pass"
FAILING = "def test_it(): assert 1 == 2"

_OUR_CONCERN = (
    "PYTEST_",
    "PYTORCH_",
    "TESTRUNNER_",
    "OMP_",
    "MKL_",
    "PYTHONHASHSEED",
    "TEST_CONFIG",
    "CI",
    "GITHUB_",
    "BUILD_ENVIRONMENT",
)

# Starts the runner with other values for some constants of its controller.
_WITH_THRESHOLDS = """
import pkgutil, sys
sys.path[0] = {checkout!r}
for name, value in {thresholds!r}.items():
    module, _, constant = f"testrunner.{{name}}".rpartition(".")
    assert hasattr(pkgutil.resolve_name(module), constant), name
    setattr(sys.modules[module], constant, value)
from testrunner.cli.main import main
sys.exit(main())
"""


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str
    report: Path

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def lines(self):
        return self.stdout.splitlines()

    @property
    def results(self):
        return json.loads((self.report / "results.json").read_text())

    @property
    def events(self):
        return [
            json.loads(line) for line in (self.report / "events.jsonl").read_text().splitlines()
        ]

    @property
    def by_id(self):
        tests = self.results["tests"]
        outcomes = {test["id"]: test["outcome"] for test in tests}
        assert len(outcomes) == len(tests), "a test has more than one outcome"
        return outcomes

    @property
    def outcomes(self):
        """By what follows the file in each id."""
        return {test_id.partition("::")[2]: outcome for test_id, outcome in self.by_id.items()}

    @property
    def tests(self):
        """The entries of results.json, by what follows the file in each id."""
        return {test["id"].partition("::")[2]: test for test in self.results["tests"]}

    @property
    def verdicts(self):
        return {name: test["verdict"] for name, test in self.tests.items() if test["verdict"]}

    @property
    def leaks(self):
        """By what follows the file in the id of the test or class; a module's are under ""."""
        found = {}
        for entry in (*self.results["tests"], *self.results["units"]):
            for leak in entry["leaks"]:
                found.setdefault(leak["scope"].partition("::")[2], []).append(leak)
        return found

    @property
    def leaked(self):
        return {scope: [leak["state"] for leak in leaks] for scope, leaks in self.leaks.items()}

    @property
    def errors(self):
        return {unit["file"]: unit["error"] for unit in self.results["units"] if unit["error"]}

    @property
    def files(self):
        """In the order in which their workers started."""
        return [event["file"] for event in self.events if event["type"] == "UnitStarted"]

    def expect(self, code):
        assert self.code == code, self.text
        assert 'testrunner/cli/main.py", line' not in self.stderr, self.stderr
        return self


class Project:
    def __init__(self, path):
        self.path = path
        self.report = path.parent / "report"
        self.variables = {}
        self.thresholds = {}  # As in {"engine.idle_cores._LONG": 1}, so no test sleeps past one.
        path.mkdir()

    def write(self, files=None, **modules):
        """Each keyword is a module: `test_a="..."` writes `test_a.py`."""
        named = {f"{name}.py": source for name, source in modules.items()}
        for name, content in {**(files or {}), **named}.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            # Python would take it for current after a change of the same size in the same second.
            for bytecode in path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc"):
                bytecode.unlink(missing_ok=True)
            is_text = isinstance(content, str)
            path.write_bytes(
                (textwrap.dedent(content).lstrip("\n") + "\n").encode() if is_text else content
            )
        return self

    def environment(self, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_OUR_CONCERN)}
        return {**inherited, **self.variables, **variables}

    def command(self, *args):
        words = list(map(str, args))
        report = ["--report-dir", str(self.report)]
        runner = RUNNER
        if self.thresholds:
            code = _WITH_THRESHOLDS.format(checkout=str(CHECKOUT), thresholds=self.thresholds)
            runner = [sys.executable, "-c", code]
        if words[:1] and words[0] in ("shuffle", "repro", "merge", "compare"):
            return [*runner, words[0], *report, *words[1:]]
        if words[:1] and words[0] in ("list", "plan", "lint", "bisect", "times", *READERS):
            return [*runner, *words]
        return [*runner, *report, *words]

    def run(self, *args, cwd=".", stdin="", **variables):
        return self.execute(self.command(*args), cwd=cwd, stdin=stdin, **variables)

    def execute(self, command, cwd=".", stdin="", **variables):
        done = subprocess.run(
            command,
            cwd=self.path / cwd,
            env=self.environment(**variables),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=240,
        )
        return Run(done.returncode, done.stdout, done.stderr, self.report)

    def start(self, *args):
        return subprocess.Popen(
            self.command(*args),
            cwd=self.path,
            env=self.environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def finish(self, process, seconds=60):
        stdout, stderr = process.communicate(timeout=seconds)
        return Run(process.returncode, stdout, stderr, self.report)

    def listed(self, *args, **options):
        """What follows the file in each id that `list` prints."""
        return [
            line.partition("::")[2] for line in self.run("list", *args, **options).expect(0).lines
        ]

    def read(self, name):
        return (self.path / name).read_text()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
