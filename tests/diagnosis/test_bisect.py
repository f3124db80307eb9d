import json
import re
import shlex
import shutil
import signal

import pytest
from harness import FAILING, Project, wait_until


def bisect(project, test, *args, code=0, **options):
    run = project.run("bisect", test, "--json", *args, **options).expect(code)
    return json.loads(run.stdout)


def names(ids):
    return [test.rpartition("::")[2] for test in ids]


def filler(count, prefix="test_pass"):
    return "".join(f"def {prefix}_{number}(): pass\n" for number in range(count))


# A test that counts its replays does so in `.cache`, which is not undone.
# Nothing can see what these hold, so there are no records to go by.
UNSEEN = "import ctypes, os, threading\nA, B = ctypes.c_int(), ctypes.c_int()\n"


def test_a_registered_state_takes_few_probes(project):
    project.write(
        test_a=f"import torch\n{filler(50)}def test_polluter(): torch.set_grad_enabled(False)\n"
        f"{filler(50, 'test_more')}def test_victim(): assert torch.is_grad_enabled()"
    )
    found = bisect(project, "test_a.py::test_victim")
    assert (found["schema"], found["victim"]) == (1, "test_a.py::test_victim")
    assert (found["verdict"], names(found["culprits"])) == ("order-dependent", ["test_polluter"])
    assert found["state"] == ["torch.is_grad_enabled()"]
    assert found["probes"] <= 4


@pytest.mark.parametrize(
    "obstacle", ["", "threading.Thread(target=threading.Event().wait, daemon=True).start()"]
)
def test_several_tests_that_are_needed_together(project, obstacle):
    project.write(
        test_a=f"{UNSEEN}{obstacle}\ndef test_first(): print(file=open('.cache', 'a'))\n"
        f"{filler(30)}def test_a(): A.value = 1\n{filler(30, 'test_more')}"
        "def test_b(): B.value = 1\ndef test_victim(): assert not (A.value and B.value)"
    )
    assert names(bisect(project, "test_a.py::test_victim")["culprits"]) == ["test_a", "test_b"]
    assert len(project.read(".cache")) < 8


@pytest.mark.parametrize("state", ["os.environ['A'] = {}", "A.value = int({})"])
def test_a_cleaner_that_masks_the_polluter(project, state):
    project.write(
        test_a=f"{UNSEEN}os.environ['A'] = '0'\ndef test_polluter(): {state.format(repr('1'))}\n"
        f"{filler(3)}def test_cleaner(): {state.format(repr('0'))}\n"
        "def test_victim(): assert os.environ['A'] == '0' and not A.value"
    )
    found = bisect(project, "test_a.py::test_victim")
    assert names(found["culprits"]) == ["test_polluter"]
    assert names(found["cleaners"]) == ["test_cleaner"]


def test_a_polluter_that_comes_later_in_the_file(project):
    project.write(
        test_a=f"{UNSEEN}def test_victim(): assert not A.value\ndef test_a(): A.value = 1"
    )
    assert names(bisect(project, "test_a.py::test_victim")["culprits"]) == ["test_a"]


@pytest.mark.parametrize(
    ("set_up", "fixture", "culprit"),
    [("A.value = 1", "pass", "TestOne"), ("pass", "A.value = 1", "test_2")],
)
def test_a_class_is_named_only_for_its_own_set_up(project, set_up, fixture, culprit):
    project.write(
        test_a=f"""{UNSEEN}import pytest
@pytest.fixture
def thing(): {fixture}
class TestOne:
    @classmethod
    def setup_class(cls): {set_up}
    def test_1(self): pass
    def test_2(self, thing): pass
def test_victim(): assert not A.value
"""
    )
    found = bisect(project, "test_a.py::test_victim")
    assert names(found["culprits"]) == [culprit]
    project.execute([*shlex.split(found["command"]), "--no-retry"]).expect(1)


def test_across_files_an_import_or_a_test(project):
    project.write(
        {"tests/sub/test_c.py": "import os\nos.environ['A'] = '1'\ndef test_it(): pass"},
        **{
            "tests/test_a": "import os\ndef test_it(): os.environ['B'] = '1'",
            "tests/test_b": "import os\ndef test_a(): assert 'A' not in os.environ\n"
            "def test_b(): assert 'B' not in os.environ",
        },
    )
    found = bisect(project, "tests/test_b.py::test_a", "--across-files")
    assert (found["culprits"], found["state"]) == (["tests/sub/test_c.py"], ["os.environ['A']"])
    project.execute(shlex.split(found["command"])).expect(1)
    found = bisect(project, "tests/test_b.py::test_b", "--across-files")
    assert found["culprits"] == ["tests/test_a.py::test_it"]
    assert bisect(project, "tests/test_b.py::test_b")["culprits"] == found["culprits"]


def test_a_crash_earlier_in_the_file_is_no_obstacle(project):
    project.write(
        test_a=f"{UNSEEN}def test_crash(): os.abort()\ndef test_a(): A.value = 1\n"
        "def test_victim(): assert not A.value"
    )
    assert names(bisect(project, "test_a.py::test_victim")["culprits"]) == ["test_a"]


def test_from_a_report_that_was_copied_to_another_checkout(project, tmp_path):
    files = {
        "tests/conftest.py": "def pytest_addoption(parser): parser.addoption('--flavour')",
        "tests/test_a.py": """
            import os
            def test_victim(request):
                is_as_in_ci = request.config.option.flavour and os.environ.get("TORCH_MODE")
                assert not (is_as_in_ci and "A" in os.environ)
            def test_polluter(): os.environ["A"] = "1"
            """,
    }
    order = ("tests/test_a.py::test_polluter", "tests/test_a.py::test_victim")
    project.write(files).run(*order, "--no-reset", "--flavour=on", TORCH_MODE="1").expect(1)
    other = Project(tmp_path / "elsewhere").write(files)
    shutil.move(project.report, other.path / "artifact")
    shutil.rmtree(project.path)
    assert bisect(other, order[1], "--from", "artifact")["culprits"] == [order[0]]
    run = other.run("bisect", "tests/test_a.py::test_victin", "--from", "artifact").expect(2)
    assert f"did you mean '{order[1]}'" in run.stderr


def test_ctrl_c_prints_the_smallest_order_and_the_search_goes_on_from_it(project):
    project.write(
        test_a=f"""{UNSEEN}import time
def test_first(): B.value = 1; print(file=open(".cache", "a"))
{filler(8)}def test_polluter(): A.value = 1; os.environ["A"] = "1"
def test_leaky(): os.environ["B"] = "1"
def test_victim():
    if A.value and not B.value and not os.path.exists("resumed"):
        if "B" not in os.environ:
            open("stuck", "w").close()
            time.sleep(60)
    assert not A.value
"""
    )
    process = project.start("bisect", "test_a.py::test_victim")
    wait_until((project.path / "stuck").exists)
    process.send_signal(signal.SIGINT)
    run = project.finish(process).expect(130)
    assert "so far:\n    test_a.py::test_polluter\n    test_a.py::test_leaky\n" in run.stdout

    replays = project.write({"resumed": ""}).read(".cache")
    assert names(bisect(project, "test_a.py::test_victim")["culprits"]) == ["test_polluter"]
    assert project.read(".cache") == replays
    assert not list(project.path.glob(".testrunner/bisect*"))


@pytest.mark.parametrize(
    ("arguments", "code", "sentence"),
    [
        (["test_a.py::test_it"], 1, "it fails every time, alone too"),
        (["test_a.py::test_fine"], 1, "it has not failed"),
        (["test_a.py::test_fin"], 2, "did you mean 'test_a.py::test_fine'"),
        (["test_b.py::test_it"], 2, "no file or directory matches"),
        (["test_a.py"], 2, "needs the id of one test"),
        (["test_a.py::test_it", "--from", "."], 2, "no report directory"),
    ],
)
def test_a_plain_sentence_when_there_is_nothing_to_find(project, arguments, code, sentence):
    project.write(test_a=f"{FAILING}\ndef test_fine(): pass")
    assert sentence in project.run("bisect", *arguments).expect(code).text


def test_a_state_that_only_a_clue_points_to_is_a_guess(project):
    project.write(
        test_a=f"{UNSEEN}import warnings\ndef test_a(): A.value = 1; warnings.warn('once')\n"
        "def test_victim(): assert not A.value"
    )
    run = project.run("bisect", "test_a.py::test_victim").expect(0)
    assert "state: a UserWarning that may be given only once (a guess)" in run.stdout


@pytest.mark.parametrize(
    ("marker", "cwd", "victim"),
    [("testrunner.yaml", "tests/b", "test_b.py"), ("tests/pytest.ini", ".", "tests/b/test_b.py")],
)
def test_a_culprit_in_another_directory_is_found_from_anywhere(project, marker, cwd, victim):
    project.write(
        {
            marker: "",
            "tests/a/test_a.py": "import os\ndef test_leaks(): os.environ['MODE'] = '1'",
            "tests/b/test_b.py": "import os\ndef test_it(): assert 'MODE' not in os.environ",
        }
    )
    run = project.run("bisect", f"{victim}::test_it", cwd=cwd).expect(0)
    assert re.search(r"polluter: \S*a/test_a.py::test_leaks", run.stdout)


def test_a_files_import_is_blamed_and_not_its_test_that_leaks_something_else(project):
    project.write(
        shop="RATES = {}",
        test_a="import os, shop\nshop.RATES['yen'] = 1\ndef test_it(): os.environ['OTHER'] = '1'",
        test_b="import shop\ndef test_victim(): assert not shop.RATES",
    )
    found = json.loads(project.run("bisect", "test_b.py::test_victim", "--json").expect(0).stdout)
    assert found["culprits"] == ["test_a.py"]
