"""Workers that share a long file, and files that share workers."""

import json
from collections import defaultdict

import pytest

HEAD = """
import os, time, pytest, random, unittest

def work(name=""):
    with open(os.environ["TALLY"], "a") as file:
        print(os.getpid(), name or os.environ["PYTEST_CURRENT_TEST"].split()[0], file=file)
    time.sleep(0.15)
"""
LONG = "@pytest.mark.parametrize('n', range(30))\ndef test_it(n{}): work(); {}\n"


@pytest.fixture
def suite(project):
    project.variables["TALLY"] = str(project.path.parent / "tally")
    return project


def by_process(project):
    found = defaultdict(list)
    for line in project.read("../tally").splitlines():
        found[line.split()[0]].append(line.split()[1])
    (project.path.parent / "tally").unlink()
    return sorted(found.values())


def test_two_workers_share_a_file_and_repro_runs_what_each_ran(suite, tmp_path):
    run = suite.write(test_a=HEAD + LONG.format("", "")).run("-j", 2).expect(0)
    first, second = by_process(suite)
    assert len(first) + len(second) == 30
    assert run.stdout.count("test_a.py: 30 passed") == 1
    recorded = run.report.rename(tmp_path / "recorded")
    suite.run("merge", recorded).expect(0)
    suite.run("repro", recorded).expect(0)
    assert sorted(by_process(suite)) == [first, second]


@pytest.mark.parametrize(
    ("top", "fixture", "deed"),
    [
        ("SEEN = []", "", "SEEN.append(n)"),
        ("random.seed(0)", "", "random.random()"),
        ("@pytest.fixture(scope='module')\ndef seen(): return []", ", seen", "seen.append(n)"),
    ],
    ids=["a global", "a seeded generator", "a fixture's value"],
)
def test_a_file_whose_tests_share_something_stays_whole(suite, top, fixture, deed):
    suite.write(test_a=f"{HEAD}{top}\n{LONG.format(fixture, deed)}").run("-j", 2).expect(0)
    assert len(by_process(suite)) == 1


def test_a_class_with_a_fixture_stays_whole(suite):
    methods = "".join(f"    def test_{n}(self): work()\n" for n in range(8))
    base = f"class Base:\n    @classmethod\n    def setUpClass(cls): pass\n{methods}"
    classes = "".join(f"class Test{name}(Base, unittest.TestCase): pass\n" for name in "ABCD")
    suite.write(test_a=HEAD + base + classes).run("-j", 2).expect(0)
    owners = [{test.split("::")[1] for test in tests} for tests in by_process(suite)]
    assert len(owners) == 2 and owners[0].isdisjoint(owners[1])


def test_a_failure_that_division_may_hide_is_found(suite):
    top = "add = (lambda seen: lambda *more: seen.extend(more) or len(seen))([])\n"
    tests = LONG.format("", "n > 21 and add(n)") + "def test_last(): assert add() < 8\n"
    tests += "@pytest.mark.skip\n@pytest.mark.parametrize('n', range(6))\ndef test_skipped(n): pass"
    run = suite.write(test_a=HEAD + top + tests).run("-j", 2).expect(1)
    assert "test_last fails when the file runs in one process" in run.errors["test_a.py"]


FIXTURE = """
import os, time, pytest

@pytest.fixture(scope="session", autouse=True)
def database():
    with open(os.environ["TALLY"], "a") as file:
        print(os.getpid(), "set-up", file=file)
    time.sleep(0.6)
"""


def test_a_session_fixture_is_set_up_once_in_each_slot(suite):
    files = {f"tests/test_{n}.py": "def test_it(): pass" for n in range(6)}
    suite.write({**files, "conftest.py": FIXTURE}).run().expect(0)
    assert by_process(suite) == [["set-up"]]
    for more in ((), ("--isolation", "none")):
        run = suite.run("-j", 2, *more).expect(0)
        assert len(run.by_id) == 6 and by_process(suite) == [["set-up"]] * 2


def test_without_isolation_a_failure_still_has_its_file_and_its_culprit(project, tmp_path):
    project.write(
        shared="SEEN = []",
        test_a="import shared\ndef test_polluter(): shared.SEEN.append(1)",
        test_b="import shared\ndef test_victim(): assert not shared.SEEN",
        test_c="import missing",
    )
    run = project.run("-j", 1, "--isolation", "none").expect(1)
    assert run.tests["test_victim"]["culprits"] == ["test_a.py::test_polluter"]
    assert not run.tests["test_victim"]["excused"]
    assert "test_c.py could not be collected" in run.errors["."]
    recorded = run.report.rename(tmp_path / "recorded")
    assert project.run("repro", recorded).expect(1).outcomes["test_victim"] == "failed"
    found = project.run("bisect", "test_b.py::test_victim", "--from", recorded, "--json")
    assert json.loads(found.expect(0).stdout)["culprits"] == ["test_a.py::test_polluter"]


def test_a_class_cannot_ask_for_no_isolation(project):
    project.write(test_a="class TestA:\n    ci_isolation = 'none'\n    def test_it(self): pass")
    run = project.run()
    assert run.code and "unknown isolation 'none'" in run.text
