"""`watch`, through a pipe and through a real pseudo-terminal."""

import os
import pty
import re
import signal
import subprocess
import termios
import threading
import time

import psutil
import pytest
from harness import RUNNER, is_gone, wait_until

SUITE = {
    "one.py": "VALUE = 1",
    "two.py": "VALUE = 2",
    "test_one.py": "import one\ndef test_it(): assert one.VALUE == 1",
    "test_two.py": "import two\ndef test_it(): assert two.VALUE == 2",
}


class Watching:
    def __init__(self, project, words, has_terminal):
        self.project, self.text, self._seen = project, "", 0
        self.terminal = None
        if has_terminal:
            reading, self.terminal = pty.openpty()
            self._keys, theirs = reading, (self.terminal, self.terminal)
        else:
            (their_input, self._keys), (reading, their_output) = os.pipe(), os.pipe()
            theirs = (their_input, their_output)
        self.process = psutil.Popen(
            [*RUNNER, "watch", *words],
            cwd=project.path,
            env=project.environment(TERM="xterm", PYTHONDONTWRITEBYTECODE=""),
            stdin=theirs[0],
            stdout=theirs[1],
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        for descriptor in () if has_terminal else theirs:
            os.close(descriptor)
        threading.Thread(target=self._read, args=(reading,), daemon=True).start()

    def _read(self, descriptor):
        while data := os.read(descriptor, 65536):
            self.text += re.sub(r"\x1b\[[\d;?]*[a-zA-Z]|\r", "", data.decode(errors="replace"))

    def until(self, mark="Watching."):
        """What it has printed since the last call, up to the mark."""
        try:
            wait_until(lambda: mark in self.text[self._seen :])
        except AssertionError:
            pytest.fail(f"no {mark!r} in:\n{self.text[self._seen :]}")
        start, self._seen = self._seen, self.text.index(mark, self._seen) + len(mark)
        return self.text[start : self._seen]

    def save(self, **modules):
        """As an editor does, which leaves the old bytecode."""
        for name, source in modules.items():
            (self.project.path / f"{name}.py").write_text(f"{source}\n")
        return self.until()

    def press(self, keys):
        os.write(self._keys, keys.encode())

    def end(self, how):
        family = self.process.children(recursive=True)
        how()
        code = self.process.wait(60)
        wait_until(lambda: all(is_gone(process.pid) for process in family), 10)
        assert "Traceback (most recent" not in self.text.replace("failed to import", "")
        return code


@pytest.fixture
def watch(project):
    started = []

    def start(*words, has_terminal=False):
        started.append(Watching(project, words, has_terminal))
        return started[-1]

    project.write(SUITE)
    yield start
    for watching in started:
        if watching.process.poll() is None:
            watching.end(watching.process.terminate)


def files_in(text):
    return sorted(re.findall(r"\] (?:ok|failed) +(\S+):", text))


def test_each_save_runs_what_it_affects_however_it_is_made(project, watch):
    watching = watch()
    assert "PASSED: 2 passed" in watching.until()
    for value, word in ((7, "FAILED"), (1, "PASSED")) * 2:  # Of one size, and within a second.
        text = watching.save(one=f"VALUE = {value}")
        assert files_in(text) == ["test_one.py"] and f"{word}: 1" in text
    assert "SyntaxError" in watching.save(two="VALUE = (")
    project.write({".two.py.swp": "VALUE = 2"})
    os.replace(project.path / ".two.py.swp", project.path / "two.py")
    assert "PASSED: 1 passed" in watching.until()
    assert files_in(watching.save(test_new="def test_it(): pass")) == ["test_new.py"]
    assert "failed to import" in watching.save(conftest="def (")
    assert "PASSED: 3 passed" in watching.save(conftest="")
    project.write({"testrunner.yaml": "jbos: 1"})
    assert "did you mean 'jobs'" in watching.until()
    project.write({"testrunner.yaml": "jobs: 1"})
    # The error comes twice if the file was read before the news of its save arrived.
    watching.until("3 files, 1 worker")
    assert "PASSED: 3 passed" in watching.until()
    assert watching.end(lambda: watching.process.send_signal(signal.SIGINT)) == 130


@pytest.mark.parametrize("has_terminal", [True, False], ids=["terminal", "pipe"])
def test_keys(project, watch, has_terminal):
    victim = "seen = []\ndef test_a(): seen.append(1)\ndef test_b(): assert not seen"
    project.write(test_order=victim)
    watching = watch(has_terminal=has_terminal)
    assert "polluter" not in watching.until()
    watching.press("d")
    assert "polluter: test_order.py::test_a" in watching.until()
    watching.press("f")
    assert "PASSED: 1 passed" in watching.until()
    watching.press("k")
    watching.until("Filter:")
    watching.press("two or test_a\n")
    assert "PASSED: 2 passed" in watching.until()
    watching.press("k\n")
    assert "3 passed, 1 failed" in watching.until()
    watching.press("a")
    assert "3 passed, 1 failed" in watching.until()
    assert watching.end(lambda: watching.press("q")) == 0
    if has_terminal:
        assert termios.tcgetattr(watching.terminal)[3] & termios.ICANON


def test_a_save_cancels_what_is_stale_and_the_rest_is_made_up(project, watch):
    waits = "import os, time, one\ndef test_it():\n    print(os.getpid(), file=open('pid', 'w'))\n"
    project.write(test_one=f"{waits}    time.sleep(600 * one.VALUE)\n" + "# def test\n" * 9)
    watching = watch("-j1")
    wait_until(lambda: (project.path / "pid").exists() and project.read("pid"))
    stale = project.read("pid")
    text = watching.save(one="VALUE = 0")
    assert "one.py has changed" in text and "PASSED: 2 passed" in text and is_gone(stale)


def test_what_tests_write_starts_no_round(project, watch):
    writes = """
        import subprocess, time
        def test_it():
            print("X =", time.time(), file=open("made.txt", "w"))
            subprocess.run("date +%N > stamp.txt", shell=True)
            assert open("stamp.txt").read()
    """
    watching = project.write(test_writes=writes) and watch()
    watching.until()
    for value in "34":
        time.sleep(0.7)
        assert watching.save(two=f"VALUE = 2 # {value}").count("--- ") == 1
        assert watching.text.count("\n--- two.py: ") == int(value) - 2


def test_code_that_tests_write_starts_one_round_and_no_more(project, watch):
    writes = "import time\ndef test_it(): print('X =', time.time(), file=open('made.py', 'w'))"
    watching = project.write(test_writes=writes) and watch()
    watching.until("--- made.py: ")
    watching.until()
    time.sleep(0.7)
    assert "--- two.py: " in watching.save(two="VALUE = 2 # edited")
    time.sleep(0.7)
    assert watching.text.count("--- made.py: ") == 1


def test_a_module_that_each_session_generates_anew_does_not_keep_it_running(project, watch):
    conftest = "with open('version.py', 'w') as file: file.write('NUMBER = 1')\nimport version"
    watching = project.write(conftest=conftest) and watch()
    watching.until("PASSED")
    for value in "34":
        time.sleep(1)
        rounds = watching.text.count("--- ")
        time.sleep(2)
        assert watching.text.count("--- ") == rounds
        project.write(two=f"VALUE = 2 # {value}")
        watching.until("--- two.py")
        watching.until()


def test_a_save_of_data_runs_everything_unless_it_is_listed_as_harmless(project, watch):
    project.write({"testrunner.yaml": 'harmless_changes: ["*.md"]', "table.csv": "1"})
    watching = watch()
    watching.until()
    project.write({"notes.md": "new", "table.csv": "22"})
    assert "--- table.csv: 2 test files to run" in watching.until()


def test_a_server_stays_until_what_it_has_imported_changes(project, watch):
    heavy = "import os\nprint(os.getpid(), file=open({!r}, 'a'))\nVALUE = {}"
    imports = str(project.path.parent / "imports")
    project.variables["PYTHONPATH"] = str(project.path)
    project.write({"testrunner.yaml": "preload: [one]"}, one=heavy.format(imports, 1))
    watching = watch("test_one.py")
    watching.until()
    for number in range(2):
        assert "PASSED" in watching.save(test_one=f"{SUITE['test_one.py']} # {number}")
    assert len(project.read(imports).split()) == 1
    assert "assert 5 == 1" in watching.save(one=heavy.format(imports, 5))
    assert len(project.read(imports).split()) == 2


def test_the_waiting_session_is_given_up_for_a_library_beside_the_project(project, watch):
    project.variables["PYTHONPATH"] = str(project.path.parent / "beside")
    project.write({"../beside/three.py": "VALUE = 3"}, conftest="import three")
    watching = watch("test_one.py")
    watching.until()
    time.sleep(2)
    project.write({"../beside/three.py": "VALUE = 33"})
    assert "PASSED" in watching.save(test_one="import three\ndef test_it(): assert three.VALUE > 3")


def test_a_switch_of_branch(project, watch):
    def git(*words):
        project.execute(["git", "-c", "user.name=t", "-c", "user.email=", *words]).expect(0)

    for words in ("init -b first", "add .", "commit -m 1", "switch -c second", "rm test_two.py"):
        git(*words.split())
    project.write({"sub/test_three.py": "def test_it(): pass"}, one="VALUE = 1 + 0")
    for words in ("add .", "commit -m 2", "switch first"):
        git(*words.split())
    watching = watch()
    assert files_in(watching.until()) == ["test_one.py", "test_two.py"]
    git("switch", "second")
    text = watching.until("sub/test_three.py: 1 passed") + watching.until()
    assert "test_one.py" in files_in(text) and "FAILED" not in text


def test_without_its_extra_it_says_what_to_install(project):
    project.write({"site/watchfiles.py": "raise ImportError"})
    run = project.execute([*RUNNER, "watch"], PYTHONPATH=str(project.path / "site"))
    assert "pip install watchfiles" in run.expect(2).stderr
