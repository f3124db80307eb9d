"""Backends, leases on their devices, and memory."""

import json
import os
import shutil
import signal

import pytest
from harness import CHECKOUT, FAILING, PASSING, wait_until
from standin import fake_torch

from testrunner.support.resources import container_memory

CHIP = """
    import os, types, torch
    def synchronize():
        if hasattr(torch, "ruined"):
            raise RuntimeError("device-side assert triggered")
    torch.chip = types.SimpleNamespace(
        is_available=lambda: True,
        device_count=lambda: len(os.environ.get("CHIPS", "0,1,2").split(",")),
        synchronize=synchronize,
    )
    DESCRIPTION = {"visibility": "CHIPS"}
"""
HOLDS = """
    import os, time, testrunner
    class TestIt:
        {metadata}
        def test_it(self):
            cards = os.environ["CHIPS"].split(",")
            assert len(cards) == testrunner.device_count()
            start = time.time()
            time.sleep(0.3)
            print(__name__, ",".join(cards), start, time.time(), file=open("uses", "a"))
"""
SINGLE = HOLDS.format(metadata='ci_hardware = "device-generic"')


@pytest.fixture
def chip(project):
    project.variables["PYTHONPATH"] = str(project.path / "site")
    settings = "lease_dir: leases\nbackends:\n  chip: {import: chip, visibility: CHIPS}"
    return project.write({"testrunner.yaml": settings, "site/chip.py": CHIP, **fake_torch()})


def uses(project):
    lines = map(str.split, project.read("uses").splitlines())
    return [(name, cards.split(","), float(a), float(b)) for name, cards, a, b in lines]


def most_on_one_card(found):
    return max(
        sum(card in others and begin <= start < end for _, others, begin, end in found)
        for _, cards, start, _ in found
        for card in cards
    )


def test_workers_lease_within_the_visibility_that_is_set(chip):
    chip.write(
        **{f"test_{n}": SINGLE for n in range(4)},
        test_all=HOLDS.format(metadata='ci_hardware = "multi-device-generic"'),
        test_two=HOLDS.format(metadata='ci_hardware = "multi-device-generic"; ci_min_devices = 2'),
        test_asks=HOLDS.format(metadata="skips = testrunner.device_count() < 2"),
    )
    run = chip.run("--device", "chip", CHIPS="4,6,7").expect(0)
    found = uses(chip)
    sizes = {name: len(cards) for name, cards, _, _ in found if len(cards) > 1}
    assert sizes == {"test_all": 3, "test_two": 2, "test_asks": 3} and len(run.by_id) == 7
    assert {card for _, cards, _, _ in found for card in cards} == {"4", "6", "7"}
    # The unclassified class computes on the first of those that it sees.
    leased = [(n, cards[:1] if n == "test_asks" else cards, *times) for n, cards, *times in found]
    assert most_on_one_card(leased) == 1


def test_a_stated_number_shares_a_card(chip):
    chip.write(**{f"test_{n}": SINGLE for n in range(4)})
    chip.run("--device", "chip", "--workers-per-device", "2", CHIPS="5").expect(0)
    assert most_on_one_card(uses(chip)) == 2


def test_leases_hold_across_runners_until_the_holder_is_killed(chip):
    chip.variables["CHIPS"] = "0"
    holds = "import time\ndef test_it(): open('held', 'w'); time.sleep(60)"
    chip.write(test_holds=holds, test_waits=SINGLE)
    holder = chip.start("--device", "chip", "test_holds.py", "--report-dir", chip.path / "first")
    try:
        wait_until((chip.path / "held").exists)
        waiter = chip.start("--device", "chip", "test_waits.py", "--workers-per-device", "3")
        while "waiting for a device" not in waiter.stdout.readline():
            assert waiter.poll() is None
        assert not (chip.path / "uses").exists()
    finally:
        os.kill(holder.pid, signal.SIGKILL)
        chip.finish(holder)
    chip.finish(waiter).expect(0)
    assert {lock.stat().st_mode & 0o777 for lock in (chip.path / "leases").iterdir()} == {0o666}


def test_a_dead_device_gets_a_new_worker(chip):
    chip.write(
        {"testrunner.yaml": chip.read("testrunner.yaml") + "reset: false"},
        test_a="""
            import torch
            def test_ruins(): torch.ruined = True; torch.chip.synchronize()
            def test_next(): torch.chip.synchronize()
        """,
    )
    run = chip.run("--device", "chip", "--no-keep-going").expect(1)
    assert run.outcomes == {"test_ruins": "failed", "test_next": "passed"}
    assert run.verdicts == {"test_ruins": "consistent"}
    assert "left the chip device unusable (device-side assert triggered)" in run.stdout


def test_a_backend_from_an_entry_point(chip):
    points = "[testrunner.backends]\nchip = chip:DESCRIPTION"
    chip.write({"testrunner.yaml": "lease_dir: leases"}, test_a=SINGLE)
    assert "the setting `backends` adds one" in chip.run("--device", "chip").expect(2).stderr
    chip.write(
        {
            "site/chip-1.dist-info/entry_points.txt": points,
            "site/chip-1.dist-info/METADATA": "Name: c",
        }
    )
    assert chip.run("--device", "chip").expect(0).results["units"][0]["devices"] == ["0"]


def test_rocm_is_cuda_to_torch_and_has_its_own_variable(tree):
    body = """
        import os, testrunner
        def test_it():
            assert os.environ["HIP_VISIBLE_DEVICES"] in ("0,1", "1,0")
            assert testrunner.current_device() == "cuda"
    """
    tree.write({"testrunner.yaml": "lease_dir: leases", "test/test_a.py": body})
    tree.write(fake_torch(gpus=2, cuda="13"))
    assert "no rocm device" in tree.run("--device", "rocm").expect(2).stderr
    tree.write(fake_torch(gpus=2, hip="7"))
    tree.run("--device", "rocm", HIP_VISIBLE_DEVICES="0,1").expect(0)
    tree.write({"test/test_a.py": body.replace("testrunner.current_device()", "'cuda'")})
    tree.run(BUILD_ENVIRONMENT="linux-rocm").expect(0)


def test_expected_failures_shrink(chip):
    asks = "import testrunner\ndef test_it(): testrunner.current_device()\ndef test_host(): pass"
    failing = f"    ci_hardware = 'device-generic'\n    {FAILING.replace('()', '(self)')}"
    chip.write(test_a=f"class TestIt:\n{failing}\n{asks}")
    words = ("--device", "chip", "--expected-failures", "known.json")
    assert "known.json" in chip.run(*words).expect(2).stderr
    chip.run(*words, "--update-expected-failures").expect(0)
    run = chip.run(*words).expect(0)
    rates = {entry["id"]: entry["rate"] for entry in run.results["classes"]}
    assert rates == {"test_a.py::TestIt": 0, "test_a.py": 1} and "Pass rates on chip" in run.stdout
    chip.write(test_a=f"class TestIt:\n    def test_it(self): pass\n{FAILING}")
    assert "Now passing: 1 expected failure" in chip.run(*words).expect(1).stdout
    chip.run(*words, "-k", "TestIt", "--update-expected-failures").expect(0)
    assert json.loads(chip.read("known.json")) == {"schema": 1, "expected_failures": {}}


def test_the_example_backend_runs_the_device_generic_classes(project):
    shutil.copytree(CHECKOUT / "examples", project.path / "examples")
    settings = (CHECKOUT / "testrunner.yaml").read_text() + "lease_dir: leases"
    project.write({"testrunner.yaml": settings})
    run = project.run("--config", "pull", "--device", "tinychip", "--device-count", "1").expect(0)
    assert run.outcomes["TestRmsNormPRIVATEUSE1::test_matches_torch_tinychip_float32"] == "passed"
    assert run.outcomes["TestTraining::test_loss_falls"] == "passed"
    assert run.outcomes["TestTraining::test_running_mean_is_smoother"] == "xfailed"
    assert not any(name.startswith("TestSchedule") for name in run.outcomes)


GREEDY = """
    import time
    def test_it():
        held = b"x" * 300 * 2**20
        time.sleep(1.2)
"""


def test_a_worker_killed_for_memory_is_retried_alone_and_then_admitted_alone(project):
    project.write(test_a=GREEDY, test_b=GREEDY)
    run = project.run("-j2", "--memory-limit", "500M").expect(0)
    (killed,) = (test for test in run.results["tests"] if test["outcome"] == "crashed")
    assert killed["verdict"] == "flaky" and killed["machine"].startswith("out of memory")
    run = project.run("-j2", "--memory-limit", "500M").expect(0)
    order = [e["type"] for e in run.events if e["type"] in ("UnitStarted", "UnitFinished")]
    assert order == ["UnitStarted", "UnitFinished"] * 2


def test_a_file_killed_at_import_is_tried_again(project):
    once = "import os\nif not os.path.exists('seen'): open('seen', 'w'); os.kill(os.getpid(), 9)\n"
    run = project.write(test_a=once + PASSING).run().expect(0)
    assert run.outcomes == {"test_it": "passed"} and "out of memory, perhaps" in run.stdout
    run = project.write(test_a="import os; os.kill(os.getpid(), 9)").run().expect(1)
    assert "out of memory" in run.errors["test_a.py"]


def test_a_full_disk_is_named_only_if_one_is_full(project):
    project.write(test_a="def test_it(): open('/dev/full', 'wb', 0).write(b'x')")
    assert "machine" not in project.run().expect(1).tests["test_it"]
    no_room = "import shutil, types\nshutil.disk_usage = lambda _: types.SimpleNamespace(free=0)"
    project.write({"machine/sitecustomize.py": no_room})
    run = project.run(PYTHONPATH=str(project.path / "machine")).expect(1)
    assert run.tests["test_it"]["machine"].startswith("a full disk")


def test_a_quiet_test_is_named(project):
    project.write(test_a="import time\ndef test_waits(): time.sleep(60)")
    run = project.run("--test-timeout", "3").expect(1)
    assert run.stdout.index("it neither prints nor computes") < run.stdout.index("TIMEOUT")


@pytest.mark.parametrize(
    ("membership", "group", "names"),
    [
        ("0::/job", "job", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/job",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_memory(project, membership, group, names):
    limit, used, cached = names
    files = {
        f"{group}/{limit}": "1000",
        f"{group}/{used}": "700",
        f"{group}/memory.stat": f"{cached} 50",
    }
    project.write({"cgroup": membership, "memory.max": "max", **files})
    assert container_memory(project.path / "cgroup", project.path) == 350
