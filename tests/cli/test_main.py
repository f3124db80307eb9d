"""`testrunner.main`, called by a program that goes on afterwards."""

import json
import sys
import textwrap
from pathlib import Path

import pytest
from harness import CHECKOUT, FAILING, PASSING, RUNNER


def program(project, source):
    code = f"import sys; sys.path.insert(0, {str(CHECKOUT)!r})\nimport testrunner\n"
    return project.execute([sys.executable, "-c", code + textwrap.dedent(source)]).expect(0)


def test_it_returns_the_exit_code_of_each_call(project):
    source = """
        from pathlib import Path
        failing = ["--no-retry", "--seed", "7"]
        calls = ([Path("test_a.py")], failing, ["-k", "none"], ["--shard"], ["--help"])
        print([testrunner.main(arguments) for arguments in calls])
    """
    run = program(project.write(test_a=PASSING, test_b=FAILING), source)
    assert run.lines[-1] == "[0, 1, 5, 2, 0]"
    assert f"To rerun: {sys.executable} -m testrunner --seed 7 test_b.py::test_it" in run.lines


def test_it_leaves_its_callers_children_variables_and_handlers_alone(project):
    project.write(test_a=PASSING).run(OMP_NUM_THREADS="3").expect(0)
    source = f"""
        import os, signal, subprocess
        ended, waiting = (subprocess.Popen(["sh", "-c", c]) for c in ("exit 7", "exec sleep 60"))
        before = dict(os.environ), signal.getsignal(signal.SIGINT)
        code = testrunner.main(["repro", {str(project.report)!r}])
        is_same = before == (dict(os.environ), signal.getsignal(signal.SIGINT))
        print(code, is_same, ended.wait(), waiting.poll())
        waiting.kill()
    """
    assert program(project, source).lines[-1] == "0 True 7 None"


def test_it_works_in_a_thread_and_prints_to_a_redirected_stream(project):
    source = """
        import concurrent.futures, contextlib, io
        with contextlib.redirect_stdout(io.StringIO()) as text:
            code = concurrent.futures.ThreadPoolExecutor().submit(testrunner.main, []).result()
        print(code, text.getvalue().splitlines()[-1])
    """
    assert program(project.write(test_a=PASSING), source).lines[0].startswith("0 PASSED: 1 passed")


def test_a_string_is_refused(project):
    source = "try: testrunner.main('-v')\nexcept TypeError as error: print(error)"
    assert program(project, source).lines == ["main takes a list of arguments, not the string '-v'"]


def test_help_fits_one_screen_and_all_of_it_has_the_rest(project):
    for command in ((), ("bisect",), ("watch",)):
        short = project.execute([*RUNNER, *command, "--help"], COLUMNS="80").expect(0)
        assert len(short.lines) <= (40 if command else 24) and "--no-fork" not in short.stdout
        assert max(map(len, short.lines[1:])) <= 80 or command
    everything = project.execute([*RUNNER, "--help-all"]).expect(0).stdout
    assert "--no-fork" in everything and "--exclude-jit-executor" in everything


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("bisct x", "did you mean 'bisect'?"),
        ("help", "did you mean '--help'?"),
        ("run", "to run tests, give no command"),
        ("--confg trunk", "did you mean '--config'?"),
        ("--deselct x", "did you mean '--deselect'?"),
        ("--profile pytorch --keep-gonig", "did you mean '--keep-going'?"),
        ("lint --formt github", "did you mean '--format'?"),
        ("--on-leak fial", "did you mean 'fail'?"),
        ("ci githb", "did you mean 'github'?"),
        ("times exprt x.json", "did you mean 'export'?"),
    ],
)
def test_a_mistyped_word_gets_the_nearest(project, words, advice):
    run = project.write(test_a=PASSING).execute([*RUNNER, *words.split()])
    assert advice in run.expect(2).stderr


@pytest.mark.parametrize("option", ["expected-failures", "leak-baseline"])
def test_a_list_that_is_missing_names_the_option_that_makes_it(project, option):
    run = project.write(test_a=PASSING).run(f"--{option}", "known.json").expect(2)
    assert f"known.json: No such file or directory; --update-{option} makes it" in run.stderr


def test_an_option_for_reports_takes_several(project):
    project.write(test_a=PASSING)
    for name in ("one", "two"):
        project.run("--device", "cpu", "--report-dir", name).expect(0)
    found = json.loads(project.run("audit", "--json", "--from", "one", "two").expect(0).stdout)
    assert [Path(report["directory"]).name for report in found["reports"]] == ["one", "two"]
