"""Kills a run's workers and fork servers at random, and checks its accounts.

python tests/soak.py [KILLS [SEED]]
"""

import itertools
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from harness import RUNNER

FILES, TESTS = 6, 25
SOURCE = f"""
import os, time, pytest
IS_SLOW = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)) > {FILES}
time.sleep(1.05 * IS_SLOW)
class TestIt:
    @pytest.mark.parametrize("n", range({TESTS}))
    def test_it(self, n):
        time.sleep(0.25 if IS_SLOW else 0.02)
        assert n != 7
"""
# With more workers than files, those are slow, so that they get hosts and are divided.
MODES = [[], ["--isolation=test"], ["--isolation=class"], ["--no-fork"], ["-j10"]]
SIGNALS = [signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV, signal.SIGINT]


def one_run(top, generator, words):
    command = [*RUNNER, "-j2", "--report-dir", "report", *words]
    runner = psutil.Popen(command, cwd=top, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    kills, seen, deadline = 0, set(), time.monotonic() + 120
    slowest = 4 if "--no-fork" in words else 2
    while runner.poll() is None:
        assert time.monotonic() < deadline, "the runner hangs"
        # Mostly slow enough for a worker to get to its tests, and at times in a burst.
        time.sleep(generator.uniform(0.01, 0.1 if generator.random() < 0.3 else slowest))
        with suppress(psutil.Error):
            if children := runner.children(recursive=True):
                seen.update(children)
                generator.choice(children).send_signal(generator.choice(SIGNALS))
                kills += 1
    errors = runner.communicate()[1].decode()
    assert runner.returncode == 1 and "Traceback" not in errors, errors
    assert not [process for process in seen if process.is_running()]
    return kills


def check(report):
    """Returns how many tests had an outcome."""
    results = json.loads((report / "results.json").read_text())
    ids = Counter(test["id"] for test in results["tests"])
    assert set(ids.values()) <= {1}, "a test has two outcomes"
    with_error = {unit["file"] for unit in results["units"] if unit["error"]}
    assert with_error or ids
    files = {unit["unit"]: unit["file"] for unit in results["units"]}
    for file in (f"test_{number}.py" for number in range(FILES)):
        count = sum(test.startswith(f"{file}::") for test in ids)
        # A worker that dies before it knows its tests leaves an error in their place.
        assert count == TESTS or (not count and with_error & {file, "."}), (file, count)
    for test in results["tests"]:
        if test["id"].endswith("[7]"):
            assert test["outcome"] != "passed" and not test.get("excused"), test
        assert test["outcome"] != "not-run" or files[test["unit"]] in with_error, test
    return len(ids)


def soak(top, seed, wanted):
    generator, kills, tests = random.Random(seed), 0, 0
    for number in range(FILES):
        (top / f"test_{number}.py").write_text(SOURCE)
    for turn in itertools.count():
        retries = ["--retry-budget=2"] if turn % 3 == 2 else ["--no-retry"]
        kills += one_run(top, generator, [*MODES[turn % len(MODES)], *retries])
        tests += check(top / "report")
        if kills >= wanted:
            return kills, tests


if __name__ == "__main__":
    wanted, seed = map(int, [*sys.argv[1:], *["500", "1"][len(sys.argv) - 1 :]])
    with tempfile.TemporaryDirectory() as directory:
        print(
            "{} kills, and {} tests with one outcome each".format(
                *soak(Path(directory), seed, wanted)
            )
        )
