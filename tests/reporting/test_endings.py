"""What the console's last lines say, and how much a run prints on its way."""

import re
import shlex

import pytest
from harness import FAILING, PASSING

from testrunner.reporting.text import output
from testrunner.reporting.text.output import WIDTH, Output
from testrunner.reporting.text.recap import StandingFailure, by_weight, print_recap
from testrunner.support.wording import error_line

ALIKE = """
    import pytest
    @pytest.mark.parametrize("n", range(4))
    def test_many(n): raise OSError("no disk " * 30)
"""


def recap(run):
    return run.lines[run.lines.index("What failed") + 1 :]


def next_command(run):
    assert run.lines[-2].startswith("Next: ")
    return run.lines[-2].removeprefix("Next: ")


def test_errors_come_first_and_then_the_largest_group(project):
    run = project.write(test_a=FAILING, test_b=ALIKE, test_c="import nonesuch").run().expect(1)
    assert recap(run)[:7] == [
        "  test_c.py",
        "    ModuleNotFoundError: No module named 'nonesuch'",
        "  test_b.py::test_many[0], and 3 more like it",
        f"    OSError: {'no disk ' * 30}"[: WIDTH - 3] + "...",
        "    consistent: it fails every time, alone too",
        "  test_a.py::test_it",
        "    assert 1 == 2",
    ]
    assert shlex.split(next_command(run))[-1] == "test_c.py"


def test_the_next_command_shows_the_failure_again_also_after_a_merge(project):
    source = "SEEN = []\ndef test_adds(): SEEN.append(1)\ndef test_victim(): assert not SEEN"
    run = project.write(test_a=source).run().expect(1)
    assert "fails after test_a.py::test_adds" in recap(run)[2]
    shard = run.report.rename(project.path.parent / "shard")
    merged = project.run("merge", shard).expect(1)
    command = next_command(merged)
    assert command == next_command(run) and recap(merged)[:3] == recap(run)[:3]
    again = project.execute(["sh", "-c", command]).expect(1)
    assert again.lines[-1].startswith("FAILED: 1 passed, 1 failed (1 order-dependent)")


def test_after_a_gate_the_next_command_runs_all_again(project):
    gate = "def pytest_sessionfinish(session): session.exitstatus = 1"
    run = project.write(conftest=gate, test_a=PASSING).run().expect(1)
    assert "the session" in recap(run)[0]
    assert shlex.split(next_command(run))[-2:] == ["repro", str(run.report)]


def test_a_green_run_of_many_files_is_a_few_lines_but_in_ci(project):
    project.write({f"test_{number}.py": PASSING for number in range(9)})
    quiet = project.run().expect(0).lines
    assert len([line for line in quiet if not line.startswith("progress: ")]) == 4
    assert project.run(CI="1").expect(0).stdout.count(": 1 passed (") == 9
    red = project.write(test_0=FAILING).run().expect(1).stdout
    assert re.findall(r"^\[\d/9\] (\w+ +\S+)", red, re.MULTILINE) == ["retry   test_0.py:"]


def test_a_crash_shows_the_frames_of_the_project_and_the_log_has_all(project):
    run = project.write(test_a="import os\ndef test_it(): os.abort()").run().expect(1)
    assert "in test_it" in run.stdout and "more frames of pytest and the runner" in run.stdout
    assert run.stdout.count('  File "') < 6
    log = min((run.report / "logs").glob("*test_a*"))  # The later ones are of its trials.
    assert log.read_text().count('  File "') > 15


def test_a_message_that_ends_with_a_colon_goes_on(project):
    source = r"""
        def test_wraps(): raise RuntimeError("\n\nIn process 1:\nValueError: no such backend\n")
        def test_lists(): raise RuntimeError("these differ:\n  a\n  b")
        def test_ends(): raise RuntimeError("none:")
    """
    tests = project.write(test_a=source).run().expect(1).tests
    assert [test["message"].removeprefix("RuntimeError: ") for test in tests.values()] == [
        "ValueError: no such backend",
        "these differ: a",
        "none:",
    ]


@pytest.mark.quick
def test_a_long_recap_is_cut_and_counts_the_rest(capsys):
    setbacks = [StandingFailure(f"test_{size}", "no", tests=size) for size in range(1, 8)]
    print_recap(by_weight(setbacks), Output())
    lines = capsys.readouterr().out.splitlines()
    assert lines[2] == "  test_7, and 6 more like it"
    assert lines[-1] == "  ... and 3 more failures, above"


@pytest.mark.quick
def test_a_log_is_told_the_progress_after_a_silence_and_a_debuggers_prompt_is_not(
    capsys, monkeypatch
):
    now = [0.0]
    monkeypatch.setattr(output.time, "monotonic", lambda: now[0])
    log, shared, lent = Output(), Output(is_shared=True), Output()
    lent.hold(True)
    for now[0] in (29, 31, 35):
        for each in (log, shared, lent):
            each.keep_alive()
    lent.hold(False)
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("progress: 0/0 files, 31.0s")


@pytest.mark.quick
@pytest.mark.parametrize("line", ["Exception: boom", "Exception", "a.Error: boom"])
def test_an_error_is_named_by_its_exception_and_not_by_prose(line):
    assert error_line(f"it failed:\nE   {line}\nException ignored in: x\nError in y") == line
