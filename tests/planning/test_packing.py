"""Seeded properties of the planner."""

import json
import random

import pytest

from testrunner.errors import UsageError
from testrunner.model.units import WHOLE, Part, Unit
from testrunner.planning.durations import Durations
from testrunner.planning.packing import Capacity, Workload, pack, shards_for
from testrunner.selection import Job

pytestmark = pytest.mark.quick


def suite(generator, files):
    workloads = []
    for number in range(files):
        names = ["", *(f"Test{n}" for n in range(generator.randrange(6)))]
        classes = {name: generator.choice([0.01, generator.lognormvariate(3, 2)]) for name in names}
        unit = Unit(
            f"f{number}.py", estimate=sum(classes.values()), serial=generator.random() < 0.1
        )
        workloads.append(Workload(unit, generator.choice([classes, classes, {}, None])))
    return workloads


@pytest.mark.parametrize("seed", range(60))
def test_shards_are_complete_disjoint_and_deterministic(seed):
    generator = random.Random(seed)
    workloads, count = suite(generator, seed), generator.choice([1, 2, 7, 40])
    capacity = Capacity(generator.randint(1, 4), generator.choice([0, 1, 5]))
    shards = pack(workloads, count, capacity)
    assert len(shards) == count
    assert pack(generator.sample(workloads, len(workloads)), count, capacity) == shards

    # The durations name neither the last classes, nor any parameter.
    owners = ["", *(f"Test{n}::" for n in range(6)), "TestGeneratedCPU::", "Test0::TestInner::"]
    for workload in workloads:
        file = workload.unit.file
        units = [unit for shard in shards for unit in shard if unit.file == file]
        assert sum(unit.estimate for unit in units) == pytest.approx(workload.unit.estimate)
        assert workload.classes is not None or [unit.part for unit in units] == [WHOLE]
        for owner in owners:
            test = f"{file}::{owner}test_it[{generator.random()}::x]"
            assert sum(unit.part.takes(test) for unit in units) == 1


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("count", "bound"), [(5, 1.03), (16, 1.05), (64, 1.15)])
def test_shards_end_together(seed, count, bound):
    generator, capacity = random.Random(seed), Capacity(3, 5)
    times = [[generator.lognormvariate(2, 2.2) for _ in range(3)] for _ in range(400)]
    workloads = [
        Workload(Unit(f"f{n}.py", estimate=sum(seconds)), dict(zip("ABC", seconds, strict=True)))
        for n, seconds in enumerate(times)
    ]
    longest = max(map(capacity.wall_time, pack(workloads, count, capacity)))
    assert longest <= bound * capacity.even_split((w.unit for w in workloads), count)


def parts(workloads, count, capacity):
    return sorted(str(unit.part) for shard in pack(workloads, count, capacity) for unit in shard)


def test_a_file_is_split_only_if_that_pays_and_by_classes_if_it_can_be():
    long = Workload(Unit("a.py", estimate=200), {"TestA": 100, "TestB": 100})
    assert parts([long], 1, Capacity(1, 5)) == [""]
    assert parts([long, Workload(Unit("b.py", estimate=199), {})], 2, Capacity(1, 5)) == ["", ""]
    assert parts([long], 2, Capacity(1, 5)) == ["TestA", "all but TestA"]
    assert len(parts([long], 2, Capacity(2, 5))) == 4
    assert parts([long], 2, Capacity(1, 150)) == [""]


def test_serial_work_holds_up_a_whole_shard():
    serial = Workload(Unit("serial.py", estimate=100, serial=True))
    others = [Workload(Unit(f"f{n}.py", estimate=100)) for n in range(3)]
    assert sorted(map(len, pack([serial, *others], 2, Capacity(3)))) == [1, 3]


def test_the_fewest_shards_for_a_target():
    workloads = [Workload(Unit(f"f{n}.py", estimate=60)) for n in range(12)]
    assert [shards_for(workloads, t, Capacity(2), 99) for t in (999, 180, 179, 60, 1)] == [
        1,
        2,
        3,
        6,
        6,
    ]


def test_slices_are_about_equal():
    tests = [f"a.py::TestA::test_{n}" for n in range(4000)]
    assert all(900 < sum(map(Part(slice=(k, 4)).takes, tests)) < 1100 for k in range(1, 5))


def read(tmp_path, content, job=None, **environ):
    (tmp_path / "times.json").write_text(content, encoding="utf-8-sig")
    durations = Durations()
    durations.read(str(tmp_path / "times.json"), job or Job(), environ)
    return durations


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
    def table(entry):
        default = {"default": {"a": entry(1)}, "slow": {"a": entry(2)}}
        return json.dumps({"default": default, "linux-cuda": {"default": {"a": entry(3)}}})

    assert read(tmp_path, table(int), **environ).files == {"a": seconds}
    assert read(tmp_path, table(lambda n: {"T": n}), **environ).classes == {"a": {"T": seconds}}


@pytest.mark.parametrize(("config", "device", "seconds"), [("pull", "cuda", 1), ("x", "cpu", 2)])
def test_exported_durations_come_from_the_nearest_job(tmp_path, config, device, seconds):
    times = {"pull on cuda": 1, "pull on cpu": 2, "trunk on cuda": 3}
    content = {"schema": 1, "jobs": {job: {"a.py": {"T": n}} for job, n in times.items()}}
    assert read(tmp_path, json.dumps(content), Job(config, device)).classes == {"a": {"T": seconds}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1,\n', "times.json:2:1: a durations file must be valid JSON"),
        ("[]", "must be a JSON object"),
        ('{"a": "fast"}', "the time of 'a' must be seconds"),
        ('{"a": NaN}', "the time of 'a' must be seconds"),
        ('{"a": -1}', "the time of 'a' must be seconds"),
        ('{"a": {"T": null}}', "in 'a': the time of 'T' must be seconds"),
        ('{"job": {"config": {}}}', "no times for job 'default'"),
        ('{"schema": 2, "jobs": {}}', "schema 2"),
        ('{"schema": 1, "jobs": []}', "must be an object"),
    ],
)
def test_damaged_durations_are_an_error(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("seed", range(20))
def test_no_unit_that_can_be_cut_is_longer_than_ten_minutes(seed):
    generator = random.Random(seed)
    classes = {f"Test{n}": generator.uniform(1, 2000) for n in range(generator.randint(1, 9))}
    unit = Unit("a.py", estimate=sum(classes.values()), serial=seed % 2 == 0)
    shards = pack([Workload(unit, classes)], generator.choice([1, 3]), Capacity(1, 5))
    assert max(unit.estimate for shard in shards for unit in shard) <= 600.001


def test_a_file_is_not_cut_where_its_own_start_up_would_eat_the_gain():
    def units(startup):
        workload = Workload(Unit("a.py", estimate=30, startup=startup), {"A": 15, "B": 15})
        return sum(map(len, pack([workload], 2, Capacity(1, 1))))

    assert (units(None), units(16)) == (2, 1)
