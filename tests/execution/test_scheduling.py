"""Order, concurrency, thread counts and stopping early."""

import itertools
import json
import math
import os

import pytest
from harness import FAILING, PASSING

from testrunner.support.resources import container_quota

RECORDS_SPANS = """
    import json, time, pytest

    @pytest.fixture(autouse=True)
    def span(request):
        start = time.time()
        yield time.sleep(0.2)
        with open("spans", "a") as file:
            print(json.dumps([request.node.nodeid, start, time.time()]), file=file)
"""
MEETS = """
    import os, time
    def test():
        open(__name__, "w").close()
        while not (os.path.exists("test_a") and os.path.exists("test_b")):
            time.sleep(0.01)
"""
SHOWS_THREADS = "import os\ndef test(): open(__name__, 'w').write(os.environ['OMP_NUM_THREADS'])"


def test_files_run_side_by_side_each_in_its_own_process(project, mode):
    project.write(test_a=MEETS, test_b=MEETS)
    run = project.run("-j", "2", "--test-timeout", "30", *mode).expect(0)
    assert [unit["forked"] for unit in run.results["units"]] == [not mode] * 2


def test_longest_first_by_the_durations_file(project):
    times = {"times.json": json.dumps({"test_a": 1, "test_b": 30, "test_c": 5})}
    project.write(times, test_a=PASSING, test_b=PASSING, test_c=PASSING)
    project.write({"testrunner.yaml": "keep_whole: ['*']"})
    run = project.run("-j", "2", "--test-times", "times.json").expect(0)
    assert run.files == ["test_b.py", "test_c.py", "test_a.py"]


def test_longest_first_by_the_last_run(project):
    project.write(test_a=PASSING, test_b="import time\ndef test(): time.sleep(1.5)")
    assert project.run("-j", "2").files == ["test_a.py", "test_b.py"]
    assert project.run("-j", "2").files == ["test_b.py", "test_a.py"]
    project.write({".testrunner/last-run.json": '{"schema": 1, "failed": [1]}'})
    assert project.run("-j", "2", "--lf").expect(0).files == ["test_b.py", "test_a.py"]


def test_serial_files_and_tests_run_alone_and_no_other_file_twice(project):
    marked = "import pytest\ndef test_shared(): pass\n@pytest.mark.serial\ndef test_alone(): pass"
    project.write(
        {"testrunner.yaml": "serial: [test_alone*]"},
        conftest=RECORDS_SPANS,
        test_alone=PASSING,
        test_marked=marked,
        test_a=PASSING,
        test_b=PASSING,
    )
    run = project.run("-j", "4").expect(0)
    assert len(run.by_id) == 5
    assert sorted(run.files) == [f"test_{n}.py" for n in ("a", "alone", "b", "marked", "marked")]
    spans = [json.loads(line) for line in project.read("spans").splitlines()]
    for (one, start, end), (other, other_start, other_end) in itertools.combinations(spans, 2):
        if "alone" in one + other:
            assert end <= other_start or other_end <= start, (one, other)


def test_threads_are_shared_out_unless_the_user_set_them(project):
    cores = min(len(os.sched_getaffinity(0)), 2)
    pinned = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    files = dict.fromkeys(("test_a", "test_b", "test_c"), SHOWS_THREADS)
    project.write({"testrunner.yaml": "serial: test_c\njobs: auto"}, **files)
    run = project.execute(["taskset", "-c", pinned, *project.command()]).expect(0)
    assert run.events[0]["workers"] == cores
    assert [project.read(name) for name in files] == ["1", "1", str(cores)]
    project.run(OMP_NUM_THREADS="7").expect(0)
    assert [project.read(name) for name in files] == ["7"] * 3


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        (
            "4:memory:/x\n3:cpu,cpuacct:/docker/abc",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_container_quota(project, membership, files, cores):
    project.write({"cgroup": membership, **files})
    assert container_quota(project.path / "cgroup", project.path) == cores


@pytest.mark.parametrize("args", ["-x", "-xv", "--maxfail 1", "-- -x", "-x .", "-o addopts=-x"])
def test_stopping_at_the_first_failure(project, args):
    project.write(test_a=f"{FAILING}\ndef test_next(): pass", test_b=PASSING)
    if "addopts" in args:
        project.write({"pytest.ini": "[pytest]\naddopts = -x"})
    assert project.run("-j", "1", *args.split()).expect(1).by_id == {
        "test_a.py::test_it": "failed",
        "test_a.py::test_next": "not-run",
        "test_b.py::test_it": "not-run",
    }


def test_maxfail_counts_across_files(project):
    project.write(test_a=FAILING, test_b=FAILING, test_c=FAILING)
    run = project.run("-j", "1", "--maxfail", "2").expect(1)
    assert list(run.by_id.values()) == ["failed", "failed", "not-run"]


def test_without_keep_going_the_failing_file_is_finished_first(project):
    project.write(test_a=f"import os\ndef test_crash(): os.abort()\n{PASSING}", test_b=PASSING)
    run = project.run("-j", "1", "--no-keep-going").expect(1)
    assert list(run.by_id.values()) == ["crashed", "passed", "not-run"]


def test_last_failed(project):
    project.write(test_a=f"{FAILING}\ndef test_fine(): pass", test_b=PASSING, test_c="1 / 0")
    project.run().expect(1)
    project.write(test_a=f"{PASSING}\ndef test_fine(): pass", test_c=PASSING)
    assert set(project.run("--lf").expect(0).by_id) == {"test_a.py::test_it", "test_c.py::test_it"}
    assert len(project.run("--lf").expect(0).by_id) == 4


def test_per_process_options_in_the_ini_file_are_the_controllers(project):
    pytest.importorskip("xdist")
    ini = "[pytest]\naddopts = -n 2 --junitxml=all.xml --basetemp=scratch"
    source = """
        import os
        def test(tmp_path):
            assert "PYTEST_XDIST_WORKER" not in os.environ
            (tmp_path / __name__).touch()
    """
    project.write({"pytest.ini": ini}, test_a=source, test_b=source).run("-j", "1").expect(0)
    assert project.read("all.xml").count("<testcase") == 2
    assert len(list(project.path.glob("scratch/test[01]/test_*"))) == 2
