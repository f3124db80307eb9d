"""Finding the tests of a plain suite, as pytest would."""

import sys

import pytest
from harness import PASSING

from testrunner.discovery.suite import Suite, pick
from testrunner.errors import UsageError

TWO = "def test_one(): pass\ndef test_two(): pass"
MIXED = {
    "pytest.ini": """
        [pytest]
        python_files = check_*.py test_*.py
        python_functions = check_* test_*
        norecursedirs = data
        addopts = --strict-markers --doctest-glob=*.txt
        xfail_strict = true
    """,
    "tests/conftest.py": """
        import pytest
        collect_ignore = ["test_ignored.py"]
        def pytest_addoption(parser): parser.addoption("--size", default="1")
        @pytest.fixture(params=["a b", "x::y"])
        def word(request): return request.param
    """,
    "tests/test_ignored.py": "raise RuntimeError",
    "tests/data/test_data.py": "raise RuntimeError",
    "tests/notes.txt": ">>> 1 + 1\n2",
    "tests/check_style.py": "def check_word(word): assert word",
    "tests/package/__init__.py": "",
    "tests/package/helper.py": "VALUE = 3",
    "tests/package/test_unit.py": """
        import unittest
        from .helper import VALUE
        class TestUnit(unittest.TestCase):
            def test_value(self): self.assertEqual(VALUE, 3)
            @unittest.skip("later")
            def test_skip(self): pass
            @unittest.expectedFailure
            def test_xfail(self): self.fail()
        if __name__ == "__main__":
            unittest.main()
    """,
}


def test_finds_what_pytest_finds(project, mode):
    project.write(MIXED)
    reference = project.execute([sys.executable, "-m", "pytest", "--co", "-q"]).lines
    expected = sorted(line for line in reference if "::" in line)
    assert len(expected) == 6
    assert sorted(project.run("list", *mode).expect(0).lines) == expected
    assert sorted(project.run(*mode).expect(0).by_id) == expected


def test_a_plugin_option_may_take_a_path_as_its_value(project):
    project.write(MIXED)
    assert len(project.listed("--size", "tests/package")) == 6
    assert len(project.listed("--size", "2", "tests/package")) == 3


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("tests/test_a.py", "a::one a::two"),
        ("tests/sub", "b::one b::two"),
        ("tests/test_a.py::test_two tests/test_a.py::test_one", "a::two a::one"),
        ("tests/test_a.py::test_one tests/test_a.py", "a::one a::two"),
        ("-i test_a -k two", "a::two"),
        ("-i sub/test_b.py", "b::one b::two"),
        ("-i test_a.test_two", "a::two"),
        ("-x sub", "a::one a::two"),
        ("--exclude tests/test_a.py -- -k one", "b::one"),
        ("--deselect tests/test_a.py::test_one --ignore tests/sub", "a::two"),
    ],
)
def test_narrowing(project, args, expected):
    project.write({"tests/test_a.py": TWO, "tests/sub/test_b.py": TWO})
    lines = project.run("list", *args.split()).expect(0).lines
    short = [line.rpartition("/")[2].replace("test_", "").replace(".py", "") for line in lines]
    assert short == expected.split()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("test_aa.py", "no file or directory matches test_aa.py; did you mean 'test_a.py'?"),
        ("test_a.py::test_on", "no test matches test_a.py::test_on; did you mean 'test_one'?"),
        ("empty", "no test file matches empty"),
        ("@missing.txt", "@missing.txt: its arguments cannot be read"),
        ("-i test_aa", "-i test_aa: no test file has that name; did you mean 'test_a'?"),
        ("-x test_aa", "-x test_aa: no test file has that name"),
        ("--exclude test_*::test_one", "takes whole files; for tests, use -k"),
        ("--confg trunk", "unrecognized arguments: --confg; did you mean '--config'?"),
        ("-k (", "Wrong expression passed to '-k'"),
        ("--shard 3 2", "the index must be from 1 to 2"),
        ("--config trunk --every daily", "use --config periodic"),
        ("--root nowhere", "no such directory"),
        ("list --setup-only", "--setup-only does not go with list"),
        ("--looponfail", "--until-failure"),
    ],
)
def test_wrong_arguments(project, args, message):
    project.write({"empty/notes.md": ""}, test_a=TWO)
    assert message in project.run(*args.split()).expect(2).stderr


def test_the_root_is_found_from_anywhere_and_ids_do_not_move(project):
    project.write({"a/testrunner.yaml": "", "a/unit/test_a.py": PASSING, "b/notes.md": ""})
    expected = ["unit/test_a.py::test_it"]
    assert project.run("list", cwd="a/unit").lines == expected
    assert project.run("list", "--root", "../a", cwd="b").lines == expected
    assert project.run("list", "../a/unit/test_a.py", cwd="b").lines == expected
    assert project.run("list", *expected, cwd="a/unit").lines == expected


def test_no_directory_is_preferred_unless_testpaths_says_so(project):
    project.write(
        {"test/test_a.py": PASSING, "tests/test_b.py": PASSING, "docs/test_c.py": PASSING}
    )
    files = ("docs/test_c.py", "test/test_a.py", "tests/test_b.py")
    assert project.run("list").lines == [f"{file}::test_it" for file in files]
    project.write({"pytest.ini": "[pytest]\ntestpaths = docs tests"})
    assert project.run("list").lines == ["docs/test_c.py::test_it", "tests/test_b.py::test_it"]


LAYOUT = {
    "pytest.ini": "[pytest]\naddopts = --doctest-modules",
    "tests/unit/test_a.py": TWO,
    "tests/slow/test_b.py": PASSING,
    "shop/test_c.py": PASSING,
    "shop/prices.py": '""">>> 1\n1"""',
    "src/plain.txt": "",
    "GUIDE.rst": ">>> 1\n1",
}


@pytest.mark.parametrize(
    ("files", "words", "cwd"),
    [
        ({}, "", "."),
        ({}, "", "tests/slow"),
        ({}, "src tests", "."),
        ({"testrunner.yaml": "jobs: 1"}, "", "tests/slow"),
        ({"pytest.ini": "[pytest]\ntestpaths = tests/unit"}, "", "."),
        ({"pytest.ini": "[pytest]\ntestpaths = tests/unit"}, "", "tests/slow"),
        ({"tests/pytest.ini": "[pytest]\npython_functions = test_one"}, "", "."),
        ({"tests/pytest.ini": "[pytest]\npython_functions = test_one"}, "tests", "."),
        ({"pytest.ini": "[pytest]\naddopts = GUIDE.rst"}, "", "."),
        ({"pytest.ini": "[pytest]\naddopts = GUIDE.rst"}, "tests/slow", "."),
        ({"pytest.ini": "[pytest]\naddopts = tests/unit/test_a.py::test_two"}, "", "."),
        ({"chosen": "tests/unit/test_a.py::test_two\nshop"}, "@chosen", "."),
        ({"chosen": "tests/unit/test_a.py::test_two"}, "--no-header @chosen", "."),
    ],
)
def test_the_same_words_in_the_same_directory_run_what_pytest_runs(project, files, words, cwd):
    project.write({**LAYOUT, **files})
    command = [sys.executable, "-m", "pytest", "--co", "-q", *words.split()]
    expected = [line for line in project.execute(command, cwd=cwd).expect(0).lines if "::" in line]
    ran = project.run(*words.split(), cwd=cwd).expect(0).by_id
    # pytest and xdoctest both collect the guide, under one id.
    assert sorted(test_id.removesuffix("[#2]") for test_id in ran) == sorted(expected)


def test_a_file_of_arguments_may_come_from_windows(project):
    project.write({**LAYOUT, "chosen": b"\xef\xbb\xbftests/unit \r\n\r\n-k\r\ntwo\r\n"})
    assert project.listed("@chosen") == ["test_two"]
    assert "named twice" in project.write({"chosen": "@chosen"}).run("@chosen").expect(2).stderr


def test_a_stated_root_is_the_default_path_and_names_are_found_from_below_it(project):
    project.write({**LAYOUT, "testrunner.yaml": "root: tests"})
    assert len(project.listed()) == len(project.listed(cwd="tests/slow")) == 3
    (project.path / "testrunner.yaml").unlink()
    assert project.listed("-i", "shop/test_c") == ["test_it"]
    project.write({"testrunner.yaml": "jobs: 1"})
    assert project.listed("-i", "shop/test_c", cwd="tests") == ["test_it"]
    words = ("--exclude", "shop/test_c", "tests/slow")
    assert project.listed(*words, cwd="tests") == ["test_one", "test_two"]


def test_the_projects_modules_are_importable_and_ours_are_not_in_the_way(project, mode):
    source = """
        import config, testrunner
        def test():
            assert config.MINE
            import importlib.util
            assert importlib.util.find_spec("run_tests") is None
    """
    project.write({"tests/test_a.py": source}, config="MINE = True")
    assert project.run(*mode).expect(0).outcomes == {"test": "passed"}


@pytest.mark.parametrize("directory", ["", "sub/"])
def test_a_broken_conftest_is_a_failure(project, directory):
    project.write({f"{directory}conftest.py": "import nonesuch", f"{directory}test_a.py": PASSING})
    run = project.run().expect(1)
    assert "No module named 'nonesuch'" in "".join(run.errors.values())


def test_list_fails_on_a_file_that_it_cannot_import(project):
    run = project.write(test_a=PASSING, test_b="import nonesuch").run("list").expect(1)
    assert run.lines == ["test_a.py::test_it"]
    assert "nonesuch" in run.stderr


def test_collect_only_and_dry_run_run_nothing(project):
    project.write(test_a="open('imported', 'w')\ndef test(): open('ran', 'w')")
    assert "test_a.py" in project.run("--dry-run").expect(0).stdout
    assert not (project.path / "imported").exists()
    assert project.execute([*project.command("list")[:-1], "--co", "-q"]).lines == [
        "test_a.py::test"
    ]
    assert not (project.path / "ran").exists()


def test_list_takes_a_runs_arguments_and_says_which_are_idle(project):
    run = project.write(test_a=PASSING).run("list", "--keep-going", "--report-dir", "out").expect(0)
    assert run.lines == ["test_a.py::test_it"]
    assert "no effect on list: --keep-going, --report-dir" in run.stderr
    assert project.run("list").expect(0).stderr == ""


def test_names_are_looked_up_in_the_whole_suite_beside_paths(project):
    project.write({"a/test_a.py": PASSING, "b/test_b.py": PASSING})
    assert len(project.listed("a", "-i", "b/test_b")) == 2
    assert len(project.listed("a", "--exclude", "b/test_b")) == 1


def test_a_path_in_addopts_is_not_run_by_every_worker(project):
    project.write(
        {"pytest.ini": "[pytest]\naddopts = unit"},
        **dict.fromkeys(["unit/test_a", "unit/test_b"], PASSING),
    )
    assert len(project.run().expect(0).by_id) == 2


def test_an_option_from_one_testpaths_conftest_reaches_every_file(project):
    project.write(
        {
            "pytest.ini": "[pytest]\ntestpaths = lib/checks docs",
            "lib/checks/conftest.py": "def pytest_addoption(parser): parser.addoption('--size')",
            "docs/test_a.py": "def test(request): assert request.config.option.size == '3'",
        }
    )
    assert project.run("--size=3").expect(0).outcomes == {"test": "passed"}


@pytest.mark.skipif(pytest.version_tuple < (8,), reason="older versions skip the whole session")
def test_a_conftest_may_skip_its_directory(project):
    skips = "import pytest; pytest.importorskip('nonesuch')"
    project.write({"gpu/conftest.py": skips, "gpu/test_a.py": PASSING}, test_b=PASSING)
    run = project.run().expect(0)
    assert list(run.by_id) == ["test_b.py::test_it"]
    assert "gpu is skipped: could not import 'nonesuch'" in run.stdout


def test_pyargs(project):
    project.write({"site/lib/__init__.py": "", "site/lib/test_a.py": TWO, "here/notes.md": ""})
    options = {"cwd": "here", "PYTHONPATH": str(project.path / "site")}
    assert project.listed("--pyargs", "lib", **options) == ["test_one", "test_two"]
    assert project.listed("--pyargs", "lib.test_a::test_two", **options) == ["test_two"]


@pytest.mark.quick
def test_a_name_never_loses_the_test_that_follows_it(tmp_path):
    file = tmp_path / "test_a.py"
    suite = Suite(tmp_path, tmp_path, (file, tmp_path / "nn/test_b.py"))
    assert pick(suite, [], ["test_a.TestA::test_x"], [], []) == {file: ("TestA::test_x",)}
    for name in ("test_*::TestA", "nn::test_x"):
        for include, exclude in (([name], []), ([], [name])):
            with pytest.raises(UsageError, match="takes whole files"):
                pick(suite, [], include, exclude, [])
