"""Checks on real suites that the runner changes no outcome.

same_outcomes.py pytorch TREE     forked against --no-fork, on the files in pytorch_files.txt
same_outcomes.py package NAME     against plain pytest, on an installed package's own tests
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import PYTEST, compare, run_for_outcomes

HERE = Path(__file__).resolve().parent

# Takes each outcome from pytest's own tally, so it shares no logic with the runner.
RECORDER = """
def pytest_terminal_summary(terminalreporter):
    with open("outcomes.tsv", "w", encoding="utf-8") as file:
        for category in ("passed", "skipped", "xfailed", "xpassed", "failed", "error"):
            for report in terminalreporter.stats.get(category, ()):
                if report.when != "collect" or report.failed:
                    failed = category == "error" and report.when != "collect"
                    print("failed" if failed else category, report.nodeid, sep="\\t", file=file)
"""


def pytorch(tree):
    arguments = ["--test-timeout", "300", "-i", *(HERE / "pytorch_files.txt").read_text().split()]
    return compare(
        run_for_outcomes(arguments, tree), run_for_outcomes(["--no-fork", *arguments], tree)
    )


def package(name):
    root = Path(importlib.util.find_spec(name).origin).parent
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "recorder.py").write_text(RECORDER)
        Path(directory, "pytest.ini").write_text("[pytest]\n")
        arguments = [str(root), f"--rootdir={root}", "-c", "pytest.ini", "-p", "no:cacheprovider"]
        env = {**os.environ, "PYTHONHASHSEED": "0"}
        reference = [*PYTEST, "-q", "-p", "recorder", *arguments]
        done = subprocess.run(reference, cwd=directory, env=env, capture_output=True, text=True)
        print(f"  pytest: {done.stdout.splitlines()[-1]}")
        lines = Path(directory, "outcomes.tsv").read_text(encoding="utf-8").splitlines()
        expected = {line.partition("\t")[2]: line.partition("\t")[0] for line in lines}
        return compare(run_for_outcomes(arguments, directory), expected)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=("pytorch", "package"))
    parser.add_argument("what")
    args = parser.parse_args()
    sys.exit(0 if {"pytorch": pytorch, "package": package}[args.kind](args.what) else 1)
