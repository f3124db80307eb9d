"""`--coverage` gives the lines of a plain `coverage run -m pytest`."""

import json
import shutil
import sys

import coverage
import pytest
from harness import CHECKOUT
from standin import light

LIBRARY = """
    VALUE = 1
    def first(): return 1
    def second():
        return 2
    def only_in_a_retry():
        return 3
    def never():
        return 4
"""
FLAKY = """
    import os, library
    def test_flaky():
        if os.path.exists("seen"):
            return library.only_in_a_retry() and None
        open("seen", "w"); assert False
"""


def lines(path, top):
    data = coverage.CoverageData(str(path))
    data.read()
    return {f.removeprefix(str(top)): sorted(data.lines(f)) for f in data.measured_files()}


def plain(project, source, *words):
    command = [
        sys.executable,
        "-m",
        "coverage",
        "run",
        f"--source={source}",
        "-m",
        "pytest",
        *words,
    ]
    project.execute(command)
    return lines(project.path / ".coverage", project.path)


@pytest.fixture
def suite(project):
    return project.write(
        {"testrunner.yaml": "preload: [library]\ncoverage_source: [.]"},
        library=LIBRARY,
        test_a="import library\ndef test_a(): library.first()\ndef test_b():\n    library.second()",
        test_b=FLAKY,
    )


@pytest.mark.parametrize("how", [[], ["--no-fork"], ["--isolation=test"], ["--isolation=class"]])
def test_forks_preloads_and_retries_change_nothing(suite, how):
    suite.variables["PYTHONPATH"] = str(suite.path)
    expected = plain(suite, ".")
    (suite.path / "seen").unlink()
    run = suite.run("--coverage", "--on-flaky=warn", *how).expect(0)
    assert lines(run.report / "coverage/data", suite.path) == expected
    assert run.verdicts == {"test_flaky": "flaky"} and "Coverage: 8" in run.stdout
    assert (run.report / "coverage/html/index.html").exists()
    assert "library.py" in (run.report / "coverage/coverage.xml").read_text()
    (job,) = json.loads(suite.run("trends", "--json").stdout)["jobs"]
    assert job["runs"][0]["coverage"] == run.results["coverage"]


def test_merge_joins_shards_from_other_places(suite, tmp_path):
    expected = plain(suite, ".")
    (suite.path / "seen").unlink()
    for index in (1, 2):
        shutil.copytree(suite.path, there := tmp_path / f"machine{index}")
        suite.run(
            "--coverage", "--shard", index, 2, "--report-dir", tmp_path / f"all/{index}", cwd=there
        )
        shutil.rmtree(there)
    run = suite.run("merge", tmp_path / "all")
    assert lines(run.report / "coverage/data", suite.path) == expected
    assert run.results["coverage"] > 80


def test_the_example_suite(project):
    shutil.copytree(CHECKOUT / "examples", project.path / "examples")
    expected = plain(project, "examples", "examples", "-k", "not DataParallel")
    run = project.run("--coverage-source", "examples", "examples", "-k", "not DataParallel").expect(
        0
    )
    assert lines(run.report / "coverage/data", project.path) == expected


def test_a_checkout_sums_torchs_coverage_where_its_ci_reads_it(tree):
    tree.write({"site/torch/extra.py": LIBRARY})
    for name in ("first", "second"):
        tree.write({"test/test_a.py": light(test_it=f"import torch.extra; torch.extra.{name}()")})
        tree.run(PYTORCH_COLLECT_COVERAGE="1").expect(0)
    assert lines(tree.path / "test/.coverage", tree.path)["/site/torch/extra.py"] == [
        1,
        2,
        3,
        4,
        5,
        7,
    ]
    tree.run("-c").expect(0)
    assert (tree.path / "test/htmlcov/index.html").exists()


@pytest.mark.parametrize(("least", "code"), [(70, 0), (80, 1)])
def test_fail_under_holds_for_the_whole_job(project, least, code):
    files = {".coveragerc": f"[run]\nsource = library\n[report]\nfail_under = {least}"}
    files |= {
        f"test_{n}.py": f"import library\ndef test(): library.{n}()" for n in ("first", "second")
    }
    run = project.write(files, library=LIBRARY).run("--coverage").expect(code)
    assert ("75.00% is less than fail_under" in run.stdout) == bool(code)
    for index in "12":
        project.run("--coverage", "--shard", index, "2", "--report-dir", index).expect(0)
    project.run("merge", "1", "2").expect(code)
