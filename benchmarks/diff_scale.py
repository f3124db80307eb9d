"""Times `diff` on made-up reports of two jobs, beside merely parsing their events as JSON."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import RUNNER

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from testrunner import events
from testrunner.model.results import ExitCode, Outcome, Result, Status
from testrunner.reporting.event_log import EventLog
from testrunner.selection import Job

IN_A_FILE = 250


def write(directory, device, count, has_moved):
    directory.mkdir(parents=True)
    log, job = EventLog(directory / "events.jsonl"), Job("trunk", device)
    log(events.RunStarted(job, (1, 1), "", {}, 1, 0, "", "", (), "", events.Recipe(), key=device))
    for number in range(count):
        file, name = f"test/test_part_{number // IN_A_FILE}.py", f"test_case_{number % IN_A_FILE}"
        inner = f"TestPartDeviceCPU::{name}_cpu_float32" if has_moved else f"TestPart::{name}"
        log(events.TestStarted(1, f"{file}::{inner}"))
        log(events.TestFinished(1, file, Result(f"{file}::{inner}", Outcome.PASSED)))
    log(events.RunFinished(Status.PASSED, ExitCode.PASSED, 0.0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=200_000)
    count = parser.parse_args().tests
    with tempfile.TemporaryDirectory() as name:
        for side in ("base", "same", "moved"):
            for device in ("cpu", "cuda"):
                write(Path(name, side, device), device, count, has_moved=side == "moved")
        start = time.perf_counter()
        for path in (*Path(name, "base").rglob("*.jsonl"), *Path(name, "same").rglob("*.jsonl")):
            with open(path, "rb") as file:
                sum(len(json.loads(line)) for line in file)
        parsing = time.perf_counter() - start
        print(f"parsing both sides: {parsing:.1f} s")
        for side in ("same", "moved"):
            start = time.perf_counter()
            command = [*RUNNER, "diff", "base", side, "--json", "--markdown", "diff.md"]
            process = subprocess.Popen(command, cwd=name, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            assert status == 0
            print(
                f"{side}: {seconds:.1f} s, {seconds / parsing:.1f} times that; "
                f"{usage.ru_maxrss / 1024:.0f} MB"
            )


if __name__ == "__main__":
    main()
