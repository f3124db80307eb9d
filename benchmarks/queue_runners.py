"""Real runners on a queue against fixed shards, with one file's duration wrong by 100 times.

queue_runners.py [ROUNDS]

The tests sleep, so that four runners fit on one machine. It needs valkey-server or redis-server.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import RUNNER, alternate, timed

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from servers import QueueServer

RUNNERS, TEST = 4, 0.25
SECONDS = {**{f"test_{n}": 2 + n % 5 for n in range(35)}, "test_grown": 100}
BELIEVED = {**SECONDS, "test_grown": 1}
SOURCE = """
import time, pytest
@pytest.mark.parametrize("n", range({}))
def test_it(n):
    time.sleep({})
"""


def main(top, server, rounds):
    for name, seconds in SECONDS.items():
        (top / f"{name}.py").write_text(SOURCE.format(round(seconds / TEST), TEST))
    (top / "times.json").write_text(json.dumps(BELIEVED))
    numbers = itertools.count()

    def together(words, merging):
        start, common = time.perf_counter(), [*RUNNER, "-j1", "--test-times", "times.json"]
        commands = [[*common, *words(n), "--report-dir", f"r/{n}"] for n in range(1, RUNNERS + 1)]
        started = [subprocess.Popen(c, cwd=top, stdout=subprocess.DEVNULL) for c in commands]
        assert [process.wait() for process in started] == [0] * RUNNERS
        seconds = time.perf_counter() - start
        timed([*RUNNER, "merge", *merging, "--report-dir", "merged"], top)
        counts = json.loads((top / "merged/results.json").read_text())["counts"]
        assert counts == {"passed": sum(SECONDS.values()) / TEST}
        return seconds

    def queue():
        words = ["--queue", server.url, "--build", str(next(numbers))]
        return together(lambda _: words, words)

    def shards():
        return together(lambda index: ["--shard", str(index), str(RUNNERS)], ["r"])

    even = sum(SECONDS.values()) / RUNNERS
    print(f"From the first command's start to the last one's end; an even split is {even:g} s")
    for name, seconds in alternate({"a queue": queue, "shards": shards}, rounds).items():
        print(f"  {name}: {seconds / even:.3f} of an even split")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, QueueServer() as started:
        main(Path(directory), started, int(sys.argv[1]) if sys.argv[1:] else 3)
