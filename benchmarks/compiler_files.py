"""Times random dozens of PyTorch's short compiler files under `run_test.py` and this runner.

They are drawn from those in `dynamo/`, `inductor/` and `export/` that take 1 to 15 s in PyTorch's
default CI job. Run it with the Python that the tree's tests need.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from common import RUNNER, compare, timed
from same_as_script import selected_names, under_the_script

DIRECTORIES = ("dynamo/", "inductor/", "export/")


def under_the_runner(tree, names):
    """Seconds, and the entries of `results.json`."""
    with tempfile.TemporaryDirectory() as report:
        command = [*RUNNER, "--keep-going", "--report-dir", report, "-i", *names]
        seconds = timed(command, tree, codes=(0, 1))
        return seconds, json.loads(Path(report, "results.json").read_text())


def last_outcomes(results):
    """The script reports a test that passes when it is tried again as passed."""
    errors = {unit["file"]: "error" for unit in results["units"] if unit["error"]}
    tests = {t["id"]: "passed" if t.get("excused") else t["outcome"] for t in results["tests"]}
    return {**errors, **tests}


def race(tree, names):
    """Returns whether the outcomes are the same."""
    under_the_runner(tree, names)  # So that both find the bytecode and inductor's caches.
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        reference = under_the_script(tree, names, Path(directory))
        theirs = time.perf_counter() - start
    print(f"  run_test.py {theirs:.1f} s")
    (tree / ".testrunner" / "history.sqlite").unlink()
    is_same = True
    for title in ("first run", "with a history"):
        ours, results = under_the_runner(tree, names)
        limit = sum(test["duration"] for test in results["tests"]) / os.cpu_count()
        failures = sum(bool(test["verdict"]) for test in results["tests"])
        print(f"  {title}: {ours:.1f} s, {theirs / ours:.1f} times, with {failures} verdicts")
        print(f"  the tests' own time on all cores: {limit:.1f} s, {theirs / limit:.1f} times")
        is_same &= compare(last_outcomes(results), reference)
    return is_same


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("times", type=Path, help="PyTorch's test-times.json")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    tree, times = args.tree.resolve(), json.loads(args.times.read_text())["default"]["default"]
    compiler = (name for name in selected_names(tree) if name.startswith(DIRECTORIES))
    short = [name for name in compiler if 1 <= times.get(name, 0) <= 15]
    is_same = True
    for seed in args.seeds:
        names = random.Random(seed).sample(short, 12)
        print(f"Seed {seed}, of {len(short)} files: {' '.join(names)}", flush=True)
        is_same &= race(tree, names)
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())
