"""Misbehaving tests: each ends with one outcome, and none passes by accident."""
# ruff: noqa: E501

import os
import signal

import pytest
from harness import PASSING, is_gone, wait_until

OUTCOMES = """
    import os, sys, time, unittest, ctypes, json, pytest

    def test_passed(): pass
    def test_failed(): assert [1] == [2]
    def test_skipped(): pytest.skip("not today")
    @pytest.mark.xfail
    def test_xfailed(): assert False
    @pytest.mark.xfail
    def test_xpassed(): pass
    @pytest.mark.xfail(strict=True)
    def test_failed_strictly(): pass

    @pytest.fixture
    def bad_teardown():
        yield
        raise OSError
    def test_failed_in_teardown(bad_teardown): pass
    def test_failed_in_setup(nonesuch): pass
    def test_failed_by_sys_exit(): sys.exit(0)
    def test_failed_reading_stdin(): input()
    class TestSubtests(unittest.TestCase):
        def test_failed_subtest(self):
            for n in range(3):
                with self.subTest(n=n): self.assertNotEqual(n, 1)

    def test_crashed_by_segfault():
        print("last", "words")
        ctypes.string_at(0)
    def test_crashed_by_abort(): os.abort()
    def test_crashed_by_exit_zero(): os._exit(0)
    def test_crashed_by_keyboard_interrupt(): raise KeyboardInterrupt

    def test_passed_forking_and_returning_twice():
        if pid := os.fork():
            os.waitpid(pid, 0)
    def test_passed_patching_everything(monkeypatch):
        monkeypatch.setattr(json, "dumps", None)
        os.write, time.perf_counter = None, None
    def test_passed_last(): pass
    def test_crashed_by_pytest_exit(): pytest.exit("enough")
"""

STARTS_A_TREE = """
    import os, signal, subprocess, sys, time

    STUBBORN = "import signal, time; signal.signal(15, signal.SIG_IGN); print(flush=True); time.sleep(600)"

    def start_tree():
        pids = [os.getpid()]
        for alone in (False, True):
            child = subprocess.Popen([sys.executable, "-c", STUBBORN], stdout=-1, start_new_session=alone)
            child.stdout.readline()
            pids.append(child.pid)
        read, write = os.pipe()
        if not (middle := os.fork()):
            os.setsid()
            if daemon := os.fork():
                os.write(write, str(daemon).encode())
            else:
                time.sleep(600)
            os._exit(0)
        os.waitpid(middle, 0)
        pids.append(int(os.read(read, 20)))
        with open("pids.partial", "w") as file:
            print(*pids, file=file)
        os.rename("pids.partial", "pids")
"""
HANGS = """
    import signal, time
    from tree import start_tree

    def test_before(): pass
    def test_hangs():
        start_tree()
        signal.signal(signal.SIGTERM, lambda *_: open("got-term", "w").close())
        while True:
            time.sleep(1)
    def test_after(): pass
"""
QUICK_KILL = {"testrunner.yaml": "kill_grace: 0.5\nimport_timeout: 8"}


def test_every_test_gets_its_outcome(project, mode):
    run = project.write(test_a=OUTCOMES).run(*mode).expect(1)
    assert len(run.outcomes) == 19
    assert run.outcomes == {name: name.split("test_")[1].split("_")[0] for name in run.outcomes}
    assert run.errors == {}
    assert "killed by SIGSEGV" in run.stdout
    assert "last words" in run.stdout


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import nonesuch", "No module named 'nonesuch'"),
        ("def test(:", "SyntaxError"),
        ("import sys; sys.exit(0)", "SystemExit"),
        ("import os; os._exit(0)", "exited with code 0 while importing"),
        ("import os; os.abort()", "SIGABRT while importing"),
    ],
    ids=["import", "syntax", "sys-exit", "os-exit", "abort"],
)
def test_a_file_that_fails_outside_its_tests(project, source, message):
    run = project.write(test_a=f"{source}\n{PASSING}", test_b=PASSING).run().expect(1)
    assert message in run.errors["test_a.py"]
    assert run.by_id["test_b.py::test_it"] == "passed"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import atexit, os; atexit.register(os._exit, 3)", "exited with code 3 at exit"),
        (
            "import os\nclass Bomb:\n    def __del__(self, abort=os.abort): abort()\nbomb = Bomb()",
            "SIGABRT at exit",
        ),
        (
            "import ctypes; libc = ctypes.CDLL(None); libc['__cxa_atexit'](libc.abort, 0, 0)",
            "SIGABRT at exit",
        ),
    ],
    ids=["atexit", "finaliser", "c-atexit"],
)
def test_a_bad_exit_of_the_session_fails_the_run(project, source, message):
    run = project.write(test_a=f"{source}\n{PASSING}").run().expect(1)
    assert message in run.results["gates"][0]["reason"]


def test_a_bad_exit_after_one_file_fails_the_run(project, mode):
    source = "import atexit, os\ndef test_it(): atexit.register(os.abort)"
    run = project.write(test_a=source, test_b=PASSING).run("--isolation=file", *mode).expect(1)
    assert "SIGABRT at exit" in run.stdout and set(run.by_id.values()) == {"passed"}


def test_hangs_at_import_and_at_exit(project):
    project.write(
        QUICK_KILL,
        test_a="import time; time.sleep(600)",
        test_b="import threading as t\ndef test_it(): t.Thread(target=t.Event().wait).start()",
    )
    run = project.run("--test-timeout", "1", "-j", "2").expect(1)
    assert "timed out after 8 s while importing" in run.errors["test_a.py"]
    assert "timed out after 5 s at exit" in run.errors["test_b.py"]
    assert run.by_id == {"test_b.py::test_it": "passed"}


@pytest.mark.parametrize(
    ("hook", "outcome"),
    [
        ("def pytest_sessionfinish(session): session.exitstatus = 1", "passed"),
        ("def pytest_runtestloop(): return True", "not-run"),
        ("def pytest_runtest_protocol(): return True", "not-run"),
    ],
)
def test_a_plugin_cannot_turn_the_run_green(project, hook, outcome):
    run = project.write(conftest=hook, test_a=PASSING).run().expect(1)
    assert run.outcomes == {"test_it": outcome}


def test_ids_that_change_between_workers_are_not_lost(project):
    source = """
        import os, pytest
        def test_crash(): os.abort()
        @pytest.mark.parametrize("pid", [os.getpid()])
        def test_pid(pid): pass
    """
    run = project.write(test_a=source).run("--no-fork").expect(1)
    assert sorted(run.outcomes.values()) == ["crashed", "passed"] and not run.errors
    source = source.replace("[os.getpid()]", "range(os.path.exists('again') or 2)")
    project.write(test_a=source.replace("os.abort()", "open('again', 'w'); os.abort()"))
    run = project.run("--no-fork")
    assert sorted(run.expect(1).outcomes.values()) == ["crashed", "not-run", "passed"]
    assert "vanished" in run.errors["test_a.py"]


def test_a_timeout_dumps_the_stack_then_ends_the_whole_tree(project, mode):
    project.write(QUICK_KILL, tree=STARTS_A_TREE, test_a=HANGS)
    run = project.run("--test-timeout", "3", *mode).expect(1)
    assert run.outcomes == {
        "test_before": "passed",
        "test_hangs": "timeout",
        "test_after": "passed",
    }
    assert "line 9 in test_hangs" in run.stdout
    assert (project.path / "got-term").exists()
    assert all(map(is_gone, project.read("pids").split()))


def test_what_a_passing_test_leaves_running_is_ended(project):
    project.write(tree=STARTS_A_TREE, test_a="from tree import start_tree as test_it")
    project.run().expect(0)
    assert all(map(is_gone, project.read("pids").split()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_reports_what_is_known(project, mode, number):
    project.write(QUICK_KILL, tree=STARTS_A_TREE, test_a=HANGS, test_b=PASSING)
    process = project.start("-j", "1", *mode)
    wait_until((project.path / "pids").exists)
    os.killpg(process.pid, number)
    run = project.finish(process).expect(130)
    assert run.results["status"] == "interrupted"
    assert run.outcomes == {
        "test_before": "passed",
        "test_hangs": "not-run",
        "test_after": "not-run",
    }
    assert "1 file not reached: test_b.py" in run.stdout
    assert run.lines[-1].startswith("INTERRUPTED: 1 passed, 2 not run")
    assert all(map(is_gone, project.read("pids").split()))


def test_a_killed_fork_server_is_replaced(project):
    source = f"import os, time\ndef test_kills():\n    os.kill(os.getppid(), 9)\n    time.sleep(60)\n{PASSING}"
    run = project.write(test_a=source).run().expect(1)
    assert run.outcomes == {"test_kills": "crashed", "test_it": "passed"}


def test_closing_every_descriptor_loses_no_result(project, mode):
    project.write(test_a=f"import os\ndef test_closes(): os.closerange(3, 1000)\n{PASSING}")
    run = project.run("--capture=sys", "-p", "no:faulthandler", *mode)
    assert run.outcomes == {"test_closes": "passed", "test_it": "passed"}


def test_a_test_may_make_its_process_lead_a_group(project, mode):
    test = """
        import os
        def test_it():
            assert os.getsid(0) != os.getpid()
            os.setpgrp()
    """
    project.write(test_a=test, test_b=test).run(*mode).expect(0)


def test_two_workers_that_both_end_the_run_with_code_0_pass_it(project):
    guard = """
        import os, pytest, time
        def test_guard():
            os.makedirs(f"../begun/{__name__}")
            while len(os.listdir("../begun")) < 2: time.sleep(0.02)
            pytest.exit("there is no database", returncode=0)
    """
    run = project.write(test_a=guard, test_b=guard).run("-j2").expect(0)
    assert list(run.by_id.values()) == ["not-run"] * 2
