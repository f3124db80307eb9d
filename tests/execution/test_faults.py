"""Whatever the tests or the machine do: no hang, no lost result, and no failure turned green."""

import json
import os
import resource
import signal
import subprocess
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
import yaml
from harness import FAILING, PASSING, is_gone, wait_until
from soak import soak

FAULTS = yaml.safe_load(Path(__file__).with_name("faults.yaml").read_text())
IMPORTS = "import atexit, ctypes, os, signal, subprocess, sys, tempfile, threading, time, unittest"
WAITS = """
    import os, subprocess, sys, time
    def test_waits():
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"])
        open("pids", "w").write(f"{os.getpid()} {child.pid}"); open("begun", "w")
        time.sleep(99)
    def test_next(): pass
"""


def source(fault):
    body = textwrap.indent(fault.get("fault", ""), "    ")
    middle = f"def test_fault():\n{body}" if body else ""
    top = f"{IMPORTS}, pytest\nDAEMONS = os.path.abspath('daemons')\n{fault.get('top', '')}"
    return f"{top}\ndef test_before(): pass\n{middle}\ndef test_after(): pass"


@pytest.mark.parametrize(
    "mode",
    [
        "--isolation=file",
        "--isolation=class --no-retry",
        "--isolation=test --no-retry",
        "--isolation=file --no-fork --no-retry",
        "--isolation=class --no-fork --no-retry",
        "--isolation=test --no-fork --no-retry",
    ],
)
def test_the_misbehaving_suite(project, mode):
    settings = "test_timeout: 4\nimport_timeout: 8\nkill_grace: 0.2"
    project.write(
        {"testrunner.yaml": settings}, **{f"test_{n}": source(f) for n, f in FAULTS.items()}
    )
    megabytes = os.environ.get("FAULT_MEGABYTES", "8")
    run = project.run("-j4", *mode.split(), MEGABYTES=megabytes).expect(1)
    wrong = {}
    for name, fault in FAULTS.items():
        file = f"test_{name}.py"
        found = {
            i.rpartition("::")[2]: o for i, o in run.by_id.items() if i.startswith(f"{file}::")
        }
        allowed = (
            fault.get("outcome")
            if isinstance(fault.get("outcome"), list)
            else [fault.get("outcome")]
        )
        others = [found.get("test_before"), found.get("test_after")]
        usual = fault.get("others", "passed")
        is_as_listed = found.get("test_fault") in allowed and others == [usual, usual]
        # A test that breaks pytest itself may fail its file as well.
        if not is_as_listed or (
            len(allowed) == 1 and (file in run.errors) != fault.get("error", False)
        ):
            wrong[name] = (found, run.errors.get(file))
    assert wrong == {}
    assert is_gone(project.read("daemons")) and len(run.text) < 10**6
    assert max(log.stat().st_size for log in (run.report / "logs").iterdir()) < 5 * 2**20
    assert ElementTree.parse(run.report / "junit.xml").getroot()[0].get("failures") != "0"


def test_a_killed_controller_leaves_no_process(project, mode):
    process = project.write(test_a=WAITS).start(*mode)
    wait_until((project.path / "begun").exists)
    descendants = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    os.kill(process.pid, signal.SIGKILL)
    project.finish(process)
    assert set(map(int, project.read("pids").split())) <= set(descendants)
    wait_until(lambda: all(map(is_gone, descendants)), seconds=10)
    assert "partial" in project.run("report", project.report).expect(0).stdout


def test_a_full_disk_fails_the_run_without_a_traceback(project):
    many = "import pytest\n@pytest.mark.parametrize('n', range(400))\ndef test_it(n): pass"
    project.write(test_a=many)
    for size in (200, 3000, 60_000):
        done = subprocess.run(
            project.command(),
            cwd=project.path,
            env=project.environment(PYTHONDONTWRITEBYTECODE="1"),
            capture_output=True,
            text=True,
            timeout=60,
            # Past this limit a write fails, as it does on a full disk.
            preexec_fn=lambda size=size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        )
        assert done.returncode in (1, 2) and "Traceback" not in done.stderr, done.stderr
        assert "File too large" in done.stdout + done.stderr


def test_a_checkout_that_takes_no_files(project):
    # A file in the place of the runner's directory refuses root too.
    project.write(
        {".testrunner": "", "__pycache__": "", ".pytest_cache": ""}, test_a=PASSING, test_b=FAILING
    )
    run = project.execute([w for w in project.command() if "report" not in Path(w).name]).expect(1)
    assert "1 passed, 1 failed" in run.lines[-1]


def test_a_closed_stdout_loses_no_result(project):
    project.write(test_a=PASSING, test_b=FAILING)
    reader, writer = os.pipe()
    os.close(reader)
    for words, code in ((["-v"], 1), (["test_a.py"], 0)):
        streams = {"stdout": writer, "stderr": writer}
        assert subprocess.call(project.command(*words), cwd=project.path, **streams) == code
        assert json.loads((project.report / "results.json").read_text())["exit_code"] == code
    os.close(writer)


@pytest.mark.parametrize(
    "damage", [b"", b"\xff" * 5000, b'{"schema": 1, "failed": 3, "outlines": []}']
)
def test_damaged_caches_and_history_change_no_result(project, damage):
    project.write(test_a=f"ci_frequency = 'pull'\n{PASSING}", test_b=FAILING).run().expect(1)
    for path in (project.path / ".testrunner").glob("*.*[ne]"):
        path.write_bytes(damage)
    assert sorted(project.run("--lf").expect(1).by_id.values()) == ["failed", "passed"]


def test_two_runners_in_one_directory(project):
    project.write(**{f"test_{n}": PASSING for n in range(6)})
    command = [word for word in project.command() if "report" not in Path(word).name]
    options = {"cwd": project.path, "stdout": subprocess.PIPE, "text": True}
    outputs = [p.communicate()[0] for p in [subprocess.Popen(command, **options) for _ in "ab"]]
    assert all("PASSED: 6 passed" in text and "note" not in text for text in outputs)
    assert len(json.loads(project.run("trends", "--json").stdout)["jobs"][0]["runs"]) == 2


def test_two_runners_cannot_share_a_report_directory(project):
    process = project.write(test_a=WAITS).start()
    try:
        wait_until((project.path / "begun").exists)
        assert "another run is writing" in project.run("-k", "next").expect(2).stderr
    finally:
        process.terminate()
    assert len(project.finish(process).by_id) == 2


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_collection_is_repeated(project, number):
    dies_once = f"""
        import os
        def pytest_collection():
            if not os.path.exists('died'): open('died', 'w'); os.kill(os.getpid(), {number:d})
    """
    project.write(conftest=dies_once, test_a=PASSING, test_b=PASSING)
    assert sorted(project.run().expect(0).files) == ["test_a.py", "test_b.py"]


def test_random_kills(tmp_path):
    kills, tests = soak(tmp_path, seed=1, wanted=12)
    assert kills >= 12 and tests > 0
