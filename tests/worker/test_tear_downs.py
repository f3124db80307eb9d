"""Wider tear-downs and hooks see what pytest would show them, and their errors are never lost."""

import pytest

GUARD = """
import os, pytest
@pytest.fixture(scope="{}", autouse=True)
def guard():
    before = os.environ.get("DEBUG")
    yield
    assert os.environ.get("DEBUG") == before, "the guard has seen it"
class TestLeaks:
    def test_leaks(self): os.environ["DEBUG"] = "1"
    def test_is_spared(self): assert "DEBUG" not in os.environ
class TestClean:
    def test_last(self): pass
"""
POOL = """
import pytest
class Pool:
    lent = 0
    def close(self):
        if self.lent > 1: raise RuntimeError("never returned")
@pytest.fixture(scope="module")
def pool(): yield (made := Pool()); made.close()
@pytest.mark.parametrize("n", range(2))
def test_takes(pool, n): assert not pool.lent or n; pool.lent += {}
"""
STUCK_SERVER = """
import pytest
@pytest.fixture(scope="session")
def server(): yield; raise RuntimeError("would not stop")
def test_uses(server): pass
def test_broken(): assert 1 == 2, "wrong answer"
def test_innocent(): pass
"""


def test_guards_of_every_scope_see_the_leaks_that_reset_has_undone(project):
    project.write(**{f"test_{s}": GUARD.format(s) for s in ("class", "module", "session")})
    run = project.run().expect(1)
    assert {test for test, outcome in run.by_id.items() if outcome != "passed"} == {
        "test_class.py::TestLeaks::test_is_spared",
        "test_module.py::TestClean::test_last",
    }
    assert "the guard has seen it" in run.results["gates"][0]["reason"]
    assert "assert 'DEBUG' not in" not in run.stdout


def test_hooks_and_finalizers_see_them_too(project):
    leak = "import os, sys\ndef test_1(): sys.path.append('a')\ndef test_2(): sys.path.append('b')"
    note = "print(sys.path[-2:], file=open('seen', 'a'))"
    project.write(
        conftest=f"""
        import atexit, sys, pytest
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_teardown(item):
            yield
            print(sys.path[-1:], file=open("seen", "a"))
        def pytest_runtest_call(item):
            if item.name == "test_1":
                item.session.addfinalizer(lambda: {note})
                atexit.register(lambda: {note})
        def pytest_sessionfinish(session):
            if session.items: {note}
        """,
        test_a=leak,
    )
    project.run().expect(0)
    both = "['a', 'b']"
    assert project.read("seen").splitlines() == ["['a']", "['b']", both, both, both]


def test_a_tear_down_may_undo_what_a_test_did(project):
    project.write(
        test_a="""
        import os, sys, unittest
        from unittest import mock
        class TestIt(unittest.TestCase):
            @classmethod
            def tearDownClass(cls):
                del os.environ["DEBUG"]; sys.path.remove("a"); cls.patch.stop()
            patch = mock.patch("os.getlogin")
            def test_1(self): os.environ["DEBUG"] = "1"; sys.path += ["a", "b"]; self.patch.start()
            def test_2(self): pass
        def test_after():
            assert "DEBUG" not in os.environ and "b" not in sys.path
            assert not isinstance(os.getlogin, mock.Mock)
        """
    )
    assert list(project.run().expect(0).leaked) == ["TestIt::test_1"]


def test_isolation_hides_nothing_from_a_tear_down(project):
    project.write(
        test_value=POOL.format(1),
        test_sound=POOL.format(0),
        test_leak=GUARD.format("module"),
        test_class="""
        import unittest
        class TestIt(unittest.TestCase):
            errors = []
            @classmethod
            def tearDownClass(cls): assert not cls.errors
            def test_1(self): self.errors.append(1)
            def test_2(self): assert not self.errors
        """,
    )
    run = project.run("--isolation", "test").expect(1)
    assert set(run.by_id.values()) == {"passed"}
    assert sorted(run.errors) == ["test_class.py", "test_leak.py", "test_value.py"]
    assert "never returned" in run.errors["test_value.py"]


def test_an_isolated_test_ends_as_a_session_does(project):
    project.write(
        {"pytest.ini": "[pytest]\nfilterwarnings = error"},
        test_a="""
        import pytest, tempfile, os
        class Cycle:
            def __init__(self): self.me = self
            def __del__(self): raise RuntimeError("never closed")
        @pytest.fixture(scope="module")
        def place():
            with tempfile.TemporaryDirectory() as made: yield made
        @pytest.fixture(scope="module")
        def later(request): return request.addfinalizer
        @pytest.fixture(scope="module", params=[1, 2])
        def first_fails(request): yield; assert request.param == 2
        def test_garbage(): Cycle()
        def test_place(place): assert os.path.isdir(place)
        def test_late_finalizer(later): later(lambda: 1 / 0)
        """,
        test_b="from test_a import first_fails\ndef test_switch(first_fails): pass",
    )
    outcomes = project.run("--isolation", "test").expect(1).outcomes
    assert [name for name in sorted(outcomes) if outcomes[name] != "passed"] == [
        "test_garbage",
        "test_late_finalizer",
        "test_switch[2]",
    ]


def test_a_tear_down_that_always_raises_is_not_blamed_on_order(project):
    project.write(test_a=STUCK_SERVER.replace("session", "module"))
    run = project.run("-k", "not broken", "--on-order-dependent", "warn").expect(1)
    assert run.verdicts == {"test_innocent": "consistent"}
    assert "the tear-down of the fixture server fails" in run.stdout


@pytest.mark.parametrize("more", ["", "-j2", "--isolation=test"])
def test_that_of_a_session_fixture_is_an_error_of_the_run(project, more):
    run = project.write(test_a=STUCK_SERVER).run("-k", "not broken", *more.split()).expect(1)
    assert "the tear-down of the fixture server failed" in run.results["gates"][0]["reason"]


def test_after_an_early_stop_its_error_is_not_lost(project):
    run = project.write(test_a=STUCK_SERVER).run("-x").expect(1)
    assert not run.errors and run.outcomes["test_innocent"] == "not-run"
    assert "wrong answer" in run.stdout and "would not stop" in run.stdout


@pytest.mark.parametrize("code", ["None", "0"])
def test_pytest_exit_stops_what_follows_and_is_not_retried(project, code):
    project.write(
        test_a=f"""
        import pytest
        def test_guard(): print(file=open("../tries", "a")); pytest.exit("bad rig", {code})
        def test_next(): pass
        """
    )
    run = project.run("--isolation", "test" if code == "0" else "file").expect(code != "0")
    guard = "not-run" if code == "0" else "crashed"
    assert run.outcomes == {"test_guard": guard, "test_next": "not-run"}
    assert "bad rig" in run.stdout and project.read("../tries") == "\n"


def test_a_hang_at_exit_names_the_test_that_left_the_thread(project):
    start = "threading.Thread(target=threading.Event().wait).start()"
    project.write(test_a=f"import threading\ndef test_starts(): {start}\ndef test_last(): pass")
    run = project.run("--test-timeout", 1).expect(1)
    assert "test_a.py::test_starts left a thread" in run.errors["test_a.py"]
