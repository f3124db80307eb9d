"""On a real terminal: the progress bar, `-s` and `--pdb`."""

import os
import pty
import re
import select
import subprocess
from contextlib import contextmanager, suppress

import pytest
from harness import wait_until


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor = descriptor
        self.process = process
        self.seen = b""

    def shows(self, pattern):
        with suppress(OSError):
            while select.select([self.descriptor], [], [], 0)[0]:
                self.seen += os.read(self.descriptor, 65536)
        return re.search(pattern, self.seen.decode(errors="replace"))

    def expect(self, pattern):
        wait_until(lambda: self.shows(pattern))

    def type(self, text):
        os.write(self.descriptor, text.encode())


@contextmanager
def terminal(project, *args):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", *project.command(*args)],
        cwd=project.path,
        env=project.environment(TERM="xterm", COLUMNS="120"),
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
    )
    os.close(theirs)
    try:
        yield Terminal(ours, process)
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def test_the_bar_shows_running_tests_and_time_left_until_ctrl_c(project):
    source = """
        import time, pytest
        def test_quick(): pass
        @pytest.mark.parametrize("text", ["/bold"])
        def test_waits(text): time.sleep(600)
    """
    with terminal(project.write(test_a=source)) as screen:
        screen.expect(r"0/1 files.*about \S+ left +1 passed")
        screen.expect(r"s  test_a.py::test_waits\[/bold\]")
        screen.type("\x03")
        screen.expect("1 passed, 1 not run")
        assert screen.process.wait(30) == 130


def test_pdb_outlasts_the_timeout_and_ctrl_c(project):
    project.write(test_a="def test():\n    secret = 21\n    assert False\ndef test_next(): pass")
    with terminal(project, "--pdb", "--test-timeout", "2") as screen:
        screen.expect(r"\(Pdb\)")
        screen.type("import time; time.sleep(3); print(secret * 2000)\n")
        screen.expect("42000")
        screen.type("\x03")
        screen.expect("KeyboardInterrupt")
        screen.type("quit\n")
        screen.expect("1 failed, 1 not run")
        assert screen.process.wait(30) == 1


def test_s_passes_input_and_output_through(project):
    project.write(test_a="def test(): print('hello', input())")
    assert "hello world" in project.run("-s", "test_a.py::test", stdin="world\n").expect(0).stdout


@pytest.mark.parametrize("more", [(), ("--isolation", "test"), ("--capture=sys",)], ids=" ".join)
def test_workers_take_turns_at_a_breakpoint(project, more):
    source = "def test():\n    secret = NUMBER\n    breakpoint()\n    print('cap' + 'tured')"
    project.write(test_a=source.replace("NUMBER", "11"), test_b=source.replace("NUMBER", "22"))
    with terminal(project, "-j2", "--test-timeout", "2", *more) as screen:
        for turn in (1, 2):
            screen.expect(r"(?s)" + r"Debugging test_.\.py::test.*\(Pdb\).*" * turn)
            screen.type("import time; time.sleep(1.5); print(secret * 1000)\n")
            screen.expect(r"(?s)" + r"\d\d000.*\(Pdb\).*" * turn)
            screen.type("\x03")
            screen.expect(r"(?s)" + r"KeyboardInterrupt.*\(Pdb\).*" * turn)
            screen.type("continue\n")
        screen.expect("PASSED: .*2 passed")
        assert screen.shows("11000") and screen.shows("22000") and not screen.shows(r"captured\r")
        assert screen.process.wait(30) == 0


def test_quitting_the_debugger_stops_the_run(project):
    with terminal(
        project.write(test_a="def test(): breakpoint()\ndef test_next(): pass")
    ) as screen:
        screen.expect(r"\(Pdb\)")
        screen.type("quit\n")
        screen.expect("1 not run")
        assert screen.process.wait(30) == 1
