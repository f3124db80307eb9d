"""What the runner adds to each test of a real file: per_test.py DIRECTORY FILE KEYWORD [ROUNDS]

It and the file as a script run at the same time, each held to one core, and swap cores every
round. This module is a plugin in both, and times them from the first test to the last.
"""

import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import RUNNER, timed

_moments = []


def pytest_runtest_logfinish():
    _moments.append(time.perf_counter())


def pytest_terminal_summary(config):
    if len(_moments) > 1 and not config.pluginmanager.has_plugin("dsession"):
        pace = (_moments[-1] - _moments[0]) / (len(_moments) - 1)
        Path(os.environ["PACE_FILE"]).write_text(f"{len(_moments)} {pace}")


def measure(command, core, directory):
    with tempfile.NamedTemporaryFile("r") as file:
        env = {
            **os.environ,
            "PACE_FILE": file.name,
            "PYTHONPATH": str(Path(__file__).resolve().parent),
        }
        timed(["taskset", "-c", str(core), *command, "-p", "per_test"], directory, env, (0, 1))
        count, pace = file.read().split()
    return int(count), float(pace) * 1000


def paces(directory, file, keyword, rounds=2):
    """For each round, the milliseconds of a test under the runner and in the script."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    # As a script, since that turns on the checks that PyTorch's tests have under the runner.
    script = [sys.executable, file, "--use-pytest"]
    commands = [[*c, "-k", keyword] for c in ([*RUNNER, "--no-retry", file], script)]
    for _ in range(rounds):
        with ThreadPoolExecutor() as pool:
            (count, ours), (_, plain) = pool.map(measure, commands, cores, [directory] * 2)
        print(f"  {count} tests: testrunner {ours:.2f} ms each, the script {plain:.2f}", flush=True)
        yield ours, plain
        cores.reverse()


def main(directory, file, keyword, rounds="2"):
    added = [ours - plain for ours, plain in paces(directory, file, keyword, int(rounds))]
    print(f"{statistics.mean(added):.2f} ms more for each test, the controller's share included")


if __name__ == "__main__":
    main(*sys.argv[1:])
