"""Each plugin against its own result under pytest or xdist. `make test-extra` runs these."""

import html
import json
import os
import re
import shlex
import shutil

import pytest
from harness import Run

PYTHON = os.environ.get("PYTHON_WITH_PLUGINS")
pytestmark = pytest.mark.needs_plugins

# By the names of their entry points.
INSTALLED = (
    "asyncio benchmark django html html_fixtures hypothesispytest metadata pytest-split "
    "pytest_cov pytest_mock pytest_order randomly rerunfailures syrupy timeout xdist"
)
XDIST = ("-n", "2")
RAN = """
    import os, pytest
    @pytest.fixture(autouse=True)
    def note(request):
        with open("ran.log", "a") as log: print(request.node.name, file=log)
"""
LIBRARY = """
    def sign(x):
        if x < 0:
            return -1
        return 1
    def double(x):
        return 2 * x
    def unused():
        return None
"""
COVERED = {
    "lib.py": LIBRARY,
    "pytest.ini": "[pytest]\npythonpath = .\naddopts = --cov=lib --cov-branch --cov-report=json",
    "test_a.py": "import lib\ndef test_a(): assert lib.sign(1) == 1",
    "test_b.py": "import lib\ndef test_b(): assert lib.double(1) == 2",
    "test_c.py": "import lib\ndef test_c(): assert lib.sign(-1) == -1",
}
SNAPSHOTS = {
    f"test_{name}.py": f"def test_one(snapshot): assert snapshot == '{name}'\n"
    f"def test_two(snapshot): assert snapshot == ['{name}']"
    for name in "abc"
}


class Suite:
    def __init__(self, project):
        self.project = project
        project.variables.clear()

    def using(self, names, files):
        blocked = set(INSTALLED.split()) - set(names.split())
        self.project.variables["PYTEST_ADDOPTS"] = " ".join(f"-p no:{n}" for n in sorted(blocked))
        self.project.write(files)
        return self

    def pytest(self, *args):
        return self.project.execute([PYTHON, "-m", "pytest", "-p", "no:cacheprovider", *args])

    def run(self, *args) -> Run:
        return self.project.execute([PYTHON, *self.project.command(*args)[1:]])

    def take(self, name):
        text = self.project.read(name)
        (self.project.path / name).unlink()
        return text

    def same_outcomes(self, *args):
        """Returns the runner's."""
        theirs, ours = self.pytest("-rA", *args), self.run("-j2", *args)
        found = re.findall(r"^(PASSED|FAILED) \S+?::(\S+)", theirs.stdout, re.MULTILINE)
        assert ours.outcomes == {name: word.lower() for word, name in found}, ours.text
        assert ours.code == theirs.code
        return ours


@pytest.fixture
def suite(project):
    return Suite(project)


@pytest.fixture(params=["xdist", ""], ids=["with xdist", "without xdist"])
def xdist(request):
    return request.param


@pytest.mark.parametrize(
    "more", ["", "--isolation=test", "--no-fork --isolation=file", "-j2", "-j2 --isolation=test"]
)
def test_cov_measures_what_pytest_does(suite, more):
    suite.using("pytest_cov", COVERED).pytest().expect(0)
    theirs = json.loads(suite.take("coverage.json"))
    run = suite.run("--cov-report=term", *more.split()).expect(0)
    assert json.loads(suite.take("coverage.json"))["files"] == theirs["files"]
    assert run.stdout.count("TOTAL") == 1
    assert [path.name for path in suite.project.path.glob(".coverage*")] == [".coverage"]


@pytest.mark.parametrize(("least", "code"), [(85, 0), (95, 1)])
def test_cov_fail_under_is_for_the_whole_run(suite, xdist, least, code):
    suite.using(f"pytest_cov {xdist}", COVERED).pytest(f"--cov-fail-under={least}").expect(code)
    run = suite.run(f"--cov-fail-under={least}").expect(code)
    assert run.stdout.count(f"Required test coverage of {least}%") == 1


def test_cov_keeps_neither_a_retrys_lines_nor_loses_them_to_a_listing(suite):
    flaky = """
        import os, lib
        def test_flaky():
            if os.path.exists("seen"): return lib.unused()
            os.mkdir("seen"); assert False
    """
    suite.using("pytest_cov", {**COVERED, "test_d.py": flaky})
    assert suite.run("--on-flaky=warn").expect(0).verdicts == {"test_flaky": "flaky"}
    report, data = suite.project.read("coverage.json"), suite.project.path / ".coverage"
    assert json.loads(report)["files"]["lib.py"]["missing_lines"] == [8]
    before = data.read_bytes()
    suite.run("list").expect(0)
    assert (suite.project.read("coverage.json"), data.read_bytes()) == (report, before)
    assert list(suite.project.path.glob(".coverage*")) == [data]


def test_cov_does_not_hide_a_broken_conftest(suite):
    suite.using("pytest_cov", {**COVERED, "conftest.py": "import missing"})
    assert "No module named 'missing'" in suite.run().expect(1).stdout


def test_django_gives_each_slot_a_database(suite):
    test = """
        import os, time, pytest
        from django.contrib.auth.models import User
        from django.db import connection
        @pytest.mark.django_db(transaction=True)
        def test_NAME():
            User.objects.create(username="same")
            with open("names.log", "a") as log: print(connection.settings_dict["NAME"], file=log)
            while len(open("names.log").readlines()) < 2: time.sleep(0.02)
            assert User.objects.count() == 1
    """
    settings = """
        INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "TEST": {"NAME": "db"}}}
    """
    files = {f"test_{name}.py": test.replace("_NAME", f"_{name}") for name in "ab"}
    ini = "[pytest]\npythonpath = .\nDJANGO_SETTINGS_MODULE = settings"
    suite.using("django xdist", {**files, "settings.py": settings, "pytest.ini": ini})
    suite.pytest(*XDIST).expect(0)
    theirs = sorted(suite.take("names.log").split())
    suite.run(*XDIST).expect(0)
    assert sorted(suite.take("names.log").split()) == theirs == ["db_gw0", "db_gw1"]


def test_asyncio(suite):
    source = """
        import asyncio, pytest, pytest_asyncio
        pytestmark = pytest.mark.asyncio(loop_scope="module")
        @pytest_asyncio.fixture(scope="module", loop_scope="module")
        async def loop(): yield asyncio.get_running_loop()
        async def test_first(loop): assert asyncio.get_running_loop() is loop
        async def test_second(loop): assert asyncio.get_running_loop() is loop
        async def test_fails(): assert await asyncio.sleep(0, 1) == 2
    """
    assert len(suite.using("asyncio", {"test_a.py": source}).same_outcomes().outcomes) == 3


def test_randomly_has_one_seed_for_workers_retries_and_reruns(suite, xdist):
    source = """
        import random, pytest
        @pytest.mark.parametrize("n", range(4))
        def test_NAME(n):
            with open("draws.log", "a") as log: print(f"NAME{n}:{random.random()}", file=log)
            assert "NAME" != "a" or n
    """
    suite.using(f"randomly {xdist}", {f"test_{n}.py": source.replace("NAME", n) for n in "ab"})
    run = suite.run("-j2").expect(1)
    (seed,) = re.findall(r"Using (--randomly-seed=\d+)", run.stdout)
    ours, order = set(suite.take("draws.log").split()), list(run.outcomes)
    theirs = suite.pytest("-v", seed).expect(1)
    assert ours == set(suite.take("draws.log").split())
    assert [t for t in order if "_a" in t] == re.findall(r"::(test_a\S+) [PF]", theirs.stdout)

    rerun = next(line for line in run.lines if line.startswith("To rerun: "))
    suite.project.execute(shlex.split(rerun.removeprefix("To rerun: "))).expect(1)
    assert set(suite.take("draws.log").split()) < ours
    shutil.move(run.report, kept := run.report.with_name("kept"))
    suite.run("repro", kept).expect(1)
    assert set(suite.take("draws.log").split()) == ours


def test_rerunfailures(suite, xdist):
    source = """
        import itertools, pytest
        tries, dials = itertools.count(), itertools.count()
        def test_third_time(): assert next(tries) == 2
        def test_never(): assert False
    """
    if pytest.version_tuple >= (9,):
        source += """
        def test_subtests(subtests):
            dial = next(dials)
            with subtests.test(): assert dial
        """
    suite.using(f"rerunfailures {xdist}", {"test_a.py": source})
    run = suite.same_outcomes("--reruns", "2")
    assert (run.outcomes["test_third_time"], run.code) == ("passed", 1)
    run = suite.run("--reruns=2", "-rR", "-k", "not never").expect(0)
    assert "RERUN test_a.py::test_third" in run.stdout


def test_timeout(suite):
    source = "import time\ndef test_slow(): time.sleep(60)\ndef test_next(): pass"
    run = suite.using("timeout", {"test_a.py": source}).same_outcomes("--timeout", "1")
    assert "Timeout" in run.tests["test_slow"]["message"]
    assert "timeout: 1.0s" in run.stdout


def rows_of(page):
    data = json.loads(html.unescape(re.search(r'data-jsonblob="([^"]*)"', page)[1]))
    return {name: [row["result"] for row in rows] for name, rows in data["tests"].items()}


def test_html_has_every_test(suite, xdist):
    files = {
        "test_a.py": "def test_passes(): print('some output')\ndef test_fails(): assert 1 == 2",
        "test_b.py": "import pytest\ndef test_skips(): pytest.skip()",
        "test_c.py": "def test_broken(missing): pass",
    }
    suite.using(f"html html_fixtures metadata {xdist}", files).pytest("--html=r.html").expect(1)
    theirs = rows_of(suite.take("r.html"))
    assert suite.run("-j2", "--html=r.html").expect(1).stdout.count("Generated html report") == 1
    suite.run("list", "--html=r.html").expect(0)
    page = suite.take("r.html")
    assert rows_of(page) == theirs and len(theirs) == 4
    assert "some output" in page


def test_split_stores_all_durations_and_makes_pytests_groups(suite):
    files = {f"test_{n}.py": f"def test_{n}1(): pass\ndef test_{n}2(): pass" for n in "abc"}
    suite.using("pytest-split", {**files, "conftest.py": RAN}).pytest("--store-durations")
    theirs = json.loads(suite.take(".test_durations"))
    suite.run("-j2", "--store-durations").expect(0)
    assert json.loads(suite.project.read(".test_durations")).keys() == theirs.keys()
    for algorithm in ("duration_based_chunks", "least_duration"):
        suite.take("ran.log")
        group = ("--splits", "2", "--group", "2", "--splitting-algorithm", algorithm)
        suite.pytest(*group).expect(0)
        theirs = sorted(suite.take("ran.log").split())
        assert sorted(suite.run(*group).expect(0).outcomes) == theirs
    assert sorted(line.partition("::")[2] for line in suite.run("list", *group).lines) == theirs


def test_mock(suite):
    source = """
        import os
        def test_patches(mocker):
            mocker.patch("os.getcwd", return_value="x").assert_not_called()
            assert os.getcwd() == "x"
        def test_sees_none(): assert os.getcwd() != "x"
        def test_fails(mocker): mocker.stub().assert_called_once()
    """
    assert suite.using("pytest_mock", {"test_a.py": source}).same_outcomes().leaked == {}


def ordered(**orders):
    tests = (f"@pytest.mark.order({n})\ndef test_{name}(): pass" for name, n in orders.items())
    return "\n".join(["import pytest", *tests])


def test_order_holds_across_files(suite):
    files = {"test_a.py": ordered(a=4, b=3), "test_b.py": ordered(c=2, d=1)}
    suite.using("pytest_order", {**files, "conftest.py": RAN}).pytest().expect(0)
    theirs = suite.take("ran.log")
    suite.run().expect(0)
    assert suite.take("ran.log") == theirs == "test_d\ntest_c\ntest_b\ntest_a\n"


def test_an_order_that_alternates_between_files_is_kept(suite):
    files = {"test_a.py": ordered(a=3, b=1), "test_b.py": ordered(c=2)}
    suite.using("pytest_order", {**files, "conftest.py": RAN}).run().expect(0)
    assert suite.take("ran.log").split() == ["test_b", "test_c", "test_a"]


def test_benchmark_measures_with_one_worker_and_is_off_with_several(suite):
    suite.using("benchmark xdist", {"test_a.py": "def test(benchmark): assert benchmark(int) == 0"})
    assert "Name (time in" in suite.run("--benchmark-max-time=0.01").expect(0).stdout
    assert "Name (time in" not in suite.pytest(*XDIST).expect(0).stdout
    assert "pytest-benchmark measures nothing" in suite.run(*XDIST).expect(0).stdout


def test_hypothesis(suite):
    source = """
        from hypothesis import given, strategies
        @given(strategies.integers())
        def test_holds(n): assert n - n == 0
        @given(strategies.integers())
        def test_breaks(n): assert n < 10
    """
    suite.using("hypothesispytest", {"test_a.py": source})
    run = suite.same_outcomes("--hypothesis-show-statistics", "--hypothesis-seed=3")
    assert "n=10" in run.stdout
    assert run.stdout.count("Hypothesis Statistics") == run.stdout.count("test_holds:") == 1


def snapshots(suite):
    return {p.name: p.read_text() for p in (suite.project.path / "__snapshots__").iterdir()}


def test_syrupy_writes_checks_and_prunes_as_under_pytest(suite, xdist):
    suite.using(f"syrupy {xdist}", SNAPSHOTS).pytest("--snapshot-update").expect(0)
    theirs = snapshots(suite)
    shutil.rmtree(suite.project.path / "__snapshots__")
    assert "6 snapshots generated" in suite.run("-j2", "--snapshot-update").expect(0).stdout
    assert snapshots(suite) == theirs
    assert "6 snapshots passed" in suite.run("-j2").expect(0).stdout

    suite.project.write({"test_c.py": SNAPSHOTS["test_c.py"].partition("\n")[0]})
    suite.pytest().expect(1)
    assert "1 snapshot unused" in suite.run("-j2").expect(1).stdout
    suite.run("-j2", "--snapshot-update").expect(0)
    suite.pytest().expect(0)


@pytest.mark.parametrize(
    "part",
    [
        ("test_a.py",),
        ("test_a.py::test_one",),
        ("-k", "one"),
        ("-i", "test_b"),
        ("--shard", "1", "2"),
        ("--config", "periodic"),
    ],
    ids=" ".join,
)
def test_syrupy_deletes_nothing_for_tests_that_were_left_out(suite, part):
    suite.using("syrupy", SNAPSHOTS).pytest("--snapshot-update").expect(0)
    before = snapshots(suite)
    assert suite.run("--snapshot-update", *part).code in (0, 5)
    assert snapshots(suite) == before


def test_syrupy_with_isolation(suite):
    suite.using("syrupy", SNAPSHOTS).pytest("--snapshot-update").expect(0)
    suite.run("--isolation", "test").expect(0)
    assert (
        "--isolation file" in suite.run("--isolation", "test", "--snapshot-update").expect(2).text
    )
    suite.pytest().expect(0)


def test_all_of_them_together(suite):
    files = {**COVERED, "test_d.py": "def test_d(): assert False"}
    args = ("--reruns=1", "--html=r.html", "--store-durations", "--timeout=60")
    suite.using(INSTALLED, files)
    assert suite.same_outcomes(*args).verdicts == {"test_d": "consistent"}
    assert len(rows_of(suite.take("r.html"))) == 4
