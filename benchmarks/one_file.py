"""One file on two cores, against plain pytest.

one_file.py long             400 tests of 50 ms, after an import of 2 s
one_file.py broken           one broken test after 3,000 others, after an import of 5 s
one_file.py desk             one failing test that imports torch
one_file.py real DIR ARG...  a real file, with these arguments for both
"""

import argparse
import shutil
import tempfile
from functools import partial
from pathlib import Path

from common import PYTEST, RUNNER, alternate, cpu_seconds, timed

SLOW_TO_IMPORT = """
import time
import pytest

def work(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass

with open("imports.txt", "a") as tally:
    print("import", file=tally)
work({})
"""
FILES = {
    "long": SLOW_TO_IMPORT.format(2)
    + "@pytest.mark.parametrize('n', range(400))\ndef test_it(n): work(0.05)\n",
    "broken": SLOW_TO_IMPORT.format(5)
    + "@pytest.mark.parametrize('n', range(3000))\ndef test_it(n): work(0.002)\n"
    + "def test_broken(): assert 1 == 2\n",
    "desk": "import torch\ndef test_broken(): assert torch.ones(2).sum() == 3\n",
}


def attempt(measure, command, directory):
    """Without durations."""
    for kept in (directory / ".testrunner", directory.parent / ".testrunner"):
        (kept / "history.sqlite").unlink(missing_ok=True)
    (directory / "imports.txt").unlink(missing_ok=True)
    return measure(command, directory, codes=(0, 1))


def race(directory, arguments, rounds, measure):
    commands = {"pytest": [*PYTEST, "-q"], "testrunner": [*RUNNER, "-j", "2"]}
    runs = {n: partial(attempt, measure, [*c, *arguments], directory) for n, c in commands.items()}
    medians = alternate(runs, rounds)
    return medians["testrunner"] / medians["pytest"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("kind", choices=(*FILES, "real"))
    parser.add_argument("real", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if args.kind == "real":
        ratio = race(Path(args.real[0]).resolve(), args.real[1:], args.rounds, timed)
        print(f"{1 / ratio:.2f} times pytest's speed")
        return
    directory = Path(tempfile.mkdtemp(), "suite")
    directory.mkdir()
    (directory / "test_one.py").write_text(FILES[args.kind])
    try:
        ratio = race(directory, [], args.rounds, timed)
        if args.kind == "long":
            print(f"{1 / ratio:.2f} times pytest's speed")
        else:
            cost = race(directory, [], args.rounds, cpu_seconds)
            print(f"{ratio:.2f} times pytest's wall time, and {cost:.2f} times its CPU time")
        if (tally := directory / "imports.txt").exists():
            print(f"imports in the last run: {len(tally.read_text().split())}")
    finally:
        shutil.rmtree(directory.parent)


if __name__ == "__main__":
    main()
