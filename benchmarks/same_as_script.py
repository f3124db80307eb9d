"""Compares each test's outcome with that under a checkout's own `run_test.py`.

The files are drawn at random from those that the script selects, and that take at most
`--seconds` in each of PyTorch's CI jobs. Run it with the Python that the tree's tests need.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

from common import compare, run_for_outcomes

# Notes each outcome at once, since a crash may follow. The script's retries add further lines.
RECORDER = """
import os

def pytest_configure(config):
    global status_of
    status_of = lambda report: config.hook.pytest_report_teststatus(report=report, config=config)

def pytest_runtest_logreport(report):
    category = "" if hasattr(report, "context") else status_of(report)[0]
    if category in ("passed", "skipped", "xfailed", "xpassed", "failed", "error"):
        path = os.path.join(os.path.dirname(__file__), "outcomes")
        with open(path, "a", encoding="utf-8") as file:
            outcome = "failed" if category == "error" else category
            print(outcome, report.nodeid, sep="\\t", file=file)
"""


def selected_names(tree):
    command = [sys.executable, "test/run_test.py", "--dry-run"]
    plan = subprocess.run(command, cwd=tree, capture_output=True, text=True, check=True).stderr
    return sorted(set(re.findall(r"^    (\S+) \d+/\d+$", plan, re.M)))


def drawn(tree, times, seconds, count):
    jobs = [job for build in json.loads(times.read_text()).values() for job in build.values()]
    short = [
        name
        for name in selected_names(tree)
        if max((job[name] for job in jobs if name in job), default=seconds + 1) <= seconds
    ]
    print(f"{count} of the {len(short)} files that take at most {seconds:g} s")
    return random.Random(1).sample(short, count)


def under_the_script(tree, names, directory):
    """The last outcome of each test, and `error` for a file that failed without any."""
    if not (directory / "log").exists():
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "recorder.py").write_text(RECORDER)
        (directory / "outcomes").write_text("")
        command = [sys.executable, "test/run_test.py", "--keep-going", "-i", *names]
        variables = {**os.environ, "PYTHONPATH": str(directory), "OMP_NUM_THREADS": "1"}
        with open(directory / "running", "w") as log:
            subprocess.run(
                [*command, "-p", "recorder"], cwd=tree, env=variables, stdout=log, stderr=log
            )
        (directory / "running").rename(directory / "log")
    lines = (directory / "outcomes").read_text(encoding="utf-8").splitlines()
    outcomes = {line.partition("\t")[2]: line.partition("\t")[0] for line in lines}
    explained = {test.partition("::")[0] for test in outcomes if outcomes[test] == "failed"}
    log = (directory / "log").read_text(errors="replace")
    failed = {f"test/{name}.py" for name in re.findall(r"^(\S+) \d+/\d+ failed!", log, re.M)}
    return {**dict.fromkeys(failed - explained, "error"), **outcomes}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("times", type=Path, help="PyTorch's test-times.json")
    parser.add_argument("directory", type=Path, help="keeps the script's results for another call")
    parser.add_argument("--count", type=int, default=150)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--only-script", action="store_true")
    args = parser.parse_args()
    names = drawn(args.tree, args.times, args.seconds, args.count)
    theirs = under_the_script(args.tree, names, args.directory.resolve())
    if args.only_script:
        return 0
    return 0 if compare(run_for_outcomes(["--no-retry", "-i", *names], args.tree), theirs) else 1


if __name__ == "__main__":
    sys.exit(main())
