"""What reset costs a test, and a process for each test beside `pytest --forked`.

It needs pytest-forked, and so a pytest before version 9.
"""

import argparse
import tempfile
from pathlib import Path

from common import PYTEST, RUNNER, alternate, timed

SMALL_TESTS = """
import pytest
import torch
{imports}

@pytest.mark.parametrize("n", range({count}))
def test_small(n):
    assert (torch.ones(4) * n).sum() == 4 * n
"""
# Times the two calls around each test, in which all checking and restoring is done.
STOPWATCH = """
import time
from testrunner.state.tracker import Tracker

spent = 0.0

def timing(method):
    def timed(*args, **kwargs):
        global spent
        start = time.perf_counter()
        method(*args, **kwargs)
        spent += time.perf_counter() - start
    return timed

Tracker.open, Tracker.close = timing(Tracker.open), timing(Tracker.close)

def pytest_sessionfinish(session):
    if session.items and not session.config.option.collectonly:
        with open("seconds", "w") as file:
            print(spent / len(session.items), file=file)
"""


def write_suite(directory, count, imports=""):
    directory.mkdir()
    (directory / "test_small.py").write_text(SMALL_TESTS.format(count=count, imports=imports))
    return directory


def reset(scratch, rounds, count=3000):
    print(f"Reset, over {count} tests with torch, dynamo and inductor loaded")
    suite = write_suite(scratch / "reset", count, "import torch._dynamo, torch._inductor.config")
    (suite / "conftest.py").write_text(STOPWATCH)

    def in_reset():
        timed(RUNNER, suite)
        return float((suite / "seconds").read_text()) * count

    contestants = {
        "checking and restoring": in_reset,
        "pytest": lambda: timed([*PYTEST, "--noconftest"], suite),
    }
    ours, peer = alternate(contestants, rounds).values()
    print(f"  {ours / count * 1000:.2f} ms a test; ratio to the whole of pytest: {ours / peer:.2f}")


def isolation(scratch, rounds, count=1000):
    print(f"A process for each of {count} tests in one file")
    suite = write_suite(scratch / "isolation", count)
    contestants = {
        "testrunner --isolation test": lambda: timed(
            [*RUNNER, "-j", "auto", "--isolation", "test"], suite
        ),
        "pytest --forked": lambda: timed([*PYTEST, "-q", "--forked"], suite),
    }
    ours, peer = alternate(contestants, rounds).values()
    print(f"  {peer / ours:.2f} times the speed of pytest --forked")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        reset(Path(directory), args.rounds)
        isolation(Path(directory), args.rounds)
