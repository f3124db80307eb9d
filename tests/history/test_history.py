import json
import sqlite3
import subprocess
import sys

import pytest
from harness import PASSING

from testrunner.history.database import History

TIMED = """
import time
def test_function(): pass
class TestSlow:
    def test_it(self): time.sleep(0.3)
"""


def exported(project, *args):
    project.run("times", "export", "times.json", *args).expect(0)
    return json.loads(project.read("times.json"))["jobs"]


def test_runs_are_recorded_order_a_shard_and_export_for_ci(project):
    project.write(test_a="".join(f"def test_{n}(): pass\n" for n in range(20)), test_b=TIMED)
    assert project.run("-j", 2, "--config", "pull").expect(0).files == ["test_a.py", "test_b.py"]
    assert project.run("-j", 2, "--config", "pull").expect(0).files == ["test_b.py", "test_a.py"]
    project.run("-k", "function").expect(0)
    ((job, files),) = exported(project).items()
    assert (job, sorted(files["test_b.py"])) == ("pull on cpu", ["", "TestSlow"])
    assert files["test_b.py"]["TestSlow"] >= 0.3
    plan = json.loads(project.run("plan", "--json", "--test-times", "times.json").stdout)
    assert plan["shards"][0]["units"][0]["estimate"] >= 0.3
    assert (
        "no run of trunk"
        in project.run("times", "export", "x", "--config", "trunk").expect(2).stderr
    )


def test_an_outlier_changes_nothing_and_old_runs_are_dropped(tmp_path):
    history = History(None, tmp_path)
    for seconds in (9, 9, 9, 9, 9, 1, 2, 500, 2, 2):
        history.add("job", {"it's; \udc80.py": {"T": seconds}})
    assert list(history.smoothed()["job"].values()) == [{"T": 2}]
    with sqlite3.connect(tmp_path / "history.sqlite") as database:
        assert database.execute("SELECT count(*) FROM samples").fetchone() == (5,)


WRITER = """
import pathlib, sys
from testrunner.history.database import History
for run in range(int(sys.argv[3])):
    times = {f"f{n}": {"": 1} for n in range(300)}
    History(sys.argv[1], None).add(f"{sys.argv[2]} {run}", times)
    print(flush=True)
"""


def test_several_runners_share_a_history_and_one_may_be_killed(tmp_path):
    path = tmp_path / "history.sqlite"
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, path, name, runs], stdout=subprocess.PIPE)
        for name, runs in (("killed", "100000"), ("a", "10"), ("b", "10"))
    ]
    writers[0].stdout.readline()
    writers[0].kill()
    assert [writer.communicate() and writer.returncode for writer in writers] == [-9, 0, 0]
    jobs = History(str(path), None).smoothed()
    assert len(jobs) > 20 and {len(files) for files in jobs.values()} == {300}


def test_a_damaged_history_fails_no_run_and_is_left_alone(project):
    project.write({".testrunner/history.sqlite": "not a database, but long enough"}, test_a=PASSING)
    assert "history.sqlite: this history cannot be used" in project.run().expect(0).stdout
    assert project.read(".testrunner/history.sqlite").startswith("not a database")


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("r/junit.xml", 'classname="tests.nn.test_a.TestSlow"'),
        ("r/junit.xml", 'classname="TestSlow" file="nn/test_a.py"'),
        ("r/nn.test_a/1.xml", 'classname="TestSlow" file="imported.py"'),
    ],
)
def test_importing_junit_as_pytest_and_pytorch_write_it(project, name, attributes):
    cases = "".join(f'<testcase {attributes} name="test_{n}" time="2.5"/>' for n in (1, 2, 2))
    stray = '<testcase classname="" name="gone" time="1"/>'
    project.write({"tests/nn/test_a.py": TIMED, name: f"<testsuite>{cases}{stray}</testsuite>"})
    assert "1 test of no known file" in project.run("times", "import", "r").expect(0).stdout
    assert exported(project) == {"all tests": {"tests/nn/test_a.py": {"TestSlow": 5}}}


def test_damaged_junit_is_an_error(project):
    project.write({"junit.xml": "<testsuite>\n<testcase</testsuite>"}, test_a=PASSING)
    assert (
        "junit.xml:2:10: not valid XML"
        in project.run("times", "import", "junit.xml").expect(2).stderr
    )


@pytest.mark.parametrize("command", [("merge",), ("trends", "--import")])
def test_the_time_of_some_tests_is_not_taken_for_their_files(project, command):
    project.write(test_a=TIMED, test_b=PASSING).report = project.path / "shard"
    project.run("test_a.py::test_function", "test_b.py", "--history", "own.sqlite").expect(0)
    project.report = project.path / "merged"
    project.run(*command, "shard", "--history", "all.sqlite").expect(0)
    assert list(exported(project, "--history", "all.sqlite")["all tests"]) == ["test_b.py"]


def test_the_planner_learns_a_files_start_up(project):
    fixture = "@pytest.fixture(scope='session', autouse=True)\ndef slow(): time.sleep(0.5)"
    project.write(test_a=f"import pytest, time\n{fixture}\ndef test_it(): pass").run().expect(0)
    assert list(exported(project)["all tests"]["test_a.py"]) == [""]
    (shard,) = json.loads(project.run("plan", "--json", "--test-times", "times.json").stdout)[
        "shards"
    ]
    assert shard["estimate"] >= shard["units"][0]["startup"] >= 0.5
