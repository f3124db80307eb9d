"""What a plain suite gets without asking: one worker, no excuses, and a seed of its own."""

import json
import re
import shlex

import pytest
from harness import FAILING, PASSING

from testrunner.support.resources import usable_cores

ONCE = "import os\ndef test_it(): os.path.exists('../seen') or (os.mkdir('../seen'), {})"
DRAWS = """
    import random, pytest
    NAMES = {f"name{number}" for number in range(20)}
    @pytest.mark.parametrize("case", [f"{next(iter(NAMES))}-{random.random()}"])
    def test_it(case): assert False, f"drew {random.getrandbits(64)}"
    """
needs_cores = pytest.mark.skipif(usable_cores() < 2, reason="there is one core")


def workers(run):
    return run.events[0]["workers"]


def draws(run):
    return {test["id"]: test["message"] for test in run.results["tests"]}


def test_files_run_one_at_a_time_in_pytests_order(project):
    many = "\n".join(f"def test_{number}(): pass" for number in range(50))
    run = project.write(test_a=PASSING, test_b=many, test_c=PASSING).run().expect(0)
    assert workers(run) == 1 and run.files == ["test_a.py", "test_b.py", "test_c.py"]


@needs_cores
@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({}, ("-j", "auto")),
        ({}, ("-n", "auto")),
        ({"testrunner.yaml": "jobs: Auto"}, ()),
        ({"pytest.ini": "[pytest]\naddopts = -n auto"}, ()),
    ],
)
def test_auto_is_a_worker_for_each_core(project, files, options):
    assert (
        workers(project.write(files, test_a=PASSING, test_b=PASSING).run(*options).expect(0)) == 2
    )


@needs_cores
def test_a_long_run_on_one_core_says_once_how_to_use_the_others(project):
    slow = "import time\ndef test_it(): time.sleep(float(open('seconds').read()))"
    project.write({"seconds": "0"}, test_a=slow, test_b=slow)
    assert "-j auto" not in project.run().expect(0).text
    project.write({"seconds": "0.5"}).thresholds["engine.idle_cores._LONG"] = 1
    assert project.run().expect(0).text.count("`compare -j auto`") == 1
    assert "-j auto" not in project.run().expect(0).text


@pytest.mark.parametrize("command", [(), ("shuffle",)])
@pytest.mark.parametrize(("how", "option"), [("1 / 0", "flaky"), ("os.abort()", "flaky-crash")])
def test_a_flaky_failure_fails_the_run_unless_it_is_excused(project, command, how, option):
    project.write(test_a=ONCE.format(how).replace("../seen", "../.cache"))
    run = project.run(*command).expect(1)
    assert run.verdicts == {"test_it": "flaky"} and not run.tests["test_it"]["excused"]
    (project.path.parent / ".cache").rmdir()
    assert project.run(*command, f"--on-{option}", "warn").expect(0).tests["test_it"]["excused"]


def test_each_run_draws_a_seed_that_the_printed_command_and_repro_have(project):
    first = project.write(test_a=DRAWS).run().expect(1)
    drawn, seed = draws(first), first.results["seed"]
    (command,) = re.findall("To rerun: (.*)", first.stdout)
    assert f"--seed {seed} " in command
    first.report.rename(project.path.parent / "first")
    again = project.execute([*shlex.split(command), "--report-dir", str(project.report)]).expect(1)
    assert draws(again) == drawn == draws(project.run("repro", "../first").expect(1))
    other = draws(project.run().expect(1))
    assert set(other).isdisjoint(drawn) and set(other.values()).isdisjoint(drawn.values())


def test_each_round_has_other_numbers(project):
    source = "import os, random\ndef test_it(): os.mkdir(f'../{random.getrandbits(64)}')"
    assert "Round 3" in project.write(test_a=source).run("--repeat", 3).expect(0).stdout


def test_shards_agree_on_the_plan_and_the_ids_and_draw_their_own_numbers(project):
    project.write(test_a=DRAWS, test_b=DRAWS)
    plan = json.loads(project.run("plan", "--shards", 2, "--json", "--tests").expect(0).stdout)
    found = {}
    for index in (1, 2):
        run = project.run("--shard", index, 2).expect(1)
        assert run.results["digest"] == plan["digest"]
        assert list(draws(run)) == plan["shards"][index - 1]["units"][0]["tests"]
        found.update(draws(run))
        run.report.rename(project.path.parent / f"shard-{index}")
    merged = project.run("merge", "../shard-1", "../shard-2").expect(1)
    commands = re.findall("To rerun: (.*)", merged.stdout)
    assert len(commands) == 2
    for command in commands:
        again = project.execute([*shlex.split(command), "--report-dir", str(project.report)])
        assert draws(again.expect(1)).items() < found.items()
    next_time = draws(project.run("--shard", 1, 2).expect(1))
    assert next_time.keys() < found.keys() and not next_time.items() & found.items()


@pytest.mark.parametrize("options", [(), ("--seed", 5), ("--no-fork",), ("--shard", 1, 2)])
@pytest.mark.parametrize("users", [None, "7"])
def test_a_tests_children_inherit_only_the_users_hash_seed(project, options, users):
    source = f"import os\ndef test_it(): assert os.environ.get('PYTHONHASHSEED') == {users!r}"
    variables = {"PYTHONHASHSEED": users} if users else {}
    run = project.write(test_a=source).run(*options, **variables).expect(0)
    assert run.outcomes == {"test_it": "passed"}


def test_a_pytorch_checkout_keeps_its_defaults(tree):
    tree.write({"test/test_a.py": ONCE.format("1 / 0"), "test/test_b.py": PASSING})
    run = tree.run().expect(0)
    assert (workers(run), run.results["seed"]) == (min(2, usable_cores()), 0)
    assert [test["verdict"] for test in run.results["tests"] if test["verdict"]] == ["flaky"]


@pytest.mark.parametrize(
    ("marks", "is_checkout"),
    [
        ((), False),
        (("tools/testing/helpers.py",), False),
        (("tools/testing/discover_tests.py",), True),
        (("test/pytest_shard_custom.py",), True),
    ],
)
def test_a_file_called_run_test_makes_no_checkout(project, marks, is_checkout):
    project.write(
        {"test/run_test.py": "", "test/parse_test.py": FAILING, "test/test_a.py": PASSING}
    )
    project.write(dict.fromkeys(marks, ""))
    assert len(project.listed()) == (1 if is_checkout else 2)
