"""`compare`: is it safe to switch?"""

import json

import pytest
from harness import FAILING, PASSING


def differences(run):
    answer = json.loads(run.stdout)
    assert answer["schema"] == 1
    return {entry.pop("id"): tuple(entry.values()) for entry in answer["differences"]}


def test_a_suite_that_ends_the_same_way_agrees_whether_green_or_red(project):
    project.write(test_a=PASSING, test_b=FAILING, test_c="import missing")
    run = project.run("compare").expect(0)
    assert run.lines[-1] == "THE SAME: 2 tests; pytest exits 2, the runner 1"
    narrowed = project.run("compare", "--json", "test_a.py::test_it").expect(0)
    assert json.loads(narrowed.stdout)["tests"] == 1
    assert "no test matches" in project.run("compare", "test_a.py::test_no").expect(2).stderr


def test_each_difference_has_its_cause_and_what_removes_it(project):
    project.write(
        {
            "tests/test_a.py": """
                import os, shop, pytest
                shop.PLUGINS.append(1)
                def test_leaks(): os.environ["DEBUG"] = "1"; shop.LEVEL = 2
                def test_victim(): assert "DEBUG" not in os.environ
                def test_skips(): "DEBUG" in os.environ and pytest.skip()
                """,
            "tests/test_b.py": """
                import shop
                def test_needs_import(): assert shop.PLUGINS
                def test_needs_test(): assert shop.LEVEL == 2
                """,
            "other/test_c.py": PASSING,
        },
        shop="PLUGINS, LEVEL = [], 1",
    )
    found = differences(project.run("compare", "--json").expect(1))
    keep = """keep_state: ["os.environ['DEBUG']"]"""
    expected = {
        "tests/test_a.py::test_victim": ("failed", "passed", keep),
        "tests/test_a.py::test_skips": ("skipped", "passed", keep),
        "tests/test_b.py::test_needs_test": ("passed", "failed", "test_a.py::test_leaks"),
    }
    assert found.keys() == expected.keys()
    for test, (reference, runner, words) in expected.items():
        assert found[test][:2] == (reference, runner) and words in found[test][2], found[test]
    project.write({"testrunner.yaml": keep}).run("compare", "tests/test_a.py").expect(0)


def test_the_cache_that_pytest_has_left_does_not_keep_a_failure_from_being_excused(project):
    source = """
        import os
        def test_sets(): os.environ["READY"] = "1"
        def test_needs(): assert "READY" in os.environ
        """
    run = project.write(test_a=source).run("compare").expect(1)
    assert run.lines[-1].endswith("pytest exits 0, the runner 0")
    assert """To remove the difference: keep_state: ["os.environ['READY']"]""" in run.lines


def test_a_gate_that_only_one_side_trips_is_a_difference(project):
    gate = """
        def pytest_sessionfinish(session):
            if hasattr(session.config, "workerinput"): open("in-worker", "w")
            else: session.exitstatus = int(not __import__("os").path.exists("in-worker"))
        """
    run = project.write(conftest=gate, test_a=PASSING).run("compare", "-j2").expect(1)
    assert "pytest exits 1, the runner 0" in run.lines[-1]


def test_in_a_pytorch_checkout_the_reference_is_each_file_as_a_script(tree):
    source = """
        import os, unittest
        class TestIt(unittest.TestCase):
            def test_1(self): os.environ["DEBUG"] = __name__
            def test_2(self): assert os.environ.get("DEBUG") != "__main__"
        if __name__ == "__main__":
            unittest.main()
        """
    run = tree.write({"test/test_a.py": source}).run("compare", "--json", "-i", "test_a")
    assert list(differences(run.expect(1))) == ["test/test_a.py::TestIt::test_2"]


def codes(run):
    return tuple(json.loads(run.stdout)["exit_codes"].values())


def test_the_reference_is_pytest_with_the_users_words_in_the_users_directory(project):
    source = """
        import os, sys
        def test_it(request):
            if not hasattr(request.config, "workerinput"):
                words = " ".join(request.config.invocation_params.args[3:])
                facts = (os.getcwd(), sys.argv[0], words, os.getenv("PYTHONHASHSEED"))
                print(*facts, file=open(os.environ["TOLD"], "w"))
        """
    project.write({"sub/test_a.py": source}).variables["TOLD"] = str(project.path.parent / "told")
    project.run("compare", "test_a.py", "--tb", "short", "-j", "2", cwd="sub").expect(0)
    cwd, program, *words = project.read("../told").split()
    assert cwd == str(project.path / "sub") and program.endswith("pytest/__main__.py")
    assert words == ["test_a.py", "--tb", "short", "None"]


def test_pyargs_reads_the_ini_file_that_pytest_reads(project):
    project.write(
        {
            "pytest.ini": "[pytest]\nfilterwarnings = error",
            "shop/__init__.py": "",
            "shop/pytest.ini": "[pytest]",
            "shop/test_a.py": "import warnings\ndef test_it(): warnings.warn('old')",
            "work/notes.md": "",
        }
    )
    project.variables["PYTHONPATH"] = str(project.path)
    run = project.run("compare", "--json", "--pyargs", "shop", cwd="work").expect(0)
    assert codes(run) == (1, 1)


def test_a_command_that_only_the_runner_refuses_is_a_difference(project):
    project.write({"src/shop.py": "", "tests/test_a.py": PASSING})
    run = project.run("compare", "--json", "src").expect(1)
    assert codes(run) == (5, 2) and "refuses" in differences(run)["(the run)"][2]


@pytest.mark.parametrize(
    ("body", "options", "code"),
    [("os.abort()", (), -6), ("time.sleep(60)", ("--test-timeout", 3), 2), ("1 / 0", (), 1)],
)
def test_the_tests_after_one_that_stops_pytest_are_compared_too(project, body, options, code):
    source = f"import os, time\ndef test_first(): {body}\ndef test_second(): pass"
    project.write({"pytest.ini": "[pytest]\naddopts = -x"}, test_a=source)
    run = project.run("compare", "--json", "--no-retry", *options).expect(0)
    assert codes(run) == (code, 1) and json.loads(run.stdout)["tests"] == 2


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ("", ("-i", "test_a", "-k", "not slow")),
        ("", ("--exclude", "test_b", "--config", "pull")),
        ("exclude: [test_b]", ("--config", "pull", "tests")),
    ],
)
def test_what_the_user_has_left_out_runs_on_neither_side(project, settings, options):
    forbidden = "open(os.environ['FORBIDDEN'], 'w')"
    slow = f"class TestSlow:\n    ci_frequency = 'periodic'\n    def test_it(self): {forbidden}"
    project.write(
        {
            "testrunner.yaml": f"root: tests\n{settings}",
            "tests/test_a.py": f"import os\n{PASSING}\n{slow}",
            "tests/test_b.py": f"import os\ndef test_it(): {forbidden}",
            "other/test_c.py": f"import os\ndef test_it(): {forbidden}",
        }
    )
    run = project.run("compare", *options, FORBIDDEN=str(project.path.parent / "ran")).expect(0)
    assert "THE SAME: 1 test" in run.stdout and not (project.path.parent / "ran").exists()


def test_xdists_option_is_one_of_the_users_words(project):
    project.write(test_a="def test_it(request): assert request.config.workerinput")
    assert codes(project.run("compare", "--json", "-n", 2).expect(0)) == (0, 0)
    without_xdist = project.run("compare", "--json", "-p", "no:xdist", "-n", 2)
    assert codes(without_xdist.expect(1)) == (1, 0)


def test_parameters_that_change_with_each_collection_are_no_difference(project):
    source = "import os, pytest\n@pytest.mark.parametrize('n', [os.getpid()])\ndef test_it(n): pass"
    assert "THE SAME: 1 test" in project.write(test_a=source).run("compare").expect(0).stdout


def test_it_tells_that_workers_are_unsafe_and_loses_nothing_by_trying(project):
    conftest = """
        import os, pytest
        @pytest.fixture(scope="session")
        def aside():
            os.replace("local.ini", "saved"); open("local.ini", "w").close()
            yield
            os.path.exists("saved") and os.replace("saved", "local.ini")
        """
    source = "import time\ndef test_it(aside): time.sleep(2)"
    project.write({"local.ini": "mine"}, conftest=conftest, test_a=source, test_b=source)
    project.run("compare").expect(0)
    found = differences(project.run("compare", "--json", "-j", 2).expect(1))
    assert found["local.ini"][:2] == ("intact", "overwritten")
    assert project.read("local.ini") == "mine\n"


def test_the_runner_does_not_find_the_files_that_pytest_has_left(project):
    source = "import os\ndef test_it(): os.mkdir('out')"
    assert codes(project.write(test_a=source).run("compare", "--json").expect(0)) == (0, 0)
