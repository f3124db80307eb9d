"""Generates small suites, and checks the runner against real pytest on them, test by test.

For many: python tests/generated.py COUNT [--first SEED]
"""

import argparse
import itertools
import json
import os
import random
import re
import shutil
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path

from harness import Project
from motifs import ACROSS_FILES, MOTIFS, UNSEEN

# With many workers, files are made slow, so that idle workers join them.
MANY = ("-j", "16")
# For every other suite. The rest have the default settings.
OPTIONS = [
    ("-j", "2"),
    ("--isolation", "class"),
    ("--isolation", "test"),
    ("--isolation", "class", "-j", "2"),
    ("--isolation", "test", "-j", "2"),
    ("--isolation", "none", "-j", "2"),
    MANY,
]
WAIT = "time.sleep(float(os.environ.get('SLOWNESS', 0)) * {})"
IMPORTS = (
    "import os, random, sys, time, unittest, warnings\n"
    "from unittest import mock\nimport pytest\nimport product"
)
DIRECTORIES = ("tests", "tests", "tests/api", "tests/db")
INI_FILES = {
    "pytest.ini": "[pytest]\n{}",
    "tox.ini": "[pytest]\n{}",
    "setup.cfg": "[tool:pytest]\n{}",
    "pyproject.toml": "[tool.pytest.ini_options]\n{}",
}
# What a motif's tear-down says when it fails, also in a group of errors, and what its gate says.
COMPLAINT = re.compile(r"^[E |]*AssertionError: (complaint_\d+)", re.MULTILINE)
OBJECTION = re.compile(r"^objection_\d+", re.MULTILINE)


@dataclass
class Suite:
    seed: int
    options: tuple[str, ...]
    files: dict[str, str] = field(default_factory=dict)
    victims: dict[str, str] = field(default_factory=dict)
    # For each victim, the file and the source of the first test of its motif.
    culprits: dict[str, tuple[str, str]] = field(default_factory=dict)
    # All that follows is as under pytest.
    exit_code: int = 0
    outcomes: dict[str, str] = field(default_factory=dict)
    own: dict[str, str] = field(default_factory=dict)  # Apart from the errors of tear-downs.
    complaints: set[str] = field(default_factory=set)  # Of tear-downs and gates.
    swallowed: set[str] = field(default_factory=set)  # Those that an xfail test has hidden.
    has_failed_tear_down: bool = False
    left: dict[str, bytes] = field(default_factory=dict)  # What became of its files.

    @property
    def isolation(self):
        return self.options[1] if "--isolation" in self.options else "file"

    @property
    def watches_objects(self):
        return "testrunner.yaml" in self.files

    def class_processes(self):
        """For each test, the number of its process under `--isolation class`."""
        groups = itertools.groupby(self.outcomes, lambda test: test.rpartition("::")[0])
        return {test: number for number, (_, tests) in enumerate(groups) for test in tests}


def generate(seed, only=None):
    """With `only`, the suite has just that motif."""
    generator = random.Random(seed)
    suite = Suite(seed, OPTIONS[seed // 2 % len(OPTIONS)] if seed % 2 and not only else ())
    choices = list(MOTIFS)
    if "-j" not in suite.options:  # Workers run files side by side, as under `pytest -n`.
        choices += ACROSS_FILES
    makers = [only] if only else generator.choices(choices, k=generator.randint(2, 5))
    directories = generator.choices(DIRECTORIES, k=generator.randint(2, 4))
    # In pytest's order, which takes a directory's subdirectories before these files.
    names = sorted(f"{directory}/test_{index}.py" for index, directory in enumerate(directories))
    parts, queues = defaultdict(list), defaultdict(list)
    for number, maker in enumerate(makers):
        _place(maker(generator.choice).numbered(number), generator, names, parts, queues, suite)
    for name in names:
        parts[name] += _interleaved(queues[name], generator, is_slow=suite.options == MANY)
    suite.files.update(_ini_file(parts.pop("ini", []), generator))
    if seed % 3 == 0 and not only:
        suite.files["testrunner.yaml"] = "watch_objects: true"
    suite.files["product.py"] = "\n".join(["import os", *parts.pop("product", [])])
    suite.files.update({name: "\n".join([IMPORTS, *lines]) for name, lines in parts.items()})
    suite.files.update({f"{directory}/__init__.py": "" for directory in ("tests", *directories)})
    return suite


def _place(motif, generator, names, parts, queues, suite):
    earlier, later = sorted(generator.sample(names, 2))
    own = earlier if motif.later_file else generator.choice(names)
    parts[own].append(motif.top)
    queues[own].append(list(motif.tests))
    queues[later].append(list(motif.later_file))
    parts[names[0]].append(motif.first_file)
    parts["product"].append(motif.product)
    parts["ini"] += motif.ini
    if motif.conftest:
        above = ["", "tests/"]
        if not (motif.later_file or motif.is_initial):
            above.append(f"{os.path.dirname(own)}/")
        parts[f"{generator.choice(above)}conftest.py"].append(motif.conftest)
    suite.files.update(motif.files)
    suite.victims.update(motif.victims)
    for victim in motif.victims:
        suite.culprits[victim] = (own, motif.tests[0])


def _interleaved(queues, generator, is_slow):
    tests = []
    while queues := [queue for queue in queues if queue]:
        tests.append(generator.choice(queues).pop(0))
    for number in range(12 if is_slow else 0):
        place = generator.randint(0, len(tests)) if number > 3 else 0
        tests.insert(place, f"def test_waits_{number}(): {WAIT.format(0.3)}")
    return tests


def _ini_file(settings, generator):
    settings = {"markers": "serial", **dict(settings)}
    if generator.random() < 0.3:
        settings.setdefault("testpaths", "tests")
    name = generator.choice(list(INI_FILES))
    spell = json.dumps if name.endswith(".toml") else str
    lines = "".join(f"{key} = {spell(value)}\n" for key, value in settings.items())
    return {name: INI_FILES[name].format(lines)}


def project_of(suite, directory, name="generated"):
    project = Project(Path(directory, name))
    return project.write(suite.files)


def with_reference(suite, directory):
    """Fills in what a real pytest process makes of a fresh copy."""
    project, plugins = project_of(suite, directory, "reference"), Path(directory, "plugins")
    plugins.mkdir()
    shutil.copy(Path(__file__).with_name("oracle_plugin.py"), plugins)
    answer = plugins / "answer.json"
    run = project.execute(
        [sys.executable, "-m", "pytest", "-p", "oracle_plugin", "--tb=short"],
        PYTHONPATH=str(plugins),
        ORACLE_FILE=str(answer),
    )
    found = json.loads(answer.read_text())
    suite.exit_code, suite.outcomes, suite.own = run.code, found["outcomes"], found["own"]
    suite.complaints = {*COMPLAINT.findall(run.text), *OBJECTION.findall(run.text)}
    suite.swallowed = set(COMPLAINT.findall("\n".join(found["swallowed"])))
    suite.has_failed_tear_down = found["has_failed_tear_down"]
    suite.left = _files_left(suite, project)
    return suite


def _files_left(suite, project):
    paths = {name: project.path / name for name in suite.files}
    return {name: path.read_bytes() for name, path in paths.items() if path.exists()}


def broken_rules(suite, directory):
    project = project_of(with_reference(suite, directory), directory)
    run = project.run(*suite.options, SLOWNESS="1")
    if run.code not in (0, 1):
        return [f"exit {run.code}:\n{run.text}"]
    results = {e["result"]["id"]: e["result"] for e in run.events if e["type"] == "TestFinished"}
    ran = {test for test, outcome in run.by_id.items() if outcome != "not-run"}
    excused = {test["id"] for test in run.results["tests"] if test.get("excused")}
    broken = [f"{test} has run on one side only" for test in sorted(ran ^ set(suite.own))]
    for test in sorted(ran & set(suite.own)):
        broken += _of_a_test(suite, run, results[test], is_excused=test in excused)
    standing = [
        r for test, r in results.items() if r["outcome"] == "failed" and test not in excused
    ]
    errors = [*run.errors.values(), *(gate["reason"] for gate in run.results.get("gates", ()))]
    broken += _of_the_session(suite, run, standing, errors)
    if run.code != bool(standing or errors) or "may have been missed" in run.text:
        broken.append(f"exit {run.code} does not fit the report:\n{run.text}")
    if (left := _files_left(suite, project)) != suite.left:
        broken.append(f"files differ: {dict(left.items() ^ suite.left.items()).keys()}")
    return broken


def _of_a_test(suite, run, result, is_excused):
    """The error of a tear-down is left to the session, since it may be charged to any test."""
    test, theirs = result["id"], suite.own[result["id"]]
    ours = result["outcome"]
    if COMPLAINT.search(result["detail"]) and not is_excused:
        return []
    if theirs == "failed" and (ours != "failed" or is_excused):
        # Of a file that was divided, the run as a whole gives the file an error.
        is_error = f"def {test.rpartition('::')[2]}(" in run.errors.get(test.partition("::")[0], "")
        return [] if is_error or _is_spared(suite, run, test) else [f"{test} is green by mistake"]
    if ours == "failed" and theirs != "failed":
        # Nothing is excused in a session that fails without it, as it does under pytest too.
        (note,) = (entry.get("note", "") for entry in run.results["tests"] if entry["id"] == test)
        ends_badly = suite.complaints or suite.swallowed or suite.has_failed_tear_down
        is_red_anyway = ends_badly and "fails even without it" in note
        return [] if is_excused or is_red_anyway else [f"{test} is red by the runner's doing"]
    return [] if ours == theirs else [f"{test} is {ours} here, and {theirs} under pytest"]


def _of_the_session(suite, run, standing, errors):
    said = "\n".join([*(result["detail"] for result in standing), *errors])
    ours = set(COMPLAINT.findall(said))
    if run.code:  # A gate prints to the summary, or to the log of the file that it has failed.
        logs = [Path(unit["log"]).read_text() for unit in run.results["units"] if unit["log"]]
        ours.update(OBJECTION.findall("\n".join([run.stdout, *logs])))
    broken = [f"{name} is lost" for name in sorted(suite.complaints - ours)]
    strange = ours - suite.complaints - suite.swallowed
    broken += [f"{name} is the runner's doing" for name in sorted(strange)]
    if errors and not (suite.exit_code or suite.swallowed):
        broken.append(f"errors by the runner's doing: {errors}")
    return broken


def _is_spared(suite, run, test):
    """Whether reset or isolation keeps from it what fails it under pytest."""
    state = suite.victims.get(test.rpartition("::")[2])
    if state is None or state == UNSEEN:
        return state == UNSEEN and suite.isolation == "test"
    leaks = (leak for found in run.leaks.values() for leak in found)
    # The console names only the two worst places, and results.json all.
    reported = {name for place in run.results["leaks"] for name in place["states"]}
    named = [leak for leak in leaks if state in leak["state"] and leak["state"] in reported]
    process = suite.class_processes() if suite.isolation == "class" else {}
    own, file = process.get(test), test.partition("::")[0]
    if not (named or suite.watches_objects):
        # No leak is named for an object, so only a process of its own may spare the victim.
        culprits_file, source = suite.culprits[test.rpartition("::")[2]]
        culprit = culprits_file + "::" + re.search(r"def (test_\w+)", source)[1]
        if culprits_file != file:
            return suite.isolation != "none" or "-j" in suite.options
        return suite.isolation == "test" or process.get(culprit, own) != own
    return any(
        leak["restored"]
        or process.get(leak["scope"], own) != own
        or not leak["scope"].startswith(file)
        for leak in named
    )


def _checked(seed):
    with tempfile.TemporaryDirectory() as directory:
        suite = generate(seed)
        return suite, broken_rules(suite, directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    args = parser.parse_args()
    seeds, green, wrong = range(args.first, args.first + args.count), 0, 0
    with ThreadPool(os.cpu_count() + 1) as pool:
        for suite, broken in pool.imap_unordered(_checked, seeds):
            green, wrong = green + (suite.exit_code == 0), wrong + bool(broken)
            for text in broken:
                print(f"{suite.seed} {' '.join(suite.options)}: {text}", flush=True)
    print(f"{args.count} suites, {green} green under pytest; {wrong} break a rule")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
