"""`trends`, and what a run takes from the history."""

import json
import random
import sqlite3

from harness import FAILING, PASSING

from testrunner.history.trends import _slowdowns

SUITE = """
    import os, time
    ROUND = int(os.environ["ROUND"])
    class TestIt:
        def test_polluter(self): os.environ.update({"DIRT": "1"} if ROUND in (1, 3) else {})
        def test_victim(self): assert "DIRT" not in os.environ
        def test_flaky(self):
            if ROUND == 1 and not os.path.exists("seen"):
                open("seen", "w"); assert False
        def test_breaks(self): assert ROUND < 4
        def test_slows(self): time.sleep(0.6 * (ROUND == 4))
"""


def trends(project, *words):
    (job,) = json.loads(project.run("trends", "--json", *words).expect(0).stdout)["jobs"]
    return job


def names(entries):
    return [entry["id"].rpartition("::")[2] for entry in entries]


def test_trends_of_local_runs_and_of_imported_ones(project):
    project.write(test_a=SUITE)
    for number in range(5):
        words = ["--no-reset", "--report-dir", f"runs/{number}", *["--no-retry"] * (number == 4)]
        run = project.run(*words, ROUND=str(number))
    assert "Last passed on 20" in run.stdout
    found = trends(project)
    assert [(t["failures"], t["runs"], t["rate"]) for t in found["flaky"]] == [(1, 5, 0.2)]
    assert found["victims"][0]["culprits"] == ["test_a.py::TestIt::test_polluter"]
    named = [
        names(found[key]) for key in ("flaky", "victims", "polluters", "new_failures", "slower")
    ]
    assert named == [[f"test_{x}"] for x in ("flaky", "victim", "polluter", "breaks", "slows")]
    assert found["last_green"] == found["runs"][2]
    for _ in range(2):
        assert trends(project, "--history", "other.sqlite", "--import", "runs") == found
    assert "test_flaky: 1 of 5 runs (20%)" in project.run("trends").stdout
    project.run("report", "runs/4", "--html", "page.html").expect(0)
    assert "Repeat polluters" in project.read("page.html")

    project.write({"off.json": '{"test_slows (__main__.TestIt)": ["an issue", []]}'})
    found = trends(project, "--export-quarantine", "off.json", "--quarantine", "off.json")
    assert list(json.loads(project.read("off.json"))) == [
        "test_flaky (__main__.TestIt)",
        "test_slows (__main__.TestIt)",
    ]
    assert names(found["recovered"]) == ["test_slows"]
    project.write({"testrunner.yaml": "disabled_tests: off.json"})
    assert project.run(ROUND="0").outcomes["TestIt::test_flaky"] == "skipped"
    assert len(project.run("--rerun-disabled-tests", ROUND="0").expect(0).outcomes) == 2


def test_noise_and_a_slow_machine_are_no_slowdown():
    generator = random.Random(1)
    noisy = {f"t{n}": [generator.gauss(2, 0.15) for _ in range(12)] for n in range(500)}
    assert list(_slowdowns(noisy)) == []
    on_a_slow_machine = {name: [*times[:-1], times[-1] * 3] for name, times in noisy.items()}
    assert list(_slowdowns(on_a_slow_machine)) == []
    noisy["t7"][-3:] = [3.0, 3.1, 3.0]
    assert [slowdown.id for slowdown in _slowdowns(noisy)] == ["t7"]


def test_a_history_that_has_only_durations_opens_whole(project):
    project.write(test_a=PASSING, test_b=FAILING)
    with sqlite3.connect(project.path / "old.sqlite") as database:
        database.execute("CREATE TABLE samples (id INTEGER PRIMARY KEY, job, file, class, seconds)")
        database.execute("INSERT INTO samples VALUES (1, 'all tests', 'test_old.py', '', 7)")
        database.execute("PRAGMA user_version = 1")
    assert "no runs" in project.run("trends", "--history", "old.sqlite").expect(0).stdout
    assert "note" not in project.run("--history", "old.sqlite").expect(1).stdout
    project.run("times", "export", "out.json", "--history", "old.sqlite").expect(0)
    assert json.loads(project.read("out.json"))["jobs"]["all tests"]["test_old.py"] == {"": 7}


def test_a_changed_tree_is_not_called_the_same_commit(project):
    source = "import os\ndef test_it(): assert 'BREAK' not in os.environ"
    project.write({".gitignore": "__pycache__\n.testrunner"}, test_a=source)
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        project.execute(["git", "-c", "user.name=test", "-c", "user.email=", *words]).expect(0)
    project.run().expect(0)
    assert "at this same commit" in project.run(BREAK="1").expect(1).stdout
    run = project.write(test_a=FAILING).run().expect(1)
    assert "Last passed on" in run.stdout and "same commit" not in run.stdout
