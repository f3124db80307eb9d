"""What each release wrote still opens, and what the first accepted is still accepted.

The files in released/ are never written again. Only paths and package lists were edited out.
"""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml
from harness import PASSING, RUNNER

RELEASED = Path(__file__).with_name("released")
FLAGS = [line.split() for line in (RELEASED / "flags.txt").read_text().splitlines()[1:]]
OUTCOMES = {
    "TestFine::test_passes": "passed",
    "TestFine::test_skips": "skipped",
    "test_leaks": "passed",
    "test_fails": "failed",
    "test_polluter": "passed",
    "test_between": "passed",
    "test_victim": "crashed",
}


@pytest.fixture(params=["77e5c20", "288d3d6"])
def release(request):
    return request.param


@pytest.fixture
def project(project, release):
    shutil.copytree(RELEASED / release, project.path.with_name("stored"))
    return project.write(yaml.safe_load((RELEASED / "suite.yaml").read_text()))


@pytest.mark.parametrize("release", ["77e5c20"])
@pytest.mark.parametrize(("command", "flags"), [(words[0], words[1:]) for words in FLAGS])
def test_every_flag_is_still_there(project, command, flags):
    words = [] if command == "run" else [command]
    text = project.execute([*RUNNER, *words, "--help-all"]).expect(0).stdout
    assert set(flags) <= set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))


def test_a_plan_gives_the_same_shards(project):
    run = project.run("--plan", "../stored/plan.json", "--shard", 2, 2).expect(1)
    assert run.files[0] == "test_order.py"
    assert run.results["digest"] == "4270f65d5bfc"


def test_reports_merge(project):
    run = project.run("merge", "../stored/shard-1", "../stored/shard-2").expect(1)
    assert run.outcomes == OUTCOMES
    assert run.verdicts == {"test_fails": "consistent", "test_victim": "order-dependent"}
    assert run.leaked["test_leaks"] == ["os.environ['LEFT']"]


def test_a_merged_report_is_summarised(project):
    summary = project.run("report", "../stored/merged", "--html", "page.html", "--markdown", "s.md")
    summary.expect(0)
    assert "test_polluter" in project.read("page.html")
    assert "test_fails" in project.read("s.md")
    assert ") failed" not in project.read("s.md").replace("\\", "")


def test_a_report_is_reproduced_and_bisected(project):
    run = project.run("repro", "../stored/shard-2").expect(1)
    assert run.outcomes == {name: OUTCOMES[name] for name in list(OUTCOMES)[4:]}
    victim = "test_order.py::test_victim"
    answer = project.run("bisect", victim, "--from", "../stored/shard-2", "--json").expect(0)
    assert json.loads(answer.stdout)["culprits"] == ["test_order.py::test_polluter"]


def test_a_history_is_read_and_added_to(project):
    history = ("--history", "../stored/history.sqlite")
    project.run("times", "export", "times.json", *history).expect(0)
    exported, stored = (json.loads(project.read(f"{d}times.json")) for d in ("", "../stored/"))
    if uses := stored.pop("uses", None):  # They are written with a later schema.
        assert exported["uses"]["paths"] == uses["paths"]
        assert len(exported["uses"]["files"]) == len(uses["files"])
    assert {name: exported[name] for name in stored} == stored
    project.run("--config", "nightly", "test_fine.py", *history).expect(0)
    (job,) = json.loads(project.run("trends", "--json", *history).expect(0).stdout)["jobs"]
    assert [run["passed"] for run in job["runs"]] == [False, False, True]
    assert job["victims"][0]["culprits"] == ["test_order.py::test_polluter"]


def test_durations_weigh_the_plan(project):
    run = project.run("plan", "--json", "--test-times", "../stored/times.json").expect(0)
    times = json.loads(project.read("../stored/times.json"))["jobs"]["nightly on cpu"]
    estimates = {u["file"]: u["estimate"] for u in json.loads(run.stdout)["shards"][0]["units"]}
    assert estimates["test_broken.py"] == sum(times["test_broken.py"].values())


def test_the_last_failures_run_again(project):
    project.write({".testrunner/last-run.json": project.read("../stored/last-run.json")})
    assert set(project.run("--lf").outcomes) == {"test_fails", "test_victim"}


@pytest.mark.parametrize(
    "command",
    [
        "test_fine.py --on-leak fail --leak-baseline leaks",
        "--expected-failures expected-failures",
        "lint --baseline lint",
        "audit --check --baseline audit",
    ],
)
def test_a_baseline_excuses_what_it_did(project, command):
    *words, option, name = command.split()
    project.run(*words).expect(1)
    project.run(*words, option, f"../stored/{name}.json").expect(0)


def test_a_migrated_checkout_keeps_its_lists(project):
    lists = project.read("../stored/migrated.yaml")
    project.write({"testrunner.yaml": lists, "test/test_alone.py": PASSING})
    plan = json.loads(project.run("plan", "--json", "-i", "test_alone").expect(0).stdout)
    assert [unit["serial"] for unit in plan["shards"][0]["units"]] == [True]
