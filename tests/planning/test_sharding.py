import json
import shutil
from xml.etree import ElementTree

import pytest
from harness import FAILING, PASSING, Project

FILES = dict.fromkeys((f"test_{letter}" for letter in "abcde"), PASSING)
LONG = {
    "test_long.py": """
        import os, pytest
        NAMES = {f"name{n}" for n in range(int(os.environ.get("NAMES", 24)))}
        def test_function(): pass
        class TestLong:
            @pytest.mark.parametrize("name", list(NAMES))
            def test_it(self, name): pass
        class TestShort:
            def test_1(self): pass
            @pytest.mark.serial
            def test_2(self): pass
        globals()["TestMadeCPU"] = type("TestMadeCPU", (), {"test_it": lambda self: None})
        """,
    "test_short.py": PASSING,
    "times.json": json.dumps({"test_long": {"TestLong": 300, "TestShort": 20}, "test_short": 9}),
    "testrunner.yaml": "test_times: times.json",
}


def plan_of(project, *args, **variables):
    return json.loads(project.run("plan", "--json", *args, **variables).expect(0).stdout)


def run_shards(project, count, *args, code=0):
    for index in range(1, count + 1):
        options = ("--shard", index, count, "--report-dir", f"reports/{index}", *args)
        project.run(*options, PYTHONHASHSEED=str(index)).expect(code)


def test_shards_follow_the_durations_and_run_each_test_once(project):
    times = {"test_a": 100, "test_b": 40, "test_c": 30, "test_d": 20, "test_e": 5}
    project.write({"times.json": json.dumps(times)}, **FILES)
    plan = project.run("plan", "--shards", "2", "--json", "--tests", "--test-times", "times.json")
    plan = json.loads(plan.expect(0).stdout)
    assert [shard["estimate"] for shard in plan["shards"]] == [101, 99]
    for shard in plan["shards"]:
        run = project.run("--shard", shard["index"], 2, "--test-times", "times.json").expect(0)
        assert sorted(run.by_id) == sorted(
            test for unit in shard["units"] for test in unit["tests"]
        )
        assert plan["digest"] in run.lines[0]
        assert json.loads((run.report / "plan.json").read_text())["digest"] == plan["digest"]


def test_what_ran_here_never_moves_a_file(project):
    project.write(**{**FILES, "test_e": "import time\ndef test_it(): time.sleep(1)"})
    before = project.run("list", "--shard", "1", "2").lines
    project.run().expect(0)
    assert sorted(project.run("--shard", "1", "2").by_id) == before


def test_an_empty_shard_passes_only_if_the_job_has_tests(project):
    project.write(test_a=PASSING)
    assert project.run("--shard", "2", "2").expect(0).by_id == {}
    project.run("--shard", "2", "2", "--config", "periodic").expect(5)


def test_a_missing_durations_file_is_a_warning(project):
    run = project.write(**FILES).run("--shard", "1", "2", "--test-times", "gone.json").expect(0)
    assert "no durations file gone.json" in run.stdout
    assert len(run.by_id) == 3


def test_a_split_file_runs_exactly_once_and_merges_into_one_report(project):
    everything = project.write(LONG).run("list").lines
    plan = plan_of(project, "--shards", 3, "-j", 2, "--tests")
    planned = [[t for unit in shard["units"] for t in unit["tests"]] for shard in plan["shards"]]
    assert sorted(t for tests in planned for t in tests) == sorted(everything) and all(planned)
    assert sorted(project.run("list", "--shard", 2, 3, "-j", 2).lines) == sorted(planned[1])

    run_shards(project, 3, "-j", 2)
    for index, tests in enumerate(planned, 1):
        ran = json.loads(project.read(f"reports/{index}/results.json"))["tests"]
        assert sorted(test["id"] for test in ran) == sorted(tests)
    merged = project.run("merge", "reports").expect(0)
    assert merged.by_id == dict.fromkeys(everything, "passed")
    assert len(ElementTree.parse(merged.report / "junit.xml").findall(".//testcase")) == len(
        everything
    )


def test_the_plan_is_the_same_in_any_place_and_on_any_machine(project, tmp_path):
    other = Project(tmp_path / "other").write(dict(reversed(LONG.items())))
    other.run().expect(0)
    assert plan_of(project.write(LONG), "--shards", 4) == plan_of(
        other, "--shards", 4, PYTHONHASHSEED="7"
    )


def test_only_what_the_job_selects_counts(project):
    classes = {"TestOpsCPU": 100, "TestOpsCUDA": 7, "TestHost": 50, "TestNightly": 900, "TestB": 1}
    project.write(
        {"classes.json": json.dumps({"test_a": classes})},
        test_a="""
        class Base: ci_hardware = "generic"
        class TestHost(Base):
            def test_it(self): pass
        class TestNightly:
            ci_frequency = "periodic"
            def test_it(self): pass
        class TestB:
            def test_it(self): pass
        """,
    )
    for config, device, seconds in (
        ("pull", "cuda", 8),
        ("pull", "cpu", 151),
        ("periodic", "cpu", 900),
    ):
        plan = plan_of(
            project, "--config", config, "--device", device, "--class-times", "classes.json"
        )
        assert sum(unit["estimate"] for unit in plan["shards"][0]["units"]) == seconds


def test_plan_shows_the_balance_and_finds_a_number_of_shards(project):
    capped = project.write(LONG).run("plan", "--target-time", 120, "--shards", 2, "--json")
    assert len(json.loads(capped.stdout)["shards"]) == 2
    run = project.run("plan", "--target-time", 120).expect(0)
    assert "Shard 3:" in run.stdout and "Shard 4:" not in run.stdout
    assert "TestLong, slice 1 of" in run.stdout and "times an even split" in run.stdout
    project.write({"testrunner.yaml": "test_times: times.json\nkeep_whole: test_long"})
    assert "no number of shards" in project.run("plan", "--target-time", 120).stderr


def test_a_plan_can_be_handed_to_the_shards(project):
    plan = plan_of(project.write(LONG), "--shards", 2, "--config", "trunk", "--seed", 5)
    project.write({"plan.json": json.dumps(plan), "times.json": "damaged since"})
    run_shards(project, 2, "--plan", "plan.json")
    assert project.run("merge", "reports").expect(0).results["digest"] == plan["digest"]

    def complaint(*args):
        return project.run("--plan", "plan.json", "--shard", 1, 2, *args).expect(2).stderr

    assert "has 2 shards" in complaint("--shard", 1, 3)
    assert "made for another job" in complaint("--config", "pull")
    project.write(test_new=PASSING)
    assert "leaves out 1 file, such as test_new.py" in complaint()
    plan["shards"][0]["units"].pop()
    project.write({"plan.json": json.dumps(plan)})
    assert "cannot be edited" in complaint()


def cut_short(project):
    path = project.path / "reports/2/events.jsonl"
    path.write_bytes(path.read_bytes()[:-400])


def rerun(project, *args, **variables):
    project.run("--shard", 2, 2, "--report-dir", "reports/2", *args, **variables)


FAULTS = {
    "shard 2 of 2 is missing": lambda p: shutil.rmtree(p.path / "reports/2"),
    "ran more than once:\n  test_long.py::": lambda p: shutil.copytree(
        p.path / "reports/2", p.path / "reports/3"
    ),
    "(reports/2) is unfinished": cut_short,
    "the plans differ": lambda p: rerun(p, "--test-times", "gone.json"),
    "the selections differ": lambda p: rerun(p, "-k", "name1"),
    "never ran:\n  test_long.py::TestLong::test_it[name": lambda p: rerun(p, NAMES="40"),
    "(reports/2) failed": lambda p: rerun(p.write(test_long="raise ValueError")),
}


def test_merge_names_whatever_is_wrong(project, tmp_path):
    run_shards(project.write(LONG), 2)
    for number, (complaint, damage) in enumerate(FAULTS.items()):
        copy = Project(tmp_path / f"copy{number}")
        shutil.copytree(project.path, copy.path, dirs_exist_ok=True)
        damage(copy)
        run = copy.run("merge", *sorted(f"reports/{p.name}" for p in copy.path.glob("reports/*")))
        assert complaint in run.expect(1).stdout
        assert (
            run.results["status"] == "failed" and "<error" in (run.report / "junit.xml").read_text()
        )


def test_merge_keeps_failures_and_verdicts(project):
    run_shards(project.write(test_a=FAILING, test_b=FAILING), 2, code=1)
    merged = project.run("merge", "reports/1", "reports/2").expect(1)
    assert [test["verdict"] for test in merged.results["tests"]] == ["consistent"] * 2
    assert "assert 1 == 2" in merged.stdout


@pytest.mark.parametrize(
    "line", ["{", "[]", '{"schema": 9}', '{"schema": 1, "type": "Notice", "text": 5}']
)
def test_a_damaged_report_is_named_with_its_line(project, line):
    run_shards(project.write(test_a=PASSING), 1)
    first, rest = project.read("reports/1/events.jsonl").split("\n", 1)
    project.write({"reports/1/events.jsonl": f"{first}\n{line}\n{rest}"})
    assert "events.jsonl:2: " in project.run("merge", "reports/1").expect(2).stderr
