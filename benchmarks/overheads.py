"""The runner's own costs, each beside pytest's: --help, a warm file, and memory."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from common import PYTEST, RUNNER, alternate, timed

FEW, MANY = 10, 110


def write_suite(directory, files, source):
    directory.mkdir()
    for number in range(files):
        (directory / f"test_{number:04}.py").write_text(source)
    return directory


def help_time(scratch, rounds):
    print("--help")
    contestants = {
        "testrunner": lambda: timed([*RUNNER, "--help"], scratch),
        "pytest": lambda: timed([*PYTEST, "--help"], scratch),
    }
    medians = alternate(contestants, rounds)
    print(f"  ratio to pytest: {medians['testrunner'] / medians['pytest']:.2f}")


def warm_file(scratch, rounds):
    """The slope between two sizes of suite, on one worker, leaves out the one-off start-up."""
    print("One more file that imports torch and has an empty test")
    source = "import torch\n\ndef test_nothing():\n    pass\n"
    suites = {size: write_suite(scratch / f"files{size}", size, source) for size in (FEW, MANY)}
    contestants = {
        f"testrunner, {size} files": lambda suite=suite: timed([*RUNNER, "-j", "1"], suite)
        for size, suite in suites.items()
    }
    contestants["pytest, 1 file"] = lambda: timed([*PYTEST, "test_0000.py"], suites[FEW])
    few, many, cold = alternate(contestants, rounds).values()
    each = (many - few) / (MANY - FEW)
    print(f"  {each * 1000:.0f} ms a file; ratio to a pytest process a file: {each / cold:.3f}")


def peak_megabytes(command, cwd):
    """The peak resident size of the process itself, without its children. Linux only."""
    process = psutil.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                peak = int(line.split()[1])
        time.sleep(0.005)
    if process.returncode:
        raise SystemExit(f"{command} exited with {process.returncode}")
    return peak / 1024


def memory(scratch):
    print("Peak memory with 100,000 tests")
    source = (
        "import pytest\n\n@pytest.mark.parametrize('n', range({}))\n"
        "def test_with_a_name_as_long_as_a_generated_one_cpu_float32(n):\n    pass\n"
    )
    for files in (100, 1):
        suite = write_suite(scratch / f"tests{files}", files, source.format(100_000 // files))
        ours = peak_megabytes([*RUNNER, "-j", "auto", "--report-dir", "report"], suite)
        counts = json.loads((suite / "report" / "results.json").read_text())["counts"]
        assert counts == {"passed": 100_000}, counts
        peer = peak_megabytes([*PYTEST, "-q"], suite)
        figures = f"controller {ours:.0f} MB, pytest {peer:.0f} MB, ratio {ours / peer:.2f}"
        print(f"  in {files} files: {figures}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--skip-memory", action="store_true", help="it takes minutes")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        help_time(Path(directory), args.rounds)
        warm_file(Path(directory), args.rounds)
        if not args.skip_memory:
            memory(Path(directory))
