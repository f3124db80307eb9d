"""How evenly shards and a queue spread PyTorch's CI durations, and how long planning takes.

shard_balance.py NEW OLD [--tree PYTORCH_TREE]

NEW and OLD are directories with a test-times.json and a test-class-times.json, from two days.
"""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

from common import RUNNER, alternate, timed

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from queue_model import Build

from testrunner.model.units import Unit
from testrunner.planning.durations import Durations
from testrunner.planning.estimates import Estimator
from testrunner.planning.packing import Capacity, Workload, pack
from testrunner.selection import Job

CAPACITY = Capacity(workers=3, startup=5)
COUNTS = (5, 16, 64)
RUNNERS = (64, 256, 1024)
# No times of single tests are published. Over a minute, PyTorch moves a test to its slow job.
LONGEST_TESTS = (1, 10, 60)


def estimator(directory, environment):
    durations = Durations()
    for name in ("test-times.json", "test-class-times.json"):
        durations.read(str(directory / name), Job(), {"BUILD_ENVIRONMENT": environment})
    return Estimator(Job(), durations), list(durations.files)


def workloads(estimates):
    return [
        Workload(Unit(file, estimate=e.seconds), e.classes if e.is_measured else None)
        for file, e in estimates.items()
    ]


def true_seconds(unit, truth):
    """The slices of a class count as equal, since no times of single tests are published."""
    part, classes = unit.part, truth.classes or {"": truth.seconds}
    taken = (seconds for name, seconds in classes.items() if (name in part.classes) != part.is_rest)
    return sum(taken) / part.slice[1]


def ratio(shards, truth):
    """Each shard starts its units in the planned order, and they take their true times."""
    longest = 0
    for units in shards:
        ends = [0.0] * CAPACITY.workers
        for unit in units:
            ends[ends.index(min(ends))] += true_seconds(unit, truth[unit.file]) + CAPACITY.startup
        longest = max(longest, *ends)
    return longest / CAPACITY.even_split((w.unit for w in workloads(truth)), len(shards))


def environments(new, old):
    for environment in json.loads((new / "test-times.json").read_text()):
        (fresh, files), (stale, _) = estimator(new, environment), estimator(old, environment)
        truth, guesses = ({f: e.estimate([f], (), 0) for f in files} for e in (fresh, stale))
        yield environment, truth, guesses


def true_tests(unit, truth, longest):
    """Each class is cut into equal tests of at most that length."""
    part, tests = unit.part, []
    for name, seconds in (truth.classes or {"": truth.seconds}).items():
        if (name in part.classes) != part.is_rest and (count := math.ceil(seconds / longest)):
            tests += [seconds / count] * count
    return tests[part.slice[0] - 1 :: part.slice[1]]


def queue(new, old):
    print(f"A queue, planned by the older durations, for tests of up to {LONGEST_TESTS} s")
    for environment, truth, guesses in environments(new, old):
        (units,), cells = pack(workloads(guesses), 1, CAPACITY), []
        for count in RUNNERS:
            even = CAPACITY.even_split((w.unit for w in workloads(truth)), count)
            builds = (
                Build([true_tests(u, truth[u.file], longest) for u in units], count, CAPACITY)
                for longest in LONGEST_TESTS
            )
            ratios = " ".join(f"{build.run() / even:.3f}" for build in builds)
            shards = ratio(pack(workloads(guesses), count, CAPACITY), truth)
            cells.append(f"{count} ({even:.0f} s, shards {shards:.2f}): {ratios}")
        print(f"  {environment:<36} {'   '.join(cells)}", flush=True)


def balance(new, old):
    print("Longest shard over the even split: with that day's durations, and with the older ones")
    for environment, truth, guesses in environments(new, old):
        cells = []
        for count in COUNTS:
            ours = [ratio(pack(workloads(e), count, CAPACITY), truth) for e in (truth, guesses)]
            cells.append("{}: {:.3f} {:.2f}".format(count, *ours))
        print(f"  {environment:<36} {'   '.join(cells)}")


def scaling(new):
    """On a made-up checkout with the files and classes that the durations name."""
    classes = json.loads((new / "test-class-times.json").read_text())["default"]["default"]

    def command(top, copies):
        times = {f"d{n}/test_{i}": c for n in range(copies) for i, c in enumerate(classes.values())}
        for name, timed_classes in times.items():
            (path := top / "test" / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
            body = "    def test_it(self):\n        pass\n" * 20
            path.write_text("".join(f"class {c}:\n{body}" for c in timed_classes))
        (top / "test" / "run_test.py").touch()
        (top / "times.json").write_text(json.dumps(times))
        arguments = ["plan", "--shards", str(16 * copies), "--class-times", "times.json"]
        return lambda: timed([*RUNNER, *arguments], top)

    print(f"The whole command on {len(classes)} files, and on ten times as many")
    with tempfile.TemporaryDirectory() as directory:
        sizes = {f"{n} times": command(Path(directory, str(n)), n) for n in (1, 10)}
        small, large = alternate(sizes, 3).values()
    print(f"  ratio: {large / small:.1f}")


def planning(new, tree):
    times = [
        "--test-times",
        new / "test-times.json",
        "--class-times",
        new / "test-class-times.json",
    ]
    print("The whole command on a PyTorch tree")
    contestants = {
        "plan --shards 16": lambda: timed([*RUNNER, "plan", "--shards", "16", *times], tree),
        "run_test.py --help": lambda: timed([sys.executable, "test/run_test.py", "--help"], tree),
    }
    alternate(contestants, 3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("new", type=Path)
    parser.add_argument("old", type=Path)
    parser.add_argument("--tree", type=Path)
    args = parser.parse_args()
    balance(args.new, args.old)
    queue(args.new, args.old)
    scaling(args.new)
    if args.tree:
        planning(args.new.resolve(), args.tree)
