"""Kills, ends and pauses a build's runners and cuts their connections, and checks the merge.

python tests/chaos.py [BLOWS [SEED]]
"""

import itertools
import json
import math
import random
import re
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
from servers import QueueServer, Wire

from testrunner.fleet.batch import KILLER

LEASE, RUNNERS = 2, 3
SIZES = {**{f"test_{n}.py": 6 for n in range(12)}, "test_long.py": 60}
SOURCE = """
import time, pytest
@pytest.mark.parametrize("n", range({size}))
def test_it(n):
    time.sleep(0.15)
    assert n != 4 or {is_sound}
"""
BROKEN = {f"{file}::test_it[4]" for file in ("test_1.py", "test_7.py", "test_long.py")}
BLOWS = ("kill", "kill with its workers", "term", "pause", "short pause", "cut")
# A runner that is cut off before its first answer gives up after 8 s. Later it waits for 15.
NEVER_JOINED = re.compile(r"error: the queue at \S+ has not answered for ([89]|1[0-4]) s")


class Runner:
    def __init__(self, top, server, build, generator):
        self.wire, self.wakes = Wire(server, generator.random()), None
        words = ["--queue", self.wire.url, "--build", build, "--queue-lease", str(LEASE)]
        words += [f"-j{generator.randint(1, 2)}", *["--no-retry"] * (generator.random() < 0.8)]
        words += ["--report-dir", tempfile.mkdtemp(dir=top)]
        self.process = psutil.Popen(
            [*RUNNER, *words], cwd=top, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        self.born = time.monotonic()

    def suffer(self, blow, generator):
        if blow.startswith("kill"):
            children = self.process.children(recursive=True) * (blow != "kill")
            for process in (self.process, *children):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        elif blow == "term":
            self.process.terminate()
            self.born = math.inf  # It is spared further blows.
        else:
            seconds = generator.uniform(0.1, 0.8 if blow == "short pause" else 2.5 * LEASE)
            self.wakes, self.wire.is_down = time.monotonic() + seconds, blow == "cut"
            self.wire.losses = 0.05
            if blow != "cut":
                self.process.send_signal(signal.SIGSTOP)

    def is_running(self):
        if self.process.poll() is not None:
            errors = NEVER_JOINED.sub("", self.process.communicate()[1].decode())
            assert "Traceback" not in errors and "error:" not in errors, errors
            self.wire.close()
            return False
        if self.wakes and time.monotonic() > self.wakes:
            self.wakes, self.wire.is_down = None, False
            self.process.send_signal(signal.SIGCONT)
        return True


def one_build(top, server, build, generator, most):
    blows, runners, deadline, due = Counter(), [], time.monotonic() + 200, 0
    words = ["--queue", server.url, "--build", build, "--queue-lease", "20", "--report-dir", build]
    merge = subprocess.Popen([*RUNNER, "merge", *words], cwd=top, stdout=subprocess.DEVNULL)
    try:
        while (runners := list(filter(Runner.is_running, runners))) or merge.poll() is None:
            assert time.monotonic() < deadline, "the build does not end"
            if merge.poll() is None and len(runners) < RUNNERS:
                runners.append(Runner(top, server, build, generator))
            awake = [r for r in runners if not r.wakes and time.monotonic() > r.born + 1.5]
            if awake and blows.total() < most and time.monotonic() > due:
                blows[blow := generator.choice(BLOWS)] += 1
                generator.choice(awake).suffer(blow, generator)
                due = time.monotonic() + generator.uniform(0.1, 2.5)
            time.sleep(0.05)
    finally:
        for process in (merge, *(runner.process for runner in runners)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert merge.wait() == 1
    return blows


def check(report):
    """Returns how many tests were given up with a unit that had lost two runners."""
    results = json.loads((report / "results.json").read_text())
    outcomes = {test["id"]: test for test in results["tests"]}
    assert len(outcomes) == len(results["tests"]), "a test has two outcomes"
    errors = {unit["file"]: unit["error"] for unit in results["units"] if unit["error"]}
    assert {errors[file] for file in errors if file != "merge"} <= {KILLER}, errors
    wanted = {f"{file}::test_it[{n}]" for file, size in SIZES.items() for n in range(size)}
    # If the runner that lists a unit's tests is lost too, only the file's error stands for them.
    unlisted = {name for name in wanted - set(outcomes) if name.partition("::")[0] in errors}
    assert set(outcomes) == wanted - unlisted, set(outcomes) ^ wanted
    given_up = unlisted | {name for name, test in outcomes.items() if test["message"] == KILLER}
    for name in wanted - given_up:
        assert outcomes[name]["outcome"] == ("failed" if name in BROKEN else "passed"), name
    return len(given_up)


def chaos(total, seed):
    generator, blows, given_up = random.Random(seed), Counter(), 0
    with tempfile.TemporaryDirectory() as directory, QueueServer() as server:
        top = Path(directory)
        for file, size in SIZES.items():
            is_sound = f"{file}::test_it[4]" not in BROKEN
            (top / file).write_text(SOURCE.format(size=size, is_sound=is_sound))
        for number in itertools.count(1):
            blows += one_build(top, server, f"b{number}", generator, total - blows.total())
            given_up += check(top / f"b{number}")
            if blows.total() >= total:
                return f"{number} builds, {dict(blows)}; {given_up} tests lost two runners"


if __name__ == "__main__":
    print(chaos(*map(int, [*sys.argv[1:], *("200", "0")[len(sys.argv) - 1 :]])))
