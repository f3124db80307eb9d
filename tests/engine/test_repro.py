import json
import shlex
import shutil

import pytest
from harness import PASSING, Project

from testrunner.reporting.trust import portable_variables, trusted_arguments

NOTING = """
import os, random, pytest
@pytest.mark.parametrize("n", {f"n{n}" for n in range(6)})
def test_it(n, request):
    seen = [os.environ.get(name) for name in ("PYTORCH_MODE", "TORCH_LOCAL", "OMP_NUM_THREADS")]
    facts = (request.node.nodeid, random.random(), hash("a"), request.config.option.flavour, seen)
    print(facts, file=open("notes", "a"))
"""
SUITE = {
    "tests/conftest.py": "def pytest_addoption(parser):\n"
    "    parser.addoption('--flavour'); parser.addoption('--api-token')",
    **{f"tests/test_{letter}.py": NOTING for letter in "abc"},
    "testrunner.yaml": "root: tests\nrecord_options: [--flavour]",
    "times.json": json.dumps({"test_a": 14, "test_b": 5, "test_c": 9}),
}
IN_CI = ("--shard", 2, 2, "-j", 1, "--test-times", "times.json", "--seed", 3, "--flavour=hot")


@pytest.fixture
def other(project, tmp_path):
    """Another checkout, with the report of a shard that ran in the first."""
    secrets = {"PYTORCH_TOKEN": "hunter2", "TORCH_URL": "https://a:hunter2@b", "OTHER": "hunter2"}
    project.write(SUITE).run(*IN_CI, "--api-token", "hunter2", PYTORCH_MODE="1", **secrets).expect(
        0
    )
    other = Project(tmp_path / "elsewhere").write({**SUITE, "times.json": "damaged"})
    shutil.move(project.report, other.path / "artifact")
    return other


def edit_start(project, change):
    first, rest = project.read("artifact/events.jsonl").split("\n", 1)
    change(start := json.loads(first))
    project.write({"artifact/events.jsonl": f"{json.dumps(start)}\n{rest}"})


def test_the_same_tests_run_in_the_same_way_in_another_checkout(project, other):
    run = other.run("repro", "artifact", TORCH_LOCAL="1", PYTHONHASHSEED="9").expect(0)
    assert other.read("notes") == project.read("notes")
    assert "are as in the recorded run" in run.lines[0]
    assert "shard 2 of 2" in run.stdout and "not taken from the report: '--api-token" in run.stdout


def test_no_secret_is_recorded(other):
    assert not [p for p in other.path.glob("artifact/**/*.*") if b"hunter2" in p.read_bytes()]


def test_until_runs_only_what_preceded_the_test_in_its_process(project, other):
    wanted = [line for line in project.read("notes").splitlines() if "test_c" in line][:3]
    other.run("repro", "artifact", "--until", wanted[-1].split("'")[1]).expect(0)
    assert other.read("notes").splitlines() == wanted


def test_it_first_lists_what_differs_and_fails_if_a_test_is_gone(other):
    machine = {"commit": "abc", "torch": "1.0", "package pytest": "1", "container image": "ci:7"}
    edit_start(other, lambda start: start["recipe"]["machine"].update(machine))
    other.write({"tests/test_c.py": NOTING.replace("range(6)", "range(5)")})
    run = other.run("repro", "artifact").expect(1)
    before = run.stdout.partition("Running")[0]
    assert all(f"{name}: {value} there" in before for name, value in machine.items())
    assert "test_it[n5]" in run.errors["tests/test_c.py"]


def test_a_report_cannot_make_the_runner_load_or_run_anything(other):
    evil = "open('pwned', 'w')"
    other.write({"artifact/evil.py": evil, "evil.py": evil, "artifact/c.yaml": "env: {A: 1}"})
    recipe = {
        "variables": {"LD_PRELOAD": "x.so", "PYTEST_PLUGINS": "evil", "PYTEST_ADDOPTS": "-pevil"},
        "pytest_args": ["-p", "evil", "-o", "addopts=-pevil", "-W", "error::evil.E", "evil.py"],
        "config": "./artifact/c.yaml",
    }
    edit_start(other, lambda start: start["recipe"].update(recipe))
    assert "is no file of this checkout" in other.run("repro", "artifact").expect(0).stdout
    events = other.read("artifact/events.jsonl")
    for file in ("artifact/evil.py", "../project/tests/test_c.py"):
        other.write({"artifact/events.jsonl": events.replace("tests/test_c.py", file)})
        assert "which is not here" in other.run("repro", "artifact").expect(2).stderr
    assert not (other.path / "pwned").exists()


def test_what_is_trusted():
    harmless = ["-k", "a or b/c", "-p", "no:xdist", "--runslow", "--backend=gloo", "-W", "error"]
    harmful = [
        "-pevil",
        "--pdbcls=a:B",
        "--basetemp",
        "x",
        "--server-cmd=reboot",
        "-c",
        "x",
        "--a=/b",
    ]
    assert trusted_arguments([*harmless, *harmful]) == (harmless, harmful)
    names = [
        "TORCH_A",
        "MINE",
        "LD_PRELOAD",
        "TORCHINDUCTOR_CXX",
        "NCCL_NET_PLUGIN",
        "MY_KEY",
        "PATH",
    ]
    assert list(portable_variables(dict.fromkeys(names, "1"), ["*"])) == ["MINE", "TORCH_A"]


def test_a_shard_prints_its_line_and_one_that_stopped_is_run_whole(project):
    crash = "import os\ndef test_1(): os.path.exists('fixed') or os.abort()\ndef test_2(): pass"
    project.write(test_a=crash, test_b=PASSING, test_c=PASSING, test_d=PASSING)
    run = project.run("--shard", 1, 2, "-j", 1, "-x").expect(1)
    assert set(run.by_id.values()) == {"crashed", "not-run"}
    command = shlex.split(run.lines[1].partition("report: ")[2])
    assert "overwrite" in project.execute([*command, "--report-dir", run.report]).expect(2).stderr
    again = project.write({"fixed": ""}).execute(command).expect(0)
    assert f"PASSED: {len(run.by_id)} passed" in again.stdout


def test_from_outside_the_checkout(project, other, tmp_path):
    outside = Project(tmp_path / "outside")
    original = project.read("notes")
    assert (
        "where that run had them" in outside.run("repro", other.path / "artifact").expect(0).stdout
    )
    assert outside.read("notes") == original
    run = outside.run("repro", other.path / "artifact", "--root", other.path / "tests").expect(0)
    assert all(test.startswith("tests/") for test in run.by_id)
