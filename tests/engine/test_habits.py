"""pytest's options that span the suite, each against pytest itself."""

import os
import sys

import pytest

CONFTEST = """
    import pytest
    @pytest.fixture(autouse=True)
    def noted(request):
        "Writes down the order."
        with open("ran.log", "a") as log: print(request.node.name[5:], file=log)
    def pytest_configure(config): config.addinivalue_line("markers", "mine: my own mark")
"""


def source(names, failing=""):
    return "\n".join(f"def test_{name}(): assert {name not in failing}" for name in names)


def ran(project):
    log = project.path / "ran.log"
    names = log.read_text().split() if log.exists() else []
    order = "".join(dict.fromkeys(names))  # A failure's trials repeat some.
    log.unlink(missing_ok=True)
    return order


@pytest.mark.parametrize(
    "steps",
    [
        [("be", "abc", ""), ("be", "abc", "--ff"), ("", "abc", "--ff"), ("", "abc", "--ff")],
        [("", "abc", ""), ("", "abxc", "--nf")],
        [("be", "abc", "--sw"), ("e", "abc", "--sw"), ("", "abc", "--sw"), ("", "abc", "--sw")],
        [("be", "abc", "--sw-skip"), ("", "abc", "--sw")],
        [("b", "abc", ""), ("b", "abc", "--lf"), ("b", "abc", "--lf --cache-clear")],
        [("b", "abc", ""), ("", "axc", "--lf"), ("", "axc", ""), ("", "axc", "--lf")],
        [("", "abc", ""), ("", "abc", "--lf --lfnf none")],
    ],
    ids=["ff", "nf", "sw", "sw-skip", "cache-clear", "lf after a rename", "lfnf"],
)
def test_the_same_tests_run_in_the_same_order(project, steps):
    project.variables["PYTHONDONTWRITEBYTECODE"] = "1"
    for failing, names, options in steps:
        project.write(
            conftest=CONFTEST, test_1=source(names, failing), test_2=source("def", failing)
        )
        os.utime(project.path / "test_1.py", (1e9, 1e9))
        plain = [sys.executable, "-m", "pytest", "-o", "cache_dir=theirs", *options.split()]
        theirs, order = project.execute(plain), ran(project)
        project.run("-j1", *options.split()).expect(min(theirs.code, 1) if order else 5)
        is_any_order = len(order) > 5 and options.split()[:1] in ([], ["--lf"])
        is_any_order |= options == "--ff" and order == "abcdef"
        assert (sorted(ran(project)) == sorted(order)) if is_any_order else (ran(project) == order)


@pytest.mark.parametrize(
    ("option", "shown"),
    [
        ("--fixtures", "Writes down the order."),
        ("--fixtures-per-test", "fixtures used by test_b"),
        ("--markers", "@pytest.mark.mine: my own mark"),
        ("--setup-plan", "test_1.py::test_b (fixtures used: noted"),
        ("--cache-show", "cachedir: "),
    ],
)
def test_pytest_answers_what_runs_no_test(project, option, shown):
    run = project.write(conftest=CONFTEST, test_1=source("ab", "ab")).run(option).expect(0)
    assert shown in run.stdout and not ran(project)


def test_the_set_up_plan_is_the_jobs(project):
    project.write(
        test_a="class TestRare:\n    ci_frequency = 'periodic'\n    def test_rare(self): pass"
    )
    run = project.write(test_b=source("b")).run("--setup-plan", "--config", "pull").expect(0)
    assert "test_b.py::test_b" in run.stdout and "test_rare" not in run.stdout


def test_a_broken_file_is_not_lost_in_the_arranging(project):
    project.write(test_a="import missing", test_b=source("b"))
    run = project.run("--nf").expect(1)
    assert list(run.errors) == ["test_a.py"] and run.outcomes == {"test_b": "passed"}


def test_without_a_terminal_a_breakpoint_fails_once(project):
    project.write(conftest=CONFTEST, test_a="def test_a(): breakpoint()\ndef test_b(): pass")
    run = project.run().expect(1)
    assert ran(project) == "ab" and "-s" in run.tests["test_a"]["message"]


@pytest.mark.parametrize("option", ["--ff", "--sw", "--dist=each"])
def test_a_pytorch_checkout_refuses_them(tree, option):
    assert (
        "-x and --lf work"
        in tree.write({"test/test_a.py": source("a")}).run(option).expect(2).stderr
    )


def test_without_a_terminal_pdb_in_the_ini_file_stops_the_run(project):
    project.write({"pytest.ini": "[pytest]\naddopts = --pdb"}, test_a=source("ab", "a"))
    run = project.run().expect(1)
    assert run.outcomes == {"test_a": "failed", "test_b": "not-run"}
    assert "there is no terminal" in run.stdout and "Traceback" not in run.stdout
