"""Workers are forks of a collected session. Which of them go on, and which are never made?"""

import gzip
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
# Its collection counts as slow.
SLOW = f"""{TALLY}
import time
from testrunner.worker.session import one_file
assert one_file._SLOW_COLLECTION
one_file._SLOW_COLLECTION = 1e-9
tally("import")
"""


def count(project, word):
    return project.read("../tally").split().count(word)


def processes(project):
    """For each line that a test has tallied, the number of its process in their order."""
    pids = project.read("../tally").split()
    return [list(dict.fromkeys(pids)).index(pid) for pid in pids]


def three_files(first="pass", parameters=""):
    source = "import os, conftest\ndef test_it({}):\n    {}\n    conftest.tally(os.getpid())"
    rest = source.format(parameters, "pass")
    return {"test_a": source.format(parameters, first), "test_b": rest, "test_c": rest}


def test_the_session_starts_once_and_each_slot_is_a_worker_of_xdist(project):
    source = """
        import os
        def test_it(worker_id, tmp_path, request):
            print("from", __name__)
            assert worker_id == os.environ["PYTEST_XDIST_WORKER"] and worker_id in str(tmp_path)
            assert not request.config.pluginmanager.has_plugin("dsession")
            assert len(request.session.items) == 5 and __name__ != "test_c"
    """
    run = project.write(conftest=STARTS, **dict.fromkeys(FILES, source)).run("-j", 2).expect(1)
    assert count(project, "start") == 1
    assert sorted(run.by_id.values()) == ["failed", *["passed"] * 4]
    assert "from test_c" in run.stdout and "from test_a" not in run.stdout


def test_a_files_leak_ends_with_its_fork_and_a_session_fixture_is_paid_once(project):
    conftest = f"{TALLY}import pytest\n@pytest.fixture(scope='session')\ndef db(): os.mkdir('db')"
    files = three_files("import json; json.decoder.NaN = 1", "db")
    files["test_c"] += "\n    import json; assert json.decoder.NaN != 1"
    project.write(conftest=conftest, **files).run("--no-reset").expect(0)
    assert processes(project) == [0, 1, 2]


HOLDERS = {
    "it has changed the fixture cart": "cart.append(1)",
    "conftest.py": "conftest.SEEN.append(1)",
    "it has set up the fixture late": "request.getfixturevalue('late')",
    "pytest's config or session": "request.config.seen = 1",
}
WIDE = f"""{TALLY}
import pytest
SEEN = []
@pytest.fixture(scope="session")
def cart(): return []
@pytest.fixture(scope="session")
def late(): yield; tally("torn-down")
"""


@pytest.mark.parametrize("reason", HOLDERS)
def test_a_fork_that_holds_what_later_files_would_see_goes_on(project, reason):
    files = three_files(HOLDERS[reason], "cart, request")
    files["test_c"] += "\n    assert os.getppid() == int(open('../tally').readline())"
    run = project.write(conftest=WIDE, **files).run("-v").expect(0)
    (note,) = (line for line in run.lines if "goes on" in line)
    assert "test_a.py" in note and reason in note
    assert count(project, "torn-down") == ("late" in reason)


def test_a_stated_isolation_drops_every_fork(project):
    files = three_files("cart.append(1)", "cart")
    files["test_c"] += "\n    assert not cart"
    project.write(conftest=WIDE, **files).run().expect(1)
    project.run("--isolation=file").expect(0)


def test_the_trials_of_a_kept_file_do_not_find_what_it_has_left(project):
    source = "def test_fills(cart): cart.append(1)\ndef test_victim(cart): assert not cart"
    project.write(conftest=WIDE, test_a=source, test_b="def test_later(cart): assert cart == [1]")
    run = project.run().expect(1)
    assert run.verdicts == {"test_victim": "order-dependent"}
    assert run.tests["test_victim"]["culprits"] == ["test_a.py::test_fills"]


UNFORKABLE = {
    "a thread is running": (
        "from threading import *; Thread(target=Event().wait, daemon=True).start()"
    ),
    "is open": "import socket; HELD = socket.create_server(('127.0.0.1', 0))",
    "keeps its process's id": "OWN = os.getpid()",
}


@pytest.mark.parametrize("reason", UNFORKABLE)
def test_where_a_fork_would_be_unequal_files_run_in_place_with_reset(project, reason):
    files = three_files("os.environ['LEAK'] = '1'")
    files["test_c"] += "\n    assert 'LEAK' not in os.environ"
    run = project.write(conftest=f"{TALLY}\n{UNFORKABLE[reason]}", **files).run("-v").expect(0)
    assert processes(project) == [0, 0, 0] and reason in run.stdout


def test_without_forks_a_stated_isolation_starts_a_session_for_each_file(project):
    run = project.write(conftest=TALLY, **three_files()).run("--no-fork").expect(0)
    assert "files share a process" in run.stdout
    project.run("--no-fork", "--isolation=file").expect(0)
    assert processes(project) == [0, 0, 0, 1, 2, 3]


def test_a_failure_in_place_is_judged_in_fresh_sessions_with_the_earlier_files(project):
    project.write(
        conftest=f"SEEN = []\n{UNFORKABLE['a thread is running']}",
        test_a="import conftest\ndef test_polluter(): conftest.SEEN.append(1)",
        test_b="import conftest\ndef test_victim(): assert not conftest.SEEN",
    )
    run = project.run().expect(1)
    assert run.tests["test_victim"]["culprits"] == ["test_a.py::test_polluter"]


@pytest.mark.parametrize(
    "code",
    [
        "WORKER = os.environ.get('PYTEST_XDIST_WORKER')",
        "def pytest_configure(config):\n"
        "    global WORKER\n"
        "    WORKER = getattr(config, 'workerinput', {}).get('workerid')",
    ],
)
def test_a_start_that_asks_for_its_worker_happens_in_each_slot(project, code):
    source = "import conftest\ndef test_it(worker_id): assert conftest.WORKER == worker_id"
    project.write(conftest=f"{STARTS}\n{code}", **dict.fromkeys(FILES, source))
    project.run("-j", 2).expect(0)
    assert count(project, "start") == 3


@pytest.mark.parametrize("fault", ["os.abort()", "sys.exit(3)", "raise KeyboardInterrupt"])
def test_an_import_that_ends_the_session_costs_only_its_file(project, fault):
    run = project.write(**{**FILES, "test_c": f"import os, sys\n{fault}"}).run().expect(1)
    assert list(run.errors) == ["test_c.py"] and list(run.by_id.values()) == ["passed"] * 4


def test_a_guard_that_exits_with_0_stops_all_files(project):
    guard = "import pytest\ndef test_guard(): pytest.exit('not here', returncode=0)"
    run = project.write(test_a=guard, test_b="def test_purge(): assert 0").run().expect(0)
    assert run.outcomes == {"test_guard": "not-run", "test_purge": "not-run"}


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


def test_a_keyword_counts_what_it_leaves_out_in_other_files(project):
    project.write(conftest=f"{STARTS}\ndef pytest_sessionfinish(): pass", **FILES)
    run = project.run("-k", "test_c").expect(0)
    assert (run.outcomes, count(project, "start")) == ({"test_c": "passed"}, 1)
    assert "4 tests left out" in run.stdout
    project.execute([*project.command("merge")[:3], run.report, "--report-dir", "../all"]).expect(0)


def test_a_verdict_neither_imports_a_slow_file_again_nor_replays_it(project):
    tests = (
        "import pytest\n"
        "@pytest.mark.parametrize('n', range(3))\n"
        "def test_early(n): tally('early'); time.sleep(0.4)\n"
        "def test_broken(): assert False"
    )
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
        import os, random
        def test_helper(): {helper}
        def test_other(): pass
        def test_victim(): {victim}
    """
    project.thresholds["diagnosis.own_trials._CHEAP_REPLAY"] = 0
    run = project.write(test_a=source).run("-j", 1).expect(0)
    assert run.tests["test_victim"]["culprits"] == ["test_a.py::test_helper"]


@pytest.mark.parametrize("profile", ["plain", "pytorch"])
def test_a_crash_and_its_output_are_those_of_the_fork(project, profile):
    tests = (
        "def test_a(): print('last words', flush=True); os.abort()\n"
        "def test_b(): print('second words', flush=True); os.abort()\n"
        "def test_c():\n"
        "    import psutil; assert not psutil.Process().children()"
    )
    run = project.write(test_a=SLOW + tests).run("--keep-going", "--profile", profile).expect(1)
    assert run.outcomes == {"test_a": "crashed", "test_b": "crashed", "test_c": "passed"}
    assert run.stdout.count("last words") == run.stdout.count("second words") == 1
    # In a checkout, the failure that decides the run is also tried in a cold process.
    assert count(project, "import") == (2 if profile == "pytorch" else 1)


def test_looking_for_a_kept_process_id_compares_no_bytes(project):
    conftest = "import os\nos.getpid()\nRAW = b'x'\nopen(b'made', 'w').close()"
    project.write(**FILES, conftest=conftest)
    project.execute([sys.executable, "-bb", *project.command()[1:]]).expect(0)


def test_what_the_session_still_holds_at_its_end_is_written(project):
    conftest = """
        import gzip, shutil
        class Copier:
            def __init__(self): self.itself, self.file = self, open("plain", "w")
            def __del__(self): self.file.write("late"); shutil.copy(__file__, "copy")
        COPIER, PACKED = Copier(), gzip.open("packed", "wt")
        def pytest_sessionfinish(): PACKED.write("packed")
    """
    project.write(conftest=conftest, test_a=PASSING).run().expect(0)
    assert project.read("plain") == "late" and project.read("copy") == project.read("conftest.py")
    assert gzip.decompress((project.path / "packed").read_bytes()) == b"packed"


@pytest.mark.parametrize(("module", "is_finalised"), [("torch", False), ("other", True)])
def test_a_session_ends_without_finalising_torch_only(project, module, is_finalised):
    library = "import os\nclass A:\n    def __del__(self, w=os.write): w(1, b'gone')\nA = A()"
    files = {"../site-packages/torch.py": "", "../site-packages/other.py": ""}
    project.write({**files, f"../site-packages/{module}.py": library})
    project.write(test_a=f"import other, torch\n{PASSING}")
    run = project.run(PYTHONPATH=str(project.path.parent / "site-packages")).expect(0)
    assert ("gone" in run.stdout) is is_finalised
