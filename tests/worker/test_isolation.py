import pytest

NOTE = """
import os, threading, unittest, warnings
import pytest
def note(text):
    with open("notes", "a") as file:
        print(text, os.getpid(), file=file)
"""


def write(project, source, files=None):
    lines = source.strip("\n").splitlines()
    indent = len(lines[0]) - len(lines[0].lstrip())
    project.write(files, test_a=NOTE + "\n".join(line[indent:] for line in lines))


def notes(project):
    return [tuple(line.split()) for line in project.read("notes").splitlines()]


def groups(project):
    """What was noted, process by process."""
    by_process = {}
    for text, pid in notes(project):
        by_process.setdefault(pid, []).append(text)
    return sorted(map("".join, by_process.values()))


CLASSES = """
    class TestA:
        {}
        def test_1(self): note("a")
        def test_2(self): note("b")
    class TestB:
        def test_1(self): note("c")
        def test_2(self): note("d")
    """


@pytest.mark.parametrize(
    ("level", "expected"), [("class", ["ab", "cd"]), ("test", ["a", "b", "c", "d"])]
)
def test_each_gets_a_process(project, mode, level, expected):
    write(project, CLASSES.format(""))
    run = project.run("--isolation", level, *mode).expect(0)
    assert groups(project) == expected
    assert len(run.files) == (len(expected) if mode else 1)
    assert ("gets a fresh worker" in run.stdout) == bool(mode)


def test_a_class_overrides_its_file_and_a_file_the_run(project):
    write(
        project,
        CLASSES.format('ci_isolation = "test"'),
        {"testrunner.yaml": "isolate: {test_a: class}"},
    )
    project.run().expect(0)
    assert groups(project) == ["a", "b", "cd"]


def test_state_that_reset_cannot_see_does_not_reach_the_next_test(project):
    project.write(
        test_a="""
        import itertools, random, pytest, torch
        counter = itertools.count()
        torch.manual_seed(0), torch.backends.mps.is_available()
        torch.ones(300, 300) @ torch.ones(300, 300)
        random.seed(1); EXPECTED = random.Random(1).random
        @pytest.mark.parametrize("n", range(3))
        def test_it(n):
            assert next(counter) == 0 and random.random() == [EXPECTED() for _ in range(3)][n]
            assert (torch.ones(300, 300) @ torch.ones(300, 300))[0, 0] == 300
        """
    )
    run = project.run(
        "--isolation", "test", "--no-reset", "--test-timeout", 60, OMP_NUM_THREADS="2"
    )
    assert run.expect(0).files == ["test_a.py"]


@pytest.mark.parametrize("level", ["class", "test"])
def test_fixtures_are_set_up_and_torn_down_once_by_one_process(project, level):
    write(
        project,
        """
        def fixture(scope, **more):
            @pytest.fixture(scope=scope, name=f"per_{scope}", **more)
            def made(request):
                label = scope + getattr(request, "param", "")
                note("+" + label); yield label; note("-" + label)
            return made
        a, b = fixture("session"), fixture("module", params="xy")
        c, d = fixture("class"), fixture("function")

        class TestPlain:
            def test_1(self, per_session, per_class, per_function): pass
            def test_2(self, per_session, per_class, per_function): pass
        class TestUnit(unittest.TestCase):
            @classmethod
            def setUpClass(cls): note("+unit"); cls.addClassCleanup(note, "-unit")
            def test_1(self): pass
            def test_2(self): pass
        def test_1(per_module): pass
        def test_2(per_module): pass
        """,
    )
    project.run().expect(0)
    unisolated = [text for text, _ in notes(project)]
    (project.path / "notes").unlink()
    assert "note:" not in project.run("--isolation", level).expect(0).stdout
    assert [text for text, _ in notes(project)] == unisolated
    ups, downs = ([(t[1:], pid) for t, pid in notes(project) if t[0] == sign] for sign in "+-")
    assert sorted(ups) == sorted(downs)


@pytest.mark.parametrize("level", ["class", "test"])
def test_every_outcome_comes_through(project, level):
    write(
        project,
        """
        @pytest.fixture(scope="module")
        def broken(): raise ValueError("in set-up")
        @pytest.fixture(scope="module")
        def ends_badly(): yield; os.remove("no such file")

        def test_pass(): warnings.warn("careful"); os.environ["A"] = "1"
        def test_fail(): print("clue"); assert 1 == 2
        def test_skip(): pytest.skip("why")
        @pytest.mark.xfail
        def test_xfail(): assert False
        def test_crash(): print("last words"); os.abort()
        def test_exit(): os._exit(0)
        def test_hang(): threading.Event().wait()
        def test_setup(broken): pass
        class TestSub(unittest.TestCase):
            def test_it(self):
                with self.subTest(n=1): self.fail()
        def test_teardown(ends_badly): pass
        """,
    )
    expected = project.run("--test-timeout", 2).expect(1).outcomes
    run = project.run("--isolation", level, "--test-timeout", 2).expect(1)
    assert run.outcomes == expected
    assert set(expected.values()) == {
        "passed",
        "failed",
        "skipped",
        "xfailed",
        "crashed",
        "timeout",
    }
    assert all(text in run.stdout for text in ("clue", "last words", "in test_hang", "SIGABRT"))
    assert list(run.leaked) == ["test_pass"]


def test_a_live_thread_means_fresh_workers(project):
    write(project, "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
          "def test_1(): note('a')\ndef test_2(): note('b')")  # fmt: skip
    run = project.run("--isolation", "test").expect(0)
    assert "a thread is running" in run.stdout
    assert groups(project) == ["a", "b"]


def test_a_plugins_idle_thread_does_not(project):
    listener = """
        import threading
        def listen(): threading.Event().wait()
        def pytest_configure(): threading.Thread(target=listen, daemon=True).start()
        """
    write(project, CLASSES.format(""), {"pytest_listener.py": listener})
    run = project.run("--isolation", "test", "-p", "pytest_listener").expect(0)
    assert run.files == ["test_a.py"]


def test_a_device_that_a_fork_breaks_means_fresh_workers(project):
    write(
        project,
        """
        import torch
        OWNER = os.getpid()
        torch.cuda._is_in_bad_fork = lambda: os.getpid() != OWNER
        def test_1(): note("a"); assert os.getpid() == OWNER
        def test_2(): note("b"); assert os.getpid() == OWNER
        """,
    )
    assert "torch.cuda is initialised" in project.run("--isolation", "test").expect(0).stdout
    assert groups(project) == ["a", "b"]


def test_a_failure_limit_stops_the_children(project):
    write(project, "def test_1(): assert False\ndef test_2(): note('ran')")
    run = project.run("--isolation", "class", "-x").expect(1)
    assert run.outcomes == {"test_1": "failed", "test_2": "not-run"}


def test_a_test_is_over_only_when_its_process_has_let_go(project):
    write(
        project,
        """
        import atexit, fcntl
        HELD = []
        @pytest.mark.parametrize("n", range(20))
        def test_lock(n):
            HELD.append(open("lock", "w"))
            fcntl.flock(HELD[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
        def test_exit(): atexit.register(os._exit, 3)
        def test_last(): pass
        """,
    )
    outcomes = project.run("--isolation", "test").expect(1).outcomes
    assert [name for name in outcomes if outcomes[name] != "passed"] == ["test_exit"]


def test_a_thread_unknown_to_threading_keeps_its_descriptors_to_the_end(project):
    """As the event loop of a TCPStore, which aborts if they are closed."""
    write(
        project,
        """
        import _thread
        def serve(reading):
            try:
                os.read(reading, 1)
            finally:
                os.abort()
        @pytest.mark.parametrize("n", range(10))
        def test_serves(n):
            reading, _ = os.pipe()
            _thread.start_new_thread(serve, (reading,))
            for _ in range(300):  # Closing these would give the thread time to notice.
                os.dup(reading)
        """,
    )
    outcomes = project.run("--isolation", "test", "--no-retry").expect(0).outcomes
    assert list(outcomes.values()) == ["passed"] * 10


@pytest.mark.parametrize("isolation", ["class", "test"])
def test_a_plugin_may_have_asked_where_a_unittest_case_is(project, isolation):
    project.write(
        conftest="def pytest_itemcollected(item): item.location",
        test_a="""
        import unittest
        class TestIt(unittest.TestCase):
            def test_it(self): pass
        """,
    )
    assert project.run("--isolation", isolation).expect(0).outcomes == {"TestIt::test_it": "passed"}
