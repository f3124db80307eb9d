"""Workers that are forked from a started session, or from a collected file."""

import sys

import pytest
from harness import PASSING

TALLY = """
import os
def tally(word):
    with open(os.path.join(os.path.dirname(__file__), "..", "tally"), "a") as file:
        print(word, file=file)
"""
STARTS = f"{TALLY}\ndef pytest_sessionstart(session):\n    tally('start')\n"
FILES = {f"test_{name}": f"def test_{name}(): pass" for name in "abcde"}
SLOW = f"{TALLY}\nimport time\ntally('import')\ntime.sleep(1.05)\n"


def count(project, word):
    return project.read("../tally").split().count(word)


def test_the_session_starts_once_and_each_fork_is_a_worker_of_its_own(project):
    source = """
        import os, sys
        def test_it(worker_id, tmp_path, pytestconfig):
            print("from", __name__)
            assert worker_id == os.environ["PYTEST_XDIST_WORKER"] and worker_id in str(tmp_path)
            assert not pytestconfig.pluginmanager.has_plugin("dsession")
            assert [name for name in sys.modules if name.startswith("test_")] == [__name__]
            assert __name__ != "test_c"
    """
    run = project.write(conftest=STARTS, **dict.fromkeys(FILES, source)).run("-j", 2).expect(1)
    assert count(project, "start") == 1
    assert sorted(run.by_id.values()) == ["failed", *["passed"] * 4]
    assert "from test_c" in run.stdout and "from test_a" not in run.stdout


def test_hooks_are_called_in_the_same_order_as_in_a_cold_worker(project):
    source = """
        def test_it(pytestconfig):
            hooks = pytestconfig.pluginmanager.hook
            with open("../tally", "a") as file:
                for name in sorted(name for name in vars(hooks) if "runtest" in name):
                    order = [h.function.__module__ for h in getattr(hooks, name).get_hookimpls()]
                    print(name, *(m for m in order if "hosting" not in m), file=file)
    """
    hooks = "def pytest_runtest_setup(): pass\ndef pytest_runtest_makereport(): pass"
    project.write(conftest=hooks, test_a=source).run().expect(0)
    project.run("--no-fork").expect(0)
    lines = project.read("../tally").splitlines()
    assert lines[: len(lines) // 2] == lines[len(lines) // 2 :]


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("def pytest_unconfigure(): pass", "pytest_unconfigure of conftest.py would end"),
        ("import atexit; atexit.register(int)", "has something to do at the end"),
        ("def pytest_configure(config): config.add_cleanup(int)", "something to do at the end"),
        ("import uuid; NAME = uuid.uuid4()", "draws a name or a seed"),
        ("import pathlib; OWN = [pathlib.Path(f'db-{os.getpid()}')]", "its process id is kept"),
        ("import random; OWN = random.Random()", "draws a name or a seed"),
        ("import tempfile; PLACE = tempfile.mkdtemp(dir='..')", "a temporary file"),
        ("import library", "a temporary file"),
        ("import socket; socket.socket().bind(('127.0.0.1', 0))", "uses a socket"),
        ("import subprocess; subprocess.run(['true'])", "runs a program"),
        ("HELD = open(__file__)", "conftest.py is open"),
        (
            "from threading import *; Thread(target=Event().wait, daemon=True).start()",
            "a thread is running",
        ),
    ],
)
def test_a_start_that_is_one_process_s_own_is_not_shared(project, code, reason):
    files = {"test_a": PASSING, "test_b": PASSING}
    library = "import tempfile; KEPT = tempfile.TemporaryDirectory()"
    project.write({"../site-packages/library.py": library})
    project.variables["PYTHONPATH"] = str(project.path.parent / "site-packages")
    run = project.write(conftest=f"{STARTS}\n{code}", **files).run("-v", "-j", 1).expect(0)
    assert count(project, "start") == 3
    assert "the session's start is not shared, since" in run.stdout and reason in run.stdout


@pytest.mark.parametrize(
    "code",
    [
        "WORKER = os.environ.get('PYTEST_XDIST_WORKER')",
        "def pytest_configure(config):\n"
        "    global WORKER\n"
        "    WORKER = getattr(config, 'workerinput', {}).get('workerid')",
    ],
)
def test_a_start_that_asks_for_its_worker_is_shared_within_each_slot(project, code):
    source = "import conftest\ndef test_it(worker_id): assert conftest.WORKER == worker_id"
    project.write(conftest=f"{STARTS}\n{code}", **dict.fromkeys(FILES, source))
    project.run("-j", 2).expect(0)
    assert count(project, "start") == 3


def test_a_start_runs_again_once_a_test_has_changed_what_it_wrote(project):
    conftest = f"{STARTS}    open('../input', 'w').close()"
    source = "import os\ndef test_it(): os.remove('../input')"
    run = project.write(conftest=conftest, **dict.fromkeys(FILES, source)).run("-v", "-j", 1)
    assert "is no longer shared, since" in run.expect(0).stdout


@pytest.mark.parametrize("drawing", ["", "FIRST = random.random()", "random.seed(3)"])
def test_a_shared_start_gives_the_random_numbers_of_a_cold_one(project, drawing):
    source = """
        import conftest, random
        AT_IMPORT = random.random()
        def test_it():
            conftest.tally(f"{getattr(conftest, 'FIRST', 0)},{AT_IMPORT},{random.random()}")
    """
    project.write(conftest=f"{TALLY}\nimport random\n{drawing}", test_a=source, test_b=source)
    project.run("--seed", 2**40 + 1).expect(0)
    project.run("--seed", 2**40 + 1, "--no-fork").expect(0)
    lines = project.read("../tally").split()
    assert sorted(lines[:2]) == sorted(lines[2:])


def test_a_keyword_starts_no_session_for_a_file_without_a_match(project):
    project.write(conftest=f"{STARTS}\ndef pytest_sessionfinish(): pass", **FILES)
    run = project.run("-k", "test_c").expect(0)
    assert (run.outcomes, count(project, "start")) == ({"test_c": "passed"}, 3)
    assert "4 tests left out" in run.stdout
    project.execute([*project.command("merge")[:3], run.report, "--report-dir", "../all"]).expect(0)


def test_a_verdict_neither_imports_a_slow_file_again_nor_replays_it(project):
    tests = (
        "import pytest\n"
        "@pytest.mark.parametrize('n', range(3))\n"
        "def test_early(n): tally('early'); time.sleep(0.4)\n"
        "def test_broken(): assert False"
    )
    project.retries = True
    run = project.write(test_a=SLOW + tests).run("-j", 1).expect(1)
    assert run.verdicts == {"test_broken": "consistent"}
    assert (count(project, "import"), count(project, "early")) == (1, 3)


@pytest.mark.parametrize(
    ("helper", "victim"),
    [
        ("os.environ['X'] = '1'", "assert 'X' in os.environ"),
        ("random.seed(1)", "assert random.random() == random.Random(1).random()"),
    ],
)
def test_what_reset_took_from_a_test_is_tried_in_a_long_file_too(project, helper, victim):
    source = f"""
        import os, random, time
        def test_helper(): {helper}
        def test_long(): time.sleep(1.05)
        def test_victim(): {victim}
    """
    project.retries = True
    run = project.write(test_a=source).run("-j", 1).expect(0)
    assert run.tests["test_victim"]["culprits"] == ["test_a.py::test_helper"]


def test_a_retry_does_not_find_what_the_import_would_have_cleared(project):
    source = (
        "import shutil; shutil.rmtree('../cache', ignore_errors=True); os.mkdir('../cache')\n"
        "def test_it():\n"
        "    is_warm = os.listdir('../cache'); open('../cache/x', 'w').close(); assert is_warm"
    )
    project.retries = True
    assert project.write(test_a=SLOW + source).run().expect(1).verdicts == {"test_it": "consistent"}


def test_a_crash_and_its_output_are_those_of_the_fork(project):
    tests = (
        "def test_a(): print('last words', flush=True); os.abort()\n"
        "def test_b(): print('second words', flush=True); os.abort()\n"
        "def test_c():\n"
        "    import psutil; assert not psutil.Process().children()"
    )
    run = project.write(test_a=SLOW + tests).run().expect(1)
    assert run.outcomes == {"test_a": "crashed", "test_b": "crashed", "test_c": "passed"}
    assert run.stdout.count("last words") == run.stdout.count("second words") == 1
    assert count(project, "import") == 1


def test_looking_for_a_kept_process_id_compares_no_bytes(project):
    conftest = "import os\nos.getpid()\nRAW = b'x'\nopen(b'made', 'w').close()"
    project.write(**FILES, conftest=conftest)
    project.execute([sys.executable, "-bb", *project.command()[1:]]).expect(0)


def test_a_host_that_dies_loses_no_test(project):
    killer = "import os, time\ndef test_killer(): os.kill(os.getppid(), 9); time.sleep(9)"
    run = project.write(**{**FILES, "test_a": killer}).run("-j", 1).expect(1)
    assert sorted(run.by_id.values()) == ["crashed", *["passed"] * 4]


@pytest.mark.parametrize(("first", "is_finalised"), [("", False), ("import other", True)])
def test_a_lone_file_ends_without_finalising_torch_only(project, first, is_finalised):
    library = "import os\nclass A:\n    def __del__(self, w=os.write): w(1, b'gone')\nA = A()"
    project.write({"../site-packages/torch.py": library, "../site-packages/other.py": ""})
    project.write(test_a=f"{first}\nimport torch\n{PASSING}")
    run = project.run(PYTHONPATH=str(project.path.parent / "site-packages")).expect(0)
    (log,) = (run.report / "logs").glob("*test_a.log")
    assert ("gone" in log.read_text()) is is_finalised
