"""What a run leaves behind, and what it prints to a log."""

import re
import shlex
import subprocess
from xml.etree import ElementTree

import pytest
from harness import FAILING, PASSING, RUNNER

AWKWARD = r"""
    import pytest

    class TestIt:
        @pytest.mark.parametrize("text", ["<a b='c'>&\"$(x)\" [red]::é"])
        def test_text(self, text, record_property):
            record_property("note", "<&>")
            print("said \x1b[0m\x00 <b>]]>")
            assert not text

    def test_skip(): pytest.skip("a < b")
    def test_crash():
        import os
        os.write(1, b"\xff\xfe")
        os.abort()
"""


def test_every_report_tells_the_same_story(project):
    skips = "import pytest; pytest.importorskip('nonesuch')"
    run = project.write(test_a=AWKWARD, test_b="1 / 0", test_c=skips).run().expect(1)
    results = run.results
    assert (results["schema"], results["status"]) == (1, "failed")
    assert all({"file", "error", "leaks"} <= set(unit) for unit in results["units"])
    for test in results["tests"]:
        verdict = "consistent" if test["outcome"] in ("failed", "crashed") else None
        assert (test["verdict"], test["culprits"], test["leaks"]) == (verdict, [], [])

    events = run.events
    assert {event["schema"] for event in events} == {1}
    assert (events[0]["type"], events[-1]["type"]) == ("RunStarted", "RunFinished")
    finished = [event["result"] for event in events if event["type"] == "TestFinished"]
    assert {result["id"]: result["outcome"] for result in finished} == run.by_id
    assert [t for e in events if e["type"] == "UnitCollected" for t in e["tests"]] == list(
        run.by_id
    )

    suite = ElementTree.parse(run.report / "junit.xml").find("testsuite")
    counts = [suite.get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["5", "1", "2", "2"]
    (case,) = suite.findall("testcase[@classname='test_a.TestIt']")
    assert case.get("name").startswith("test_text[<a b='c'>&")
    assert "said #x1B[0m#x00 <b>]]>" in case.find("failure").text
    assert case.find("properties/property").get("value") == "<&>"


def test_failures_come_last_with_a_command_that_works(project):
    project.write({"my tests/test_a.py": AWKWARD}, test_b=PASSING)
    run = project.run("--config", "pull", "--tb", "short", cwd="my tests").expect(1)
    assert run.stdout.index("[1/1]") < run.stdout.index("===== FAILED") < run.stdout.index("said")
    failed = [test_id for test_id, outcome in run.by_id.items() if outcome in ("failed", "crashed")]
    commands = re.findall(r"^To rerun: (.*)$", run.stdout, re.MULTILINE)
    for test_id, command in zip(failed, commands, strict=True):
        command = command.replace(" -- ", f" --report-dir {shlex.quote(str(project.report))} -- ")
        assert list(project.execute(["sh", "-c", command], cwd="my tests").expect(1).by_id) == [
            test_id
        ]


def test_a_log_gets_plain_lines(project):
    project.write(test_a=f"print('chatter')\n{PASSING}")
    run = project.run("-v", "--durations", "1")
    lines = [re.sub(r"\d+\.\d+s", "Ts", line) for line in run.lines]
    assert lines == [
        f"Running all tests, 1 file, 1 worker, seed {run.results['seed']}",
        "PASSED test_a.py::test_it (Ts)",
        "[1/1] ok      test_a.py: 1 passed (Ts)",
        "",
        "Slowest tests",
        "    Ts  test_a.py::test_it",
        "",
        f"Report: {project.report}",
        "PASSED: 1 passed in Ts",
    ]


def test_reusing_a_report_directory_replaces_only_our_files(project):
    project.write(test_a=FAILING, test_b=PASSING).run().expect(1)
    (project.report / "logs" / "mine.log").touch()
    assert list(project.run("test_b.py").by_id) == ["test_b.py::test_it"]
    names = {log.name.split("-", 1)[-1] for log in (project.report / "logs").iterdir()}
    assert names == {"mine.log", "test_b.log", "lead-session.log"}


def test_an_unusable_report_directory(project):
    project.write({"file": ""}, test_a=PASSING)
    assert "cannot write reports to" in project.run("--report-dir", "file/x").expect(2).stderr


def test_the_default_report_directory_is_ignored_by_git(project):
    project.write(test_a=PASSING).execute(["git", "init", "-q"])
    project.execute(RUNNER, PYTHONDONTWRITEBYTECODE="1").expect(0)
    assert len(list(project.path.glob(".testrunner/reports/*/results.json"))) == 1
    assert project.execute(["git", "status", "--porcelain"]).lines == ["?? test_a.py"]


def test_a_closed_pipe_does_not_stop_the_run(project):
    process = project.write(test_a=PASSING).start()
    process.stdout.close()
    assert process.wait(60) == 0
    assert process.stderr.read() == ""
    assert (project.report / "results.json").exists()


def test_output_that_the_locale_cannot_encode(project):
    project.write(test_a="def test_\u00e9(): assert False, '\u4e2d'")
    environment = project.environment(PYTHONIOENCODING="ascii")
    done = subprocess.run(project.command(), cwd=project.path, env=environment, capture_output=True)
    assert done.returncode == 1
    assert b"FAILED test_a.py::test_\\xe9" in done.stdout


@pytest.mark.parametrize("capture", ["fd", "sys", "no"])
def test_a_failure_shows_its_own_output_once_however_it_is_captured(project, capture):
    source = """
        import os
        def test_other(): print("from", "another")
        def test():
            print("from", "python")
            os.system("echo from a'' child")
            assert False
    """
    project.write({"pytest.ini": f"[pytest]\naddopts = --capture={capture}"}, test_a=source)
    text = project.run().expect(1).stdout
    assert [text.count(f"from {who}") for who in ("python", "a child", "another")] == [1, 1, 0]
