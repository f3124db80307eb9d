"""One long file under this runner and under plain pytest: what each test costs more.

    python benchmarks/long_file.py DIRECTORY FILE [ROUNDS]

The two run at the same time, each held to one core, and swap cores every round, since the machine
drifts by more than the difference. The runner's controller shares its worker's core. Linux only.
"""

import os
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

from common import PYTEST, RUNNER, timed


def main(directory, file, rounds="4"):
    cores, ratios = sorted(os.sched_getaffinity(0))[:2], []
    commands = ([*RUNNER, file], [*PYTEST, "-q", file])
    for _ in range(int(rounds)):
        pinned = (["taskset", "-c", str(c), *w] for c, w in zip(cores, commands, strict=True))
        with ThreadPoolExecutor() as pool:
            ours, plain = pool.map(lambda command: timed(command, directory), pinned)
        print(f"  testrunner {ours:.1f} s, pytest {plain:.1f} s", flush=True)
        ratios.append(ours / plain)
        cores.reverse()
    print(f"ratio to pytest: {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
