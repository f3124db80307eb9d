"""Simulates whole CI jobs under `run_test.py` and this runner, from costs that it measures first.

Run it with the Python that the tree's tests need. Each runner's own code cuts the job into shards,
by PyTorch's CI durations, which count no start-up.
"""

import argparse
import heapq
import json
import os
import random
import statistics
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import per_test
from common import RUNNER, timed
from same_as_script import selected_names
from shard_balance import estimator, true_seconds, workloads

from testrunner.planning.packing import Capacity, pack

WORKERS = 3
SHARDS = 5
TESTS = 500_000  # In a job. This is assumed, since the durations have no counts.
NO_TEST = ["-k", "no_test_has_this_name"]


@dataclass(frozen=True)
class Costs:
    """Seconds."""

    their_start: float  # Of a file's process.
    our_start: float
    our_first_start: float  # Once in each shard, for the controller and the fork servers.
    our_test: float  # What a test takes longer than in the script.


def measure(tree, names):
    """A start is all that a file costs when none of its tests is selected."""
    variables = {**os.environ, "OMP_NUM_THREADS": "1"}
    script = [sys.executable, "-bb"]
    with tempfile.TemporaryDirectory() as report:
        ours = [*RUNNER, "-j", "1", "--keep-going", "--report-dir", report, "-i", *names, *NO_TEST]
        timed(ours, tree, variables, (0, 1))  # It compiles the bytecode.
        (tree / ".testrunner" / "history.sqlite").unlink()
        whole = timed(ours, tree, variables, (0, 1))
        units = json.loads(Path(report, "results.json").read_text())["units"]
    commands = ([*script, f"{name}.py", "--use-pytest", *NO_TEST] for name in names)
    theirs = [timed(command, tree / "test", variables, range(6)) for command in commands]
    in_workers = sum(unit["duration"] for unit in units)
    paces = per_test.paces(tree / "test", "test_unary_ufuncs.py", "test_reference_numerics_small")
    added = statistics.mean(own - plain for own, plain in paces) / 1000
    return Costs(statistics.mean(theirs), in_workers / len(names), whole - in_workers, added)


def side_by_side(seconds):
    ends = [0.0] * WORKERS
    for each in seconds:
        heapq.heapreplace(ends, ends[0] + each)
    return max(ends)


def under_the_script(script, truth, costs):
    """Each shard's seconds. A parallel piece is also started alone once, for its serial tests."""
    times = {file: estimate.seconds for file, estimate in truth.items()}
    runs = [script.TestRun(file) for file in truth]
    shards = script.calculate_shards(SHARDS, runs, times, {}, script.must_serial)
    for _, pieces in shards:
        serial = [piece for piece in pieces if script.must_serial(piece)]
        parallel = [piece for piece in pieces if not script.must_serial(piece)]
        alone = sum(piece.get_time() for piece in serial) + len(pieces) * costs.their_start
        yield alone + side_by_side(piece.get_time() + costs.their_start for piece in parallel)


def under_the_runner(script, truth, costs):
    loads = [
        replace(load, unit=replace(load.unit, serial=script.must_serial(load.unit.file)))
        for load in workloads(truth)
    ]
    pace = 1 + TESTS * costs.our_test / sum(estimate.seconds for estimate in truth.values())
    capacity = Capacity(WORKERS, costs.our_start)
    for units in pack(loads, SHARDS, capacity):
        slowed = (
            replace(unit, estimate=pace * true_seconds(unit, truth[unit.file])) for unit in units
        )
        yield costs.our_first_start + capacity.wall_time(slowed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("durations", type=Path, help="as for shard_balance.py")
    parser.add_argument("--count", type=int, default=30, help="of files whose start is measured")
    args = parser.parse_args()
    tree, times = args.tree.resolve(), json.loads((args.durations / "test-times.json").read_text())
    sys.path.insert(0, str(tree / "test"))
    import run_test as script

    known = [name for name in selected_names(tree) if name in times["default"]["default"]]
    plain = [name for name in known if name not in script.CUSTOM_HANDLERS]
    costs = measure(tree, random.Random(1).sample(plain, args.count))
    print(costs)
    print(f"The longest of {SHARDS} shards with {WORKERS} workers each")
    for environment in times:
        durations, files = estimator(args.durations, environment)
        truth = {file: durations.estimate([file], (), 0) for file in files}
        theirs = max(under_the_script(script, truth, costs))
        ours = max(under_the_runner(script, truth, costs))
        hours = sum(estimate.seconds for estimate in truth.values()) / 3600
        print(
            f"  {environment:<36} {len(truth)} files, {hours:.1f} h of tests: "
            f"{theirs / 60:.0f} min against {ours / 60:.0f} min, {theirs / ours:.2f} times"
        )


if __name__ == "__main__":
    main()
