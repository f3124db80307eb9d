"""Five suites that are hard on a runner: its CPU time and its outcomes against pytest's.

DIRECTORY holds their sources, each in a directory whose name begins as below. Run it with a Python
that has their dependencies and pytest-xdist.
"""

import argparse
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

from common import PYTEST, RUNNER, alternate, cpu_seconds


def files(directory, names):
    return [f"{directory}/test_{name}.py" for name in names.split()]


# Each with the directory to start in, and its arguments.
SUITES = {
    "torchmetrics": ("src", ["--doctest-modules", "torchmetrics/regression"]),
    "pydantic": (
        ".",
        files("tests", "aliases computed_fields plugins plugin_loader pickle warnings exports")
        + files("tests", "dunder_all private_attributes generics"),
    ),
    "rich": (".", []),
    "sqlalchemy": (
        ".",
        files("test/base", "events result except warnings")
        + files("test/sql", "insert")
        + files("test/engine", "parseconnect ddlevents"),
    ),
    "uvicorn": (
        ".",
        files("tests", "server main config lifespan default_headers ssl subprocess")
        + files("tests/middleware", "logging"),
    ),
}


def attempt(command, cwd):
    for kept in (".testrunner", ".pytest_cache"):
        shutil.rmtree(cwd / kept, ignore_errors=True)
    return cpu_seconds(command, cwd, {**os.environ, "PYTHONPATH": str(cwd)}, codes=(0, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    args = parser.parse_args()
    for name in args.only:
        start, words = SUITES[name]
        cwd = next(p for p in args.directory.resolve().glob(f"{name}*") if p.is_dir()) / start
        words = [*words, "-n", "0"]  # uvicorn's ini file asks for eight workers.
        print(name, flush=True)
        # This also compiles the bytecode.
        compared = subprocess.run(
            [*RUNNER, "compare", "--no-retry", *words],
            cwd=cwd,
            env={**os.environ, "PYTHONPATH": str(cwd)},
            capture_output=True,
            text=True,
        )
        print(f"  {(compared.stdout or compared.stderr).splitlines()[-1]}")
        runs = {
            "pytest": partial(attempt, [*PYTEST, "-q", *words], cwd),
            "testrunner --no-retry": partial(attempt, [*RUNNER, "--no-retry", *words], cwd),
        }
        medians = alternate(runs, args.rounds)
        print(f"  {medians['testrunner --no-retry'] / medians['pytest']:.2f} times the CPU time")


if __name__ == "__main__":
    main()
