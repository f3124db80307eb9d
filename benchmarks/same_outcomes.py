"""Checks on real suites that the runner changes no outcome.

same_outcomes.py pytorch TREE     the files in pytorch_files.txt, against each of the references
same_outcomes.py package NAME     an installed package's own tests, against plain pytest
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import PYTEST, compare, run_for_outcomes

FILES = (Path(__file__).resolve().parent / "pytorch_files.txt").read_text().split()
ARGUMENTS = ["--test-timeout", "300", "-i", *FILES]

# Takes each outcome from pytest's own tally, so it shares no logic with the runner.
RECORDER = """
import os

def pytest_terminal_summary(terminalreporter):
    with open(os.path.join(os.path.dirname(__file__), "outcomes"), "w", encoding="utf-8") as file:
        for category in ("passed", "skipped", "xfailed", "xpassed", "failed", "error"):
            for report in terminalreporter.stats.get(category, ()):
                if report.when != "collect" or report.failed:
                    failed = category == "error" and report.when != "collect"
                    print("failed" if failed else category, report.nodeid, sep="\\t", file=file)
"""


def recorded(command, cwd, **variables):
    """The outcomes of a command that ends in pytest, with no part of the runner involved."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "recorder.py").write_text(RECORDER)
        outcomes = Path(directory, "outcomes")
        outcomes.touch()
        env = {**os.environ, "PYTHONHASHSEED": "0", "PYTHONPATH": directory, **variables}
        subprocess.run([*command, "-p", "recorder"], cwd=cwd, env=env, capture_output=True)
        lines = outcomes.read_text(encoding="utf-8").splitlines()
    return {line.partition("\t")[2]: line.partition("\t")[0] for line in lines}


def as_scripts(tree):
    """Each file started as run_test.py starts it, but without retries."""

    def run(name):
        command = [sys.executable, "-bb", f"{name}.py", "--use-pytest", "-p", "no:xdist"]
        return recorded(command, Path(tree, "test"), OMP_NUM_THREADS="1")

    with ThreadPoolExecutor(2) as pool:
        return {key: value for found in pool.map(run, FILES) for key, value in found.items()}


REFERENCES = {
    "cold": lambda tree: run_for_outcomes(["--no-fork", *ARGUMENTS], tree),
    "scripts": as_scripts,
}


def pytorch(tree, references):
    ours = run_for_outcomes(ARGUMENTS, tree)
    verdicts = []
    for name in references:
        print(f"Against {name}")
        verdicts.append(compare(ours, REFERENCES[name](tree)))
    return all(verdicts)


def package(name):
    root = Path(importlib.util.find_spec(name).origin).parent
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "pytest.ini").write_text("[pytest]\n")
        arguments = [str(root), f"--rootdir={root}", "-c", "pytest.ini", "-p", "no:cacheprovider"]
        expected = recorded([*PYTEST, *arguments], directory)
        return compare(run_for_outcomes(arguments, directory), expected)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=("pytorch", "package"))
    parser.add_argument("what")
    parser.add_argument("--against", nargs="+", choices=REFERENCES, default=list(REFERENCES))
    args = parser.parse_args()
    is_same = pytorch(args.what, args.against) if args.kind == "pytorch" else package(args.what)
    sys.exit(0 if is_same else 1)
