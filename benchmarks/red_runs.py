"""The wall time of runs that fail, verdicts included, against pytest's.

red_runs.py click DIRECTORY   a copy of click's source gets one bug at a time
red_runs.py hard DIRECTORY    rich and pydantic, as in hard_set.py

DIRECTORY is that of ordinary_set.py or hard_set.py, and so is the Python to run this with.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import hard_set
import ordinary_set
from common import PYTEST, RUNNER, alternate, timed

# Each with a file of click's, a piece of it, and what takes its place.
BUGS = {
    "a wrong text": ("exceptions.py", '_("Error: {message}")', '_("Error {message}")'),
    "an exception": ("formatting.py", "rows = list(rows)", "rows = lst(rows)"),
}


def attempt(command, cwd, variables):
    for kept in (".testrunner", ".pytest_cache"):
        shutil.rmtree(cwd / kept, ignore_errors=True)
    return timed(command, cwd, variables, codes=(1,))


def race(title, cwd, words, search_path, rounds):
    variables = {**os.environ, "PYTHONPATH": str(search_path)}
    # This also compiles the bytecode.
    done = subprocess.run([*RUNNER, *words], cwd=cwd, env=variables, capture_output=True, text=True)
    print(f"{title}: {done.stdout.splitlines()[-1]}", flush=True)
    runs = {
        "pytest": partial(attempt, [*PYTEST, "-q", *words], cwd, variables),
        "testrunner": partial(attempt, [*RUNNER, *words], cwd, variables),
    }
    medians = alternate(runs, rounds)
    print(f"  {medians['testrunner'] / medians['pytest']:.2f} times pytest's time")


def source_of(name, directory):
    return next(path for path in directory.resolve().glob(f"{name}*") if path.is_dir())


def click(directory, rounds):
    for title, (name, right, wrong) in BUGS.items():
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(shutil.copytree(source_of("click", directory), Path(scratch, "click")))
            file = copy / "src" / "click" / name
            file.write_text(file.read_text().replace(right, wrong))
            race(f"click with {title}", copy, ordinary_set.SUITES["click"], copy / "src", rounds)


def hard(directory, rounds):
    for name in ("rich", "pydantic"):
        source = source_of(name, directory)
        race(name, source, hard_set.SUITES[name][1], source, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=("click", "hard"))
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    {"click": click, "hard": hard}[args.kind](args.directory, args.rounds)
