"""The console, word for word. UPDATE_SNAPSHOTS=1 writes the files in snapshots/ anew."""

import os
import re
from pathlib import Path

import pytest
from harness import RUNNER

SUITES = {
    "passing": """
        import os, pytest
        def test_passes(): pass
        def test_skips(): pytest.skip("not today")
        def test_leaks(): os.environ["LEFT"] = "1"
    """,
    "failing": """
        def test_passes(): pass
        def test_fails():
            print("about to fail")
            raise ValueError("broken")
    """,
    "order-dependent": """
        SEEN = []
        def test_polluter(): SEEN.append(1)
        def test_between(): pass
        def test_victim():
            if SEEN: raise ValueError("polluted")
    """,
}


def masked(run):
    text = run.text.replace(" ".join(RUNNER), "run-tests").replace(str(run.report), "REPORT")
    text = text.replace(f"seed {run.results['seed']}", "seed SEED")
    # How many trials are affordable depends on how long each takes.
    text = re.sub(r"\b(0?)\d*/\d+(?=[ ,)])", lambda match: f"{match[1] or 'N'}/N", text)
    text = re.sub(r" +\^+\n", "", text)  # Only some versions of Python have these.
    return re.sub(r"\d+\.\d+s", "#s", text)


@pytest.mark.parametrize("name", SUITES)
def test_the_console_is_unchanged(project, name):
    text = masked(project.write(test_a=SUITES[name]).run())
    snapshot = Path(__file__).with_name("snapshots") / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(text)
    assert text == snapshot.read_text()


def test_a_failure_is_announced_once_and_only_if_it_stands(project):
    project.write(test_a=SUITES["order-dependent"])
    announced = [line for line in project.run().expect(1).lines if line.startswith("FAILED ")]
    assert [line.split()[1] for line in announced] == ["test_a.py::test_victim"]
    assert "FAILED" not in project.run("--on-order-dependent", "warn").expect(0).stdout


def test_a_traceback_keeps_the_indentation_of_its_first_line(project):
    run = project.write(test_a=SUITES["failing"]).run("--tb=long").expect(1)
    assert '    def test_fails():\n        print("about to fail")' in run.stdout


def test_a_test_that_pollutes_itself_is_called_that(project):
    project.write(test_a="SEEN = []\ndef test_it():\n    SEEN.append(1)\n    assert SEEN == [1]")
    assert "it pollutes itself" in project.run("shuffle").expect(1).stdout
