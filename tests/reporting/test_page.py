"""`report`: the page, in a real browser, and the summary."""

import os
import signal

import pytest
from browser import browser
from harness import PASSING, wait_until

HOSTILE = "</script><img src=x onerror=window.hacked=1>```"
SUITE = f"""
    import os, pytest
    def test_polluter(): os.environ["DIRT"] = "1"
    def test_victim(): assert "DIRT" not in os.environ
    @pytest.mark.parametrize("text", [{HOSTILE!r}])
    def test_hostile(text): print(text); assert not text
    @pytest.mark.parametrize("n", range(300))
    def test_many(n): pass
"""


@pytest.fixture
def merged(project):
    project.write(test_a=SUITE, test_b=PASSING)
    for index in (1, 2):
        project.run("--no-reset", "--shard", index, 2, "--report-dir", f"shards/{index}")
    project.run("merge", "shards").expect(1)
    return project


@pytest.mark.needs_browser
def test_the_page(merged):
    merged.run("report", merged.report, "--html", "out/page.html").expect(0)
    with browser() as page:
        page.open(merged.path / "out/page.html")
        assert page.texts("h2")[0].startswith("Failures")
        victim, hostile = page.texts(".failure")[:2]
        for fact in (
            "order-dependent",
            "test_a.py::test_polluter",
            "os.environ['DIRT']",
            "--no-reset",
        ):
            assert fact in victim
        assert HOSTILE in hostile and page.run("return window.hacked") is None
        assert page.run("return performance.getEntriesByType('resource')") == []
        assert page.texts(".track .span.critical.bad") == ["test_a.py"]
        assert len(page.texts("#rows tr")) == 200
        page.click("#more")
        assert len(page.texts("#rows tr")) == 304
        page.click("#tag option[value=failed]")
        assert page.texts("#rows .id") == [
            "test_a.py::test_victim",
            f"test_a.py::test_hostile[{HOSTILE}]",
        ]
        page.type("#search", "VICTIM")
        assert (len(page.texts(".failure")), page.texts("#count")) == (1, ["1 of 304"])
        colour = "return getComputedStyle(document.body).backgroundColor"
        light = page.run(colour)
        page.click("#theme")
        assert page.run(colour) != light


def test_the_summary_keeps_text_as_text(merged):
    summary = merged.run("report", merged.report).expect(0).stdout
    assert "302 passed, 2 failed" in summary and "polluter: test_a.py::test_polluter" in summary
    (title,) = (line for line in summary.splitlines() if line.startswith("**consistent**"))
    assert "<" not in title and "\\`\\`\\`" in title and "\n````\n" in summary


def test_a_run_that_was_killed_is_partial(project):
    waits = (
        "import time\ndef test_waits(): open('begun', 'w'); time.sleep(60)\ndef test_later(): pass"
    )
    process = project.write(test_a=f"{PASSING}\n{waits}").start()
    events = project.report / "events.jsonl"
    wait_until(lambda: events.exists() and events.read_text().count("TestStarted") == 2)
    os.kill(process.pid, signal.SIGKILL)
    project.finish(process)
    with open(events, "a") as file:
        file.write('{"type": "TestFini')
    run = project.run("report", project.report, "--html", "a.html", "--markdown", "a.md").expect(0)
    assert all(
        "report is partial" in t for t in (run.stdout, *map(project.read, ("a.html", "a.md")))
    )
    assert "1 passed, 2 not-run" in project.read("a.md")
    assert "still running: test_a.py::test_waits" in project.read("a.md")
    assert "no report directory" in project.run("report", ".").expect(2).stderr
