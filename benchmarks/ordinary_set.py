"""Four ordinary suites under pytest, xdist, pytest-zygote and this runner: wall time, or memory.

DIRECTORY holds the sources of click, attrs, django-filter and kornia, each in a directory whose
name begins so. Run it with a Python that has their dependencies and pytest-xdist. pytest-zygote
takes part if --zygote names the directory that it is installed in. Linux only.
"""

import argparse
import os
import shutil
import statistics
from collections import defaultdict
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
    "testrunner": RUNNER,
    "testrunner -j 2": [*RUNNER, "-j", "2"],
}


def attempt(measure, command, suite, more_paths=()):
    """Each is a first run: nothing is known of durations or failures, but bytecode is cached."""
    for kept in (".testrunner", ".pytest_cache"):
        shutil.rmtree(suite / kept, ignore_errors=True)
    paths = [*["src"] * (suite / "src").is_dir(), *more_paths]
    variables = {"PYTHONPATH": os.pathsep.join(paths)} if paths else {}
    return measure(command, suite, {**os.environ, **variables}, codes=(0, 1))


def ratios_of(medians, is_memory):
    if is_memory:
        return {"memory against pytest -n 2": medians["testrunner -j 2"] / medians["pytest -n 2"]}
    faster = min(medians["pytest"], medians["pytest -n 2"])
    ratios = {
        "one worker's speed against pytest": medians["pytest"] / medians["testrunner"],
        "two workers' speed against the faster peer": faster / medians["testrunner -j 2"],
    }
    if "pytest-zygote" in medians:
        ratios["pytest-zygote's speed against the same"] = faster / medians["pytest-zygote"]
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--zygote", metavar="DIRECTORY")
    args = parser.parse_args()
    measure, ratios = peak_memory if args.memory else timed, defaultdict(list)
    for name in args.only:
        suite = next(path for path in args.directory.glob(f"{name}*") if path.is_dir())
        runs = {
            contestant: partial(attempt, measure, [*command, *SUITES[name]], suite)
            for contestant, command in CONTESTANTS.items()
        }
        if args.zygote:
            command = [*PYTEST, "-q", "--workers", "2", *SUITES[name]]
            runs["pytest-zygote"] = partial(attempt, measure, command, suite, [args.zygote])
        print(suite.name)
        medians = alternate(runs, args.rounds, "MB" if args.memory else "s")
        for what, ratio in ratios_of(medians, args.memory).items():
            ratios[what].append(ratio)
            print(f"  {what}: {ratio:.2f}")
    for what, each in ratios.items():
        print(f"geometric mean of {what}: {statistics.geometric_mean(each):.2f}")


if __name__ == "__main__":
    main()
