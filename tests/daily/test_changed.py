"""`--changed` and its kin, through the command line and git."""

import json

import pytest
from harness import PASSING

SUITE = {
    "pkg/__init__.py": "",
    "pkg/one.py": "VALUE = 1",
    "pkg/two.py": "VALUE = 2",
    "pkg/unused.py": "",
    "pkg/three.py": "VALUE = 3",
    "data/table.txt": "3",
    "README.md": "",
    ".gitignore": "*.log\n__pycache__\nmade/",
    "testrunner.yaml": 'harmless_changes: ["*.md", "*.log"]',
    "tests/test_one.py": "from pkg import one\ndef test_it(): assert one.VALUE == 1",
    "tests/test_late.py": """
        def test_it():
            import pkg.two
            open("output.log", "w").close()
    """,
    "tests/test_isolated.py": """
        class TestIt:
            ci_isolation = "test"
            def test_first(self): pass
            def test_it(self): import pkg.three
    """,
}


def git(project, *words):
    project.execute(["git", "-c", "user.name=test", "-c", "user.email=", *words]).expect(0)


def commit(project):
    git(project, "add", "--all")
    git(project, "commit", "-m", "next")


@pytest.fixture
def repository(project):
    git(project.write(SUITE), "init")
    commit(project)
    return project


def ran(run):
    return [file.removeprefix("tests/test_").removesuffix(".py") for file in run.files]


def reasons(project, *words):
    lines = (line.split(None, 2) for line in project.run("list", "--why", *words).expect(0).lines)
    return {file[11:-3]: (side, why) for side, file, why in lines if file.endswith(".py")}


@pytest.mark.parametrize("mode", [(), ("--no-fork", "--isolation", "file")], ids=["forked", "cold"])
def test_only_the_files_that_a_change_can_reach_run(repository, mode):
    assert len(repository.run("--changed", *mode).expect(0).files) >= 3  # Nothing is known yet.
    run = repository.write({"README.md": "new"}).run("--changed", *mode).expect(0)
    assert not run.files and "3 test files left out" in run.stdout
    repository.write({"tests/test_one.py": SUITE["tests/test_one.py"] + " # edited"})
    run = repository.write({"pkg/one.py": "VALUE = 11"}).run("--changed", *mode).expect(1)
    assert ran(run) == ["one"] and run.results["unaffected_files"] == 2
    git(repository, "checkout", ".")
    repository.write({"pkg/two.py": "VALUE = 22", "pkg/three.py": "VALUE = 33"})
    found = reasons(repository, "--changed")
    assert found.pop("one")[0] == "out"
    assert found == {
        "isolated": ("in", "it imports pkg/three.py"),
        "late": ("in", "it imports pkg/two.py"),
    }


def chosen(project):
    return sorted(name for name, (side, _) in reasons(project, "--changed").items() if side == "in")


@pytest.mark.parametrize(
    "path", ["data/table.txt", "pkg/unused.py", "my-packages/a.json", "guide.rst", "made/lib.so"]
)
def test_a_change_to_what_is_no_imported_module_runs_everything(repository, path):
    repository.run().expect(0)
    repository.run("tests/test_late.py").expect(0)  # Its output is listed as harmless.
    assert not chosen(repository)
    repository.write({path: "# changed"}).run("tests/test_late.py").expect(0)
    assert {"isolated", "one"} <= set(chosen(repository))


@pytest.mark.parametrize(
    "source",
    [
        "from pkg.one import VALUE\ndef test_it(): pass",
        "import pkg.user\ndef test_it(): pass",
        "import importlib\ndef test_it(): importlib.import_module('pkg.o' + 'ne')",
    ],
    ids=["directly", "through a module", "by a computed name"],
)
def test_a_module_that_an_earlier_file_has_loaded_counts_for_a_later_one(repository, source):
    commit(repository.write({"pkg/user.py": "from . import one", "tests/test_z.py": source}))
    repository.run().expect(0)
    # After a commit, only the record tells that the module is not as it was.
    commit(repository.write({"pkg/one.py": "VALUE = 1 + 0"}))
    assert sorted(ran(repository.run("--changed").expect(0))) == ["one", "z"]


def test_a_module_that_git_ignores_is_compared_too(repository):
    test = "from made import api\ndef test_it(): assert api.SIZE == 1"
    commit(repository.write({"made/api.py": "SIZE = 1", "tests/test_api.py": test}))
    repository.run().expect(0)
    assert ran(repository.write({"made/api.py": "SIZE = 22"}).run("--changed").expect(1)) == ["api"]


def test_an_ignored_file_that_changes_during_a_run_counts_for_the_files_that_did_not_run(
    repository,
):
    test = "def test_it(): open('made/lib.so', 'w').close()"
    commit(repository.write({"made/lib.so": "", "tests/test_build.py": test}))
    repository.run().expect(0)
    repository.run("tests/test_build.py").expect(0)
    assert chosen(repository) == ["isolated", "late", "one"]


def test_a_report_says_what_it_left_out_and_that_it_was_failing(repository):
    commit(repository.write({"pkg/one.py": "VALUE = 11"}))
    repository.run().expect(1)
    run = repository.write({"pkg/two.py": ""}).run("--changed").expect(0)
    assert ran(run) == ["late"] and "failing when last run: tests/test_one.py" in run.stdout
    assert "2 test files left out" in repository.run("report", run.report).expect(0).stdout
    repository.write({"tox.ini": ""})
    order = ran(repository.run("--changed", "-j1"))
    assert order[0] == "one" and len(set(order)) == 3


def test_a_failing_test_that_is_gone_is_forgotten(repository):
    repository.write({"tests/test_one.py": "def test_old(): assert 0"}).run().expect(1)
    commit(repository.write({"tests/test_one.py": "def test_new(): pass"}))
    repository.run().expect(0)
    assert "failing when" not in repository.run("--changed").expect(0).stdout


@pytest.mark.parametrize("isolation", ["file", "test"])
@pytest.mark.parametrize(
    "call",
    [
        "subprocess.run(['true'])",
        "os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '60')",
        "multiprocessing.get_context('spawn').Pool(1).close()",
    ],
)
def test_a_file_that_starts_programs_runs_after_any_change(repository, call, isolation):
    test = f"import multiprocessing, os, subprocess\ndef test_it(): {call}"
    commit(repository.write({"tests/test_program.py": test}))
    repository.run("--isolation", isolation).expect(0)
    assert chosen(repository.write({"pkg/one.py": "#"})) == ["one", "program"]


LIBRARY = """
    import subprocess
    def run(): subprocess.run(["true"])
    def pytest_configure(): run()
    run()
"""


@pytest.mark.parametrize(
    ("path", "source", "is_the_projects"),
    [
        (
            "tests/conftest.py",
            "import library, platform\nplatform.processor()  # subprocess",
            False,
        ),
        ("tests/conftest.py", "import library\nlibrary.run()", True),
        ("pkg/__init__.py", "import os\nos.system('true')", True),
    ],
    ids=["a library's own", "through a library", "as a test file is imported"],
)
def test_a_program_at_the_sessions_start_counts_if_it_is_the_projects(
    repository, path, source, is_the_projects
):
    commit(repository.write({path: source, "../site-packages/library.py": LIBRARY}))
    libraries = str(repository.path.parent / "site-packages")
    repository.variables.update(PYTHONPATH=libraries, PYTEST_PLUGINS="library")
    repository.run().expect(0)
    expected = ["isolated", "late", "one"] if is_the_projects else ["one"]
    assert chosen(repository.write({"pkg/one.py": "#"})) == expected


def test_a_module_that_a_test_unloads_again_still_counts(repository):
    test = """
        import sys, unittest.mock
        with unittest.mock.patch.dict(sys.modules):
            from pkg.one import VALUE
        def test_it(): assert VALUE == 1
    """
    commit(repository.write({"tests/test_unloads.py": test}))
    repository.run().expect(0)
    assert chosen(repository.write({"pkg/one.py": "VALUE = 11"})) == ["one", "unloads"]


def test_a_module_whose_import_has_failed_still_counts(repository):
    commit(repository.write({"pkg/three.py": "import pkg.one"}))
    repository.run().expect(0)
    commit(repository.write({"pkg/one.py": "VALUE = ("}))
    repository.run().expect(1)
    assert chosen(repository.write({"pkg/one.py": "VALUE = 1 + 0"})) == ["isolated", "one"]


def test_importing_torch_is_not_taken_for_a_program(repository, mode):
    commit(repository.write({"tests/test_torch.py": "import torch\ndef test_it(): torch.ones(1)"}))
    repository.run(*mode).expect(0)
    assert chosen(repository.write({"pkg/one.py": "#"})) == ["one"]


def test_a_run_of_some_tests_vouches_for_no_others(repository):
    repository.run("-k", "one").expect(0)
    repository.write({"pkg/one.py": "#"})
    assert reasons(repository, "--changed")["late"] == ("in", "it has no record of a whole run")
    assert reasons(repository, "--changed", "-k", "one")["late"][0] == "out"


def test_ci_puts_the_affected_files_first_by_a_record_that_its_shards_have_made(repository):
    for shard in "12":
        repository.run("--shard", shard, 2, "--report-dir", f"shards/{shard}").expect(0)
    history = ("--history", repository.path.parent / "ci.sqlite")
    repository.run("merge", "shards", *history).expect(0)
    repository.run("times", "export", "../times.json", *history).expect(0)
    git(repository, "clone", ".", "../clone")
    repository.path = repository.path.parent / "clone"
    commit(repository.write({"pkg/two.py": "VALUE = 22"}))
    times = ("--test-times", "../times.json", "-j1")
    assert ran(repository.run("--changed-since", "HEAD~", *times).expect(0)) == ["late"]
    order = ran(repository.run("--changed-first", "HEAD~", *times).expect(0))
    assert order[0] == "late" and len(set(order)) == 3

    damaged = json.loads(repository.read("../times.json"))
    damaged["uses"]["paths"] = []
    repository.write({"../times.json": json.dumps(damaged)})
    assert "times.json: the record" in repository.run("--changed", *times).expect(2).stderr


def test_without_a_repository_or_a_commit_it_is_refused(project):
    assert "in no repository" in project.write(test_a=PASSING).run("--changed").expect(2).stderr
    git(project, "init")
    assert project.run("--changed").expect(0).files == ["test_a.py"]
    assert "knows no commit '--all'" in project.run("--changed-since=--all").expect(2).stderr
