"""The CPU time of a long PyTorch file under the runner, against that of the file as a script.

All processes count, the controller too. Run it with the Python that the tree's tests need.
"""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from common import RUNNER, alternate, cpu_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("--file", default="test_unary_ufuncs")
    parser.add_argument("-k", dest="keyword", default="test_reference_numerics_small")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    tree, variables = args.tree.resolve(), {**os.environ, "OMP_NUM_THREADS": "1"}
    # With the options that `run_test.py` gives it.
    script = [sys.executable, "-bb", f"{args.file}.py", "--use-pytest", "-vv", "-rfEX"]
    script += ["-p", "no:xdist", "-x", "--reruns=2"]
    ours = [*RUNNER, "-j", "1", "-i", args.file]
    runs = {
        "the script": partial(cpu_seconds, [*script, "-k", args.keyword], tree / "test", variables),
        "testrunner": partial(cpu_seconds, [*ours, "-k", args.keyword], tree, variables),
    }
    medians = alternate(runs, args.rounds)
    print(f"{medians['testrunner'] / medians['the script']:.2f} times the script's CPU time")


if __name__ == "__main__":
    main()
