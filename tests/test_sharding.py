import json
import random

import pytest
from harness import PASSING

from testrunner.errors import UsageError
from testrunner.model import Unit
from testrunner.planning.durations import read_test_times
from testrunner.planning.plan import load, pack

FILES = dict.fromkeys((f"test_{letter}" for letter in "abcde"), PASSING)
PYTORCH_TIMES = {
    "default": {"default": {"a": 1}, "slow": {"a": 2}},
    "linux-cuda": {"default": {"a": 3}},
}


@pytest.mark.parametrize("seed", range(30))
def test_shards_are_complete_disjoint_even_and_independent_of_order(seed):
    generator = random.Random(seed)
    times = [generator.choice([0, 1, generator.lognormvariate(2, 2)]) for _ in range(seed * 5)]
    units = [Unit(f"test_{number}.py", estimate=seconds) for number, seconds in enumerate(times)]
    count = generator.randint(1, 12)
    shards = pack(units, count)
    assert len(shards) == count
    assert sorted(u.file for shard in shards for u in shard) == sorted(u.file for u in units)
    assert pack(generator.sample(units, len(units)), count) == shards
    slack = max(times, default=0) + 0.05 * len(times)
    assert max(map(load, shards)) <= sum(times) / count + slack


def test_shards_follow_the_durations_and_run_each_test_once(project):
    times = {"test_a": 100, "test_b": 40, "test_c": 30, "test_d": 20, "test_e": 5}
    project.write({"times.json": json.dumps(times)}, **FILES)
    plan = project.run("plan", "--shards", "2", "--json", "--tests", "--test-times", "times.json")
    plan = json.loads(plan.expect(0).stdout)
    assert [shard["estimate"] for shard in plan["shards"]] == [100, 95]
    for shard in plan["shards"]:
        run = project.run("--shard", shard["index"], 2, "--test-times", "times.json").expect(0)
        assert sorted(run.by_id) == sorted(
            test for unit in shard["units"] for test in unit["tests"]
        )
        assert plan["digest"] in run.lines[0]
        assert json.loads((run.report / "plan.json").read_text())["digest"] == plan["digest"]


def test_what_ran_here_never_moves_a_file(project):
    project.write(**{**FILES, "test_e": "import time\ndef test_it(): time.sleep(1)"})
    before = project.run("list", "--shard", "1", "2").lines
    project.run().expect(0)
    assert sorted(project.run("--shard", "1", "2").by_id) == before


def test_an_empty_shard_passes_only_if_the_job_has_tests(project):
    project.write(test_a=PASSING)
    assert project.run("--shard", "2", "2").expect(0).by_id == {}
    project.run("--shard", "2", "2", "--config", "periodic").expect(5)


def test_a_missing_durations_file_is_a_warning(project):
    run = project.write(**FILES).run("--shard", "1", "2", "--test-times", "gone.json").expect(0)
    assert "no durations file gone.json" in run.stdout
    assert len(run.by_id) == 3


@pytest.mark.parametrize(
    ("environ", "seconds"),
    [
        ({}, 1),
        ({"TEST_CONFIG": "slow", "BUILD_ENVIRONMENT": "linux-cuda"}, 2),
        ({"JOB_NAME": "linux-cuda / test (default, 1, 5)"}, 3),
        ({"BUILD_ENVIRONMENT": "other", "TEST_CONFIG": "other"}, 1),
    ],
)
def test_pytorchs_durations_and_their_fallbacks(tmp_path, environ, seconds):
    path = tmp_path / "times.json"
    path.write_text(json.dumps(PYTORCH_TIMES), encoding="utf-8-sig")
    assert read_test_times(str(path), environ) == {"a": seconds}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1,\n', "times.json:2:1: a durations file must be valid JSON"),
        ("[]", "must be a JSON object"),
        ('{"a": "fast"}', "the time of 'a' must be seconds"),
        ('{"a": NaN}', "the time of 'a' must be seconds"),
        ('{"a": -1}', "the time of 'a' must be seconds"),
        ('{"job": {"config": {}}}', "no times for job 'default'"),
    ],
)
def test_damaged_durations_are_an_error(tmp_path, content, message):
    (tmp_path / "times.json").write_text(content)
    with pytest.raises(UsageError, match=message):
        read_test_times(str(tmp_path / "times.json"), {})
