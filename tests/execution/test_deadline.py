"""`--deadline`. A run that missed it would wait past the harness's own limit."""

from xml.etree import ElementTree

import pytest
from harness import FAILING, PASSING

SECONDS = 10
STUBBORN = "from signal import *; signal(2, SIG_IGN); signal(15, SIG_IGN); pause()"
HANGING = f"def test_first(): pass\ndef test_hangs(): exec({STUBBORN!r})\ndef test_later(): pass"


def cut_off(project, *args):
    run = project.run("--deadline", SECONDS, *args).expect(1)
    assert run.results["status"] == "failed" and "not accepted by the deadline" in run.lines[-1]
    ElementTree.parse(run.report / "junit.xml")
    return run


@pytest.mark.parametrize("flags", [[], ["--no-fork"], ["--isolation", "test"]])
def test_what_did_not_run_is_named_and_so_is_what_was_slow(project, flags):
    run = cut_off(project.write(test_a=HANGING, test_b=PASSING), *flags)
    assert run.outcomes == {
        "test_first": "passed",
        "test_hangs": "not-run",
        "test_later": "not-run",
        "test_it": "not-run",
    }
    assert "3 tests did not run in time" in run.stdout
    assert "s: test_a.py::test_hangs" in run.stdout and "test_a.py took" in run.stdout


def test_a_run_that_ends_in_time_is_as_any_other(project):
    run = project.write(test_a=PASSING).run("--deadline", 200).expect(0)
    assert "deadline" not in run.text
    assert "more than 0" in project.run("--deadline", 0).expect(2).stderr


@pytest.mark.parametrize(
    "files",
    [
        {"test_b": STUBBORN},
        {"conftest": STUBBORN},
        {"conftest": f"def pytest_sessionfinish(): exec({STUBBORN!r})"},
    ],
    ids=["import", "conftest", "end"],
)
def test_a_hang_outside_any_test_leaves_a_report_too(project, files):
    cut_off(project.write(test_a=PASSING, **files))


def test_a_verdict_that_is_cut_off_excuses_nothing(project):
    flaky = f"""
        import os
        def test_it():
            if os.path.exists("tried"):
                exec({STUBBORN!r})
            open("tried", "w").close()
            assert False
    """
    run = cut_off(project.write(test_a=flaky), "--on-flaky", "warn")
    assert run.verdicts == {"test_it": "inconclusive"} and not run.tests["test_it"]["excused"]


def test_in_a_pytorch_checkout(tree):
    script = "\nif __name__ == '__main__':\n    import pytest; pytest.main([__file__])"
    tree.write({"test/test_a.py": HANGING + script, "test/test_b.py": FAILING + script})
    run = cut_off(tree, "-j1", "--keep-going")
    assert run.outcomes["test_hangs"] == run.outcomes["test_later"] == "not-run"
