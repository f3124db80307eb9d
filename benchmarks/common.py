"""What the benchmarks share: starting contestants, timing them and reading their outcomes."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

RUNNER = [sys.executable, str(Path(__file__).resolve().parent.parent / "run_tests.py")]
PYTEST = [sys.executable, "-m", "pytest"]


def timed(command, cwd, env=None, codes=(0,)):
    """Wall seconds of a command that must end with one of these codes."""
    start = time.perf_counter()
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode not in codes:
        sys.exit(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"[-4000:])
    return seconds


def cpu_seconds(command, cwd, env=None, codes=(0,)):
    """Of all its processes. The runner waits for each, so the system adds them up."""
    before = os.times()
    timed(command, cwd, env, codes)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def peak_memory(command, cwd, env=None, codes=(0,)):
    """Megabytes of all its processes together, with each shared page counted once."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    top, peak = psutil.Popen(command, cwd=cwd, env=env, **quiet), 0
    while top.poll() is None:
        total = 0
        for process in (top, *top.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        peak = max(peak, total)
        time.sleep(0.1)
    if top.returncode not in codes:
        sys.exit(f"{command} exited with {top.returncode}")
    return peak / 1e6


def alternate(contestants, rounds, unit="s"):
    """Time each contestant once a round, so that all meet the same noise. Returns the medians."""
    times = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, run in contestants.items():
            times[name].append(run())
    for name, seconds in times.items():
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"  {name:<34} {statistics.median(seconds):8.2f} {unit}  ({spread})", flush=True)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def run_for_outcomes(arguments, cwd):
    """Each test's outcome under the runner, and `error` for each file that had one."""
    with tempfile.TemporaryDirectory() as directory:
        command = [*RUNNER, "-j", "auto", "--keep-going", "--report-dir", directory, *arguments]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        if done.returncode not in (0, 1):
            sys.exit(f"the runner exited with {done.returncode}:\n{done.stderr}")
        results = json.loads(Path(directory, "results.json").read_text())
    for line in done.stdout.splitlines():
        if line.startswith("note: "):
            print(f"  {line}")
    forked = sum(unit["forked"] for unit in results["units"])
    print(f"  {forked} of {len(results['units'])} workers forked, {results['duration']:.0f} s")
    errors = {unit["file"]: "error" for unit in results["units"] if unit["error"]}
    return {**errors, **{test["id"]: test["outcome"] for test in results["tests"]}}


def compare(ours, reference):
    """Print the totals and every difference. Returns whether there is none."""
    differing = sorted(key for key in {*ours, *reference} if ours.get(key) != reference.get(key))
    files = {key.partition("::")[0] for key in ours}
    print(f"  {len(ours)} outcomes in {len(files)} files: {dict(Counter(ours.values()))}")
    for key in differing:
        print(f"  differs: {key}: {ours.get(key)}, but {reference.get(key)} in the reference")
    print(f"  {len(differing)} differ", flush=True)
    return not differing
