"""Generates small suites, and checks the runner against plain pytest on them.

For many: python tests/generated.py COUNT [--first SEED] [--together N]
"""

import argparse
import itertools
import multiprocessing
import os
import random
import re
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path

import pytest
from harness import Project
from motifs import MOTIFS, UNSEEN

# With many workers, files are made slow, so that they get hosts and idle workers join them.
MANY = 16
MODES = list(itertools.product(("file", "class", "test"), (1, 2)))
RARER_MODES = {6: ("none", 2), 7: ("file", MANY)}
WAIT = "time.sleep(float(os.environ.get('SLOWNESS', 0)) * {})"
INI = {"pytest.ini": "[pytest]\nmarkers = serial"}
IMPORTS = "import os, random, sys, time, unittest\nfrom unittest import mock\nimport pytest"


def mode_of(seed):
    return RARER_MODES.get(seed % 8, MODES[seed % len(MODES)])


@dataclass
class Suite:
    seed: int
    files: dict[str, str]
    victims: dict[str, str]
    outcomes: dict[str, str] = field(default_factory=dict)  # Under pytest,
    is_green: bool = False  # as is this,
    swallowed: dict[str, str] = field(default_factory=dict)  # and tear-down errors under an xfail.

    @property
    def mode(self):
        return mode_of(self.seed)

    def owns(self, test_id):
        return test_id.startswith(f"s{self.seed}/")

    def hides(self, test):
        """Whether pytest has this error too, but charges it to an xfail test of another file."""
        return any(
            message == test["message"] and other.split("::")[0] != test["id"].split("::")[0]
            for other, message in self.swallowed.items()
        )

    def class_processes(self):
        """For each test, the number of its process under `--isolation class`."""
        groups = itertools.groupby(self.outcomes, lambda test: test.rpartition("::")[0])
        return {test: number for number, (_, tests) in enumerate(groups) for test in tests}


def generate(seed):
    generator, home = random.Random(seed), f"s{seed}"
    count = generator.choice([1, 1, 2])
    tops, queues = [[] for _ in range(count)], [[] for _ in range(count)]
    product, conftest, victims = ["import os"], [], {}
    for number in range(max(count, generator.choice([1, 1, 2, 3]))):
        motif = generator.choice(MOTIFS)(generator.choice)

        def named(text, mark=f"{seed}x{number}"):
            return re.sub(r"(?<=[_'])N\b", mark, text)

        tops[number % count].append(named(motif.top))
        tops[0].append(named(motif.other_file))
        queues[number % count].append(list(map(named, motif.tests)))
        product.append(named(motif.product))
        conftest += [named(motif.conftest)] * bool(motif.conftest)
        victims.update({named(test): named(state) for test, state in motif.victims.items()})
    files = {f"{home}/product_{home}.py": "\n".join(product), f"{home}/__init__.py": ""}
    if conftest:
        files[f"{home}/conftest.py"] = f"{IMPORTS}\n{conftest[0]}"
    for index, (top, waiting) in enumerate(zip(tops, queues, strict=True)):
        tests = []
        while waiting := [queue for queue in waiting if queue]:
            tests.append(generator.choice(waiting).pop(0))
        head = [IMPORTS, f"from . import product_{home} as product"]
        if mode_of(seed)[1] == MANY:
            head.append(WAIT.format(generator.choice([0, 1.1])))
            for number in range(12):
                place = generator.randint(0, len(tests)) if number > 3 else 0
                tests.insert(place, f"def test_waits_{number}(): {WAIT.format(0.3)}")
        files[f"{home}/test_{index}.py"] = "\n".join([*head, *top, *tests])
    return Suite(seed, files, victims)


class Outcomes(dict):
    __hash__ = object.__hash__

    def __init__(self):
        self.swallowed = {}

    def pytest_runtest_logreport(self, report):
        if report.when == "teardown" and hasattr(report, "wasxfail"):
            self.swallowed[report.nodeid] = report.longrepr.reprcrash.message
        if report.failed or (
            report.nodeid not in self and (report.skipped or report.when == "call")
        ):
            expected = {"passed": "xpassed", "skipped": "xfailed"}.get(report.outcome)
            is_marked = expected and hasattr(report, "wasxfail")
            self[report.nodeid] = expected if is_marked else report.outcome


def _plain_pytest(directory, answer):
    os.chdir(directory)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    code = pytest.main(["-p", "no:cacheprovider", "--tb=no"], [outcomes := Outcomes()])
    answer.send((dict(outcomes), code == 0, outcomes.swallowed))


def with_reference(seed):
    """Plain pytest runs in a process that has imported nothing but pytest."""
    suite, context = generate(seed), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["generated"])
    with tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory, "project")).write({**INI, **suite.files})
        ours, theirs = context.Pipe()
        (process := context.Process(target=_plain_pytest, args=(project.path, theirs))).start()
        theirs.close()
        suite.outcomes, suite.is_green, suite.swallowed = ours.recv()
        process.join()
    return suite


def project_of(suites, directory):
    project = Project(Path(directory, "generated"))
    project.retries, project.variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = True, "1"
    return project.write({**INI, **{k: v for suite in suites for k, v in suite.files.items()}})


def broken_rules(suites, directory):
    """Runs these in one command, in the mode of the first."""
    isolation, jobs = suites[0].mode
    run = project_of(suites, directory).run("--isolation", isolation, "-j", jobs, SLOWNESS="1")
    broken, is_any_red = [], False
    for suite in suites:
        tests = [test for test in run.results["tests"] if suite.owns(test["id"])]
        standing = [t["id"] for t in tests if t["outcome"] == "failed" and not t.get("excused")]
        standing += (file for file in run.errors if suite.owns(f"{file}/") or file == ".")
        is_any_red |= bool(standing)
        ran = Counter(t["id"] for t in tests if t["outcome"] != "not-run")
        if ran != Counter(list(suite.outcomes)):
            broken.append(f"{suite.seed}: each test must have one outcome, and these have: {ran}")
        hidden = {t["id"] for t in tests if t["outcome"] == "failed" and suite.hides(t)}
        if suite.is_green and set(standing) - hidden:
            broken.append(f"{suite.seed}: red by the runner's doing: {standing}")
        if not (suite.is_green or standing or _is_prevented(suite, run)):
            broken.append(f"{suite.seed}: green by mistake")
    if run.code != is_any_red or "may have been missed" in run.text:
        broken.append(f"{[suite.seed for suite in suites]}: exit {run.code}\n{run.text}")
    return broken


def _is_prevented(suite, run):
    """Whether all that fails under pytest is kept from a leak that the summary names."""
    leaks = [leak for found in run.leaks.values() for leak in found if leak["state"] in run.stdout]
    process = suite.class_processes() if suite.mode[0] == "class" else {}

    def is_spared(test):
        state = suite.victims.get(test.rpartition("::")[2])
        if state is None or state == UNSEEN:
            return state == UNSEEN and suite.mode[0] == "test"
        own = process.get(test)
        return any(
            state in leak["state"] and (leak["restored"] or process.get(leak["scope"], own) != own)
            for leak in leaks
        )

    failed = [test for test, outcome in suite.outcomes.items() if outcome == "failed"]
    return bool(failed) and all(map(is_spared, failed))


def _in_scratch(suites):
    with tempfile.TemporaryDirectory() as directory:
        return suites, broken_rules(suites, directory)


def _batches(seeds, size):
    """A run of several has one exit code, so they agree in their mode and in pytest's result."""
    groups = defaultdict(list)
    for suite in map(with_reference, seeds):
        (group := groups[key := (suite.mode, suite.is_green)]).append(suite)
        # Files that share a worker share its error, which then is no one suite's.
        if len(group) == size or (suite.mode[0] == "none" and not suite.is_green):
            yield groups.pop(key)
    yield from groups.values()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--together", type=int, default=1, metavar="N", help="suites in one run")
    args = parser.parse_args()
    batches = _batches(range(args.first, args.first + args.count), args.together)
    done, green, wrong = 0, 0, 0
    with ThreadPool(os.cpu_count() + 1) as pool:
        for suites, broken in pool.imap_unordered(_in_scratch, batches):
            done, wrong = done + len(suites), wrong + len(broken)
            green += sum(suite.is_green for suite in suites)
            progress = f"{done} suites, {green} green under pytest; {wrong} broken rules"
            print(*broken, progress, sep="\n", flush=True)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
