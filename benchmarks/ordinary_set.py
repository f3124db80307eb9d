"""Four ordinary suites under pytest, `pytest -n 2` and this runner: wall time, or memory.

DIRECTORY holds the sources of click, attrs, django-filter and kornia, each in a directory whose
name begins so. Run it with a Python that has their dependencies and pytest-xdist. Linux only.
"""

import argparse
import os
import shutil
import statistics
from functools import partial
from pathlib import Path

from common import PYTEST, RUNNER, alternate, peak_memory, timed

SUITES = {
    "click": ["--ignore", "tests/test_deprecations.py"],
    "attrs": [],
    "django": ["--ds", "tests.settings"],
    "kornia": ["tests/morphology", "tests/metrics"],
}
CONTESTANTS = {
    "pytest": [*PYTEST, "-q"],
    "pytest -n 2": [*PYTEST, "-q", "-n", "2"],
    "testrunner": [*RUNNER, "-j", "2"],
}


def attempt(measure, command, suite):
    """Each is a first run: nothing is known of durations or failures, but bytecode is cached."""
    for kept in (".testrunner", ".pytest_cache"):
        shutil.rmtree(suite / kept, ignore_errors=True)
    path = {"PYTHONPATH": "src"} if (suite / "src").is_dir() else {}
    return measure(command, suite, {**os.environ, **path}, codes=(0, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--memory", action="store_true")
    args = parser.parse_args()
    measure, ratios = peak_memory if args.memory else timed, []
    for name in args.only:
        suite = next(path for path in args.directory.glob(f"{name}*") if path.is_dir())
        runs = {
            contestant: partial(attempt, measure, [*command, *SUITES[name]], suite)
            for contestant, command in CONTESTANTS.items()
        }
        print(suite.name)
        medians = alternate(runs, args.rounds, "MB" if args.memory else "s")
        if args.memory:
            ratios.append(medians["testrunner"] / medians["pytest -n 2"])
            print(f"  {ratios[-1]:.2f} times the memory of pytest -n 2")
        else:
            ratios.append(min(medians["pytest"], medians["pytest -n 2"]) / medians["testrunner"])
            print(f"  {ratios[-1]:.2f} times the speed of the faster peer")
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
