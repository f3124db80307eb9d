"""The server's load and memory under a large build, and what its merge takes.

queue_load.py [TESTS [RUNNERS [SECONDS]]]

The runners are threads with the real link, queue and journal. They start no workers: each makes up
a unit's events once its time has passed, which is squeezed into SECONDS for the whole build.
"""

import json
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
from common import RUNNER, peak_memory, timed

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from servers import QueueServer

from testrunner import events
from testrunner.fleet.connection import DEFAULT_LEASE, Server
from testrunner.fleet.journal import Journal
from testrunner.fleet.link import Link
from testrunner.fleet.messages import SCHEMA, End, Entry, Header, Status, Wish, pack
from testrunner.fleet.queue import SharedQueue
from testrunner.model.results import Outcome, Result
from testrunner.model.units import Unit
from testrunner.planning.packing import Capacity
from testrunner.planning.plan import Plan
from testrunner.selection import Job
from testrunner.support.codec import to_json

SLOTS, TESTS_IN_A_FILE, FAILING = 3, 200, 0.001
OPERATORS, TYPES = 600, ("float32", "float64", "bfloat16", "int64", "complex64", "bool")


def events_of(number, file, generator):
    tests = [
        f"{file}::TestCommonCUDA::test_{n}_op{generator.randrange(OPERATORS)}_cuda_"
        + generator.choice(TYPES)
        for n in range(TESTS_IN_A_FILE)
    ]
    yield events.UnitStarted(number, file, 0, False, f"logs/{number}.log")
    yield events.UnitCollected(number, tuple(tests))
    for test in tests:
        result = Result(test, Outcome.PASSED, round(generator.expovariate(2), 6))
        if generator.random() < FAILING:
            result = Result(test, Outcome.FAILED, 1.0, "wrong", generator.randbytes(5000).hex())
        yield from (events.TestStarted(number, test), events.TestFinished(number, file, result))
    yield events.UnitFinished(number, file, 1.0)


def runner(url, units, seconds_for_a_unit, seed, scratch):
    server, generator = Server(url, "b"), random.Random(seed)
    server.join_epoch("e", DEFAULT_LEASE)
    queue = SharedQueue(link := Link(server, DEFAULT_LEASE, 1, 1), units, scratch)
    journal, running, name = Journal(queue, False), {}, f"runner {link.first.runner}"
    facts = (Job(), (1, 1), "", {}, SLOTS, 0, ".", ".", (), "", events.Recipe())
    journal(events.RunStarted(*facts, build="b", runner=name))
    while not queue.is_done:
        queue.hear()
        assert not queue.trouble, queue.trouble
        if work := queue.take(bool):
            running[work] = time.monotonic() + seconds_for_a_unit * generator.uniform(0.5, 1.5)
        for work in [work for work, end in running.items() if end < time.monotonic()]:
            lease, file = work.unit.claim, work.unit.file
            journal.leases[lease] = lease
            for event in (events.WorkTaken(file, 1, 0, lease), *events_of(lease, file, generator)):
                journal(event)
            queue.finish(work, ())
            queue.end(queue.claims[lease], End.DONE)
            del running[work]
        queue.ask(Wish(idle=SLOTS - len(running)))
        time.sleep(0.025)
    link.leave()


def main(top, server, tests=200_000, runners=64, seconds=120):
    units = [Unit(f"test/test_{n}.py") for n in range(tests // TESTS_IN_A_FILE)]
    premises = {"commits": "none"}
    header = Header(to_json(Plan(Job(), 0, (tuple(units),), Capacity()).document()), premises, True)
    build = {"schema": SCHEMA, "epoch": "e", "header": pack(header), "lease": 30_000}
    postings = [Entry(str(n), n).posted() for n in range(len(units))]
    before, process = server.client.info(), psutil.Process(server.process.pid)
    Server(server.url, "b").call(Status, "publish", build=build, postings=postings)
    details = (server.url, [[unit] for unit in units], seconds * runners * SLOTS / len(units))
    threads = [threading.Thread(target=runner, args=(*details, n, top)) for n in range(runners)]
    start, loads = time.monotonic(), []
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        loads.append(process.cpu_percent(2))
    wall, after = time.monotonic() - start, server.client.info()
    calls = server.client.info("commandstats")["cmdstat_evalsha"]
    print(f"{tests} tests in {len(units)} files, {runners} runners, {wall:.0f} s")
    print(f"  {calls['calls'] / wall:.0f} calls a second, of {calls['usec_per_call']:.0f} us each")
    print(f"  of one core: {sum(loads) / len(loads):.1f}%, and at most {max(loads):.1f}% over 2 s")
    for name in ("used_memory", "used_memory_peak", "total_net_input_bytes"):
        print(f"  {name}: {(after[name] - before[name]) / 1e6:.1f} MB more")
    merge = [*RUNNER, "merge", "--queue", server.url, "--build", "b", "--report-dir", "merged"]
    took, memory = timed(merge, top, codes=(1,)), peak_memory(merge, top, codes=(1,))
    results = json.loads((top / "merged/results.json").read_text())
    assert len({test["id"] for test in results["tests"]}) == len(results["tests"]) == tests
    print(f"  the merge: {took:.1f} s and {memory:.0f} MB, for {results['counts']}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, QueueServer() as started:
        main(Path(directory), started, *map(int, sys.argv[1:]))
