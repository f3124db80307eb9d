"""Jobs on CUDA and ROCm, with real torch on a fake driver."""

import os
import shutil
from types import SimpleNamespace

import drivers
import pytest
from harness import CHECKOUT, PASSING
from script_standin import script_with
from standin import light, script

from testrunner.execution.devices import Devices
from testrunner.execution.leases import Leases
from testrunner.worker.devices import visibility

SEEN = "print(__name__, *sitecustomize.visible(), file=open(os.environ['SEEN'], 'a'))"
HEAD = "import os, pytest, sitecustomize, torch\nCARDS = torch.cuda.device_count()\n"


@pytest.fixture
def cards(project):
    drivers.install(project, drivers.CARDS, SEEN=str(project.path / "seen"))
    return project.write({"testrunner.yaml": "lease_dir: leases"})


def seen(project):
    lines = map(str.split, project.read("seen").splitlines())
    return {name: [int(card) for card in cards] for name, *cards in lines}


def test_no_test_vanishes_or_skips_for_want_of_a_card_that_the_job_has(cards):
    two = "@pytest.mark.skipif(CARDS < 2, reason='one card')\n"
    cards.write(
        test_plain=f"{HEAD}ci_hardware = 'device-specific:cuda'\n"
        f"{two}def test_it(): {SEEN}\nif CARDS > 1:\n    def test_more(): pass",
        test_serial=f"{HEAD}{two}@pytest.mark.serial\ndef test_it(): {SEEN}",
        test_declared=f"{HEAD}ci_hardware = 'device-generic'\ndef test_it(): {SEEN}",
        test_each=f"{HEAD}ci_hardware = 'device-generic'\n"
        "@pytest.mark.parametrize('n', range(CARDS))\ndef test_it(n): assert n < 2",
        test_import=f"{HEAD}ci_hardware = 'device-generic'\nassert CARDS > 1\n{PASSING}",
    )
    run = cards.run("--device", "cuda", "--device-count", 3, "-j2", DRIVER_CARDS="4").expect(1)
    assert len(run.by_id) == 8 and not run.errors
    assert {test: o for test, o in run.by_id.items() if o != "passed"} == {
        "test_each.py::test_it[2]": "failed"
    }
    found = seen(cards)
    assert sorted(found["test_plain"]) == found["test_serial"] == [0, 1, 2]
    assert found["test_declared"] in ([0], [1], [2])
    # torch has no `uuid` here, as in 2.4.
    assert {p.stem for p in (cards.path / "leases").iterdir()} == {f"cuda_paper{n}" for n in "012"}


def test_a_job_for_more_cards_than_there_are_is_refused(cards):
    run = cards.write(test_a=PASSING).run("--device", "cuda", "--device-count", 8).expect(2)
    assert "for 8 cuda devices, and this machine shows 1" in run.stderr


def test_on_rocm_workers_stay_on_the_cards_that_cudas_variable_gives(cards):
    cards.write(
        {"test/pytest_shard_custom.py": "", "test/test_a.py": f"{HEAD}def test_it(): {SEEN}"}
    )
    machine = {"DRIVER_CARDS": "4", "DRIVER_ROCM": "1", "BUILD_ENVIRONMENT": "rocm"}
    cards.run(**machine, CUDA_VISIBLE_DEVICES="2,3").expect(0)
    assert sorted(seen(cards)["test_a"]) == [2, 3]


def test_only_workers_on_a_card_get_a_share_of_its_memory(cards):
    body = "print(os.environ.get('NUM_PARALLEL_PROCS'), file=open(os.environ['SEEN'], 'a'))"
    cards.write({"test/pytest_shard_custom.py": "", "test/test_a.py": script(body)})
    cards.run("--device", "cpu", "-j12").expect(0)
    cards.run("--device", "cuda", "-j3").expect(0)
    assert cards.read("seen").split() == ["None", "3"]


def test_no_more_workers_share_a_card_than_its_memory_allows(cards):
    body = "print(os.environ.get('NUM_PARALLEL_PROCS'), file=open(os.environ['SEEN'], 'a'))"
    cards.write({"test/pytest_shard_custom.py": "", "test/test_a.py": script(body)})
    for device in ((), ("--device", "cuda")):
        run = cards.run(*device, "-j12", BUILD_ENVIRONMENT="cuda").expect(0)
        assert "only 4 workers share a card of 8 GiB" in run.stdout
    assert cards.read("seen").split() == ["4", "4"]


@pytest.mark.parametrize("has_script", [False, True])
def test_there_are_as_many_ranks_as_the_job_has_cards(cards, has_script):
    name = "distributed/test_distributed_spawn"
    body = "os.environ['BACKEND'] == 'test' or self.assertEqual(os.environ['WORLD_SIZE'], '2')"
    cards.write({"test/pytest_shard_custom.py": "", f"test/{name}.py": light(test_it=body)})
    if has_script:
        ranks = "import torch; BACKENDS['gloo'] = torch.cuda.device_count()"
        handler = f"CUSTOM_HANDLERS = {{{name!r}: test_distributed}}"
        cards.write({"test/run_test.py": script_with(f"{ranks}\n{handler}")})
    run = cards.run("--device", "cuda", "--device-count", 2, DRIVER_CARDS="4").expect(0)
    assert run.outcomes["TestIt::test_it[gloo]"] == "passed"


def test_under_mig_the_job_has_the_one_device_that_a_process_can_use(cards):
    cards.write(test_a="import testrunner\ndef test_it(): assert testrunner.device_count() == 1")
    cards.run("--device", "cuda", DRIVER_CARDS="8", DRIVER_MIG="1").expect(0)


def test_xpus_numbers_are_those_of_the_mask(project):
    torch = """
        import os
        from types import SimpleNamespace as N
        BOARD = [N(name=name, total_memory=1) for name in ("integrated", "card", "card")]
        mask = os.environ.get("ZE_AFFINITY_MASK")
        shown = [BOARD[int(number)] for number in mask.split(",")] if mask else BOARD
        shown = [gpu for gpu in shown if gpu.name == "card"] or shown
        xpu = N(is_available=lambda: True, device_count=shown.__len__)
        xpu.get_device_properties = shown.__getitem__
        __version__ = "0"
    """
    body = "import os\ndef test_it(): assert os.environ['ZE_AFFINITY_MASK'] == '1'"
    project.write({"site/torch.py": torch, "testrunner.yaml": "lease_dir: leases"}, test_a=body)
    site = str(project.path / "site")
    project.run("--device", "xpu", "--device-count", 1, PYTHONPATH=site).expect(0)


def test_a_card_draws_by_the_seed_whichever_test_starts_it(cards):
    cards.write(
        test_a="""
            import os, pytest, torch
            def test_seeds(): torch.manual_seed(5)
            @pytest.mark.parametrize("n", [0, 1])
            def test_draws(n):
                torch.cuda.init()
                number = torch.randint(2**40, (), generator=torch.cuda.default_generators[0])
                print(int(number), file=open(os.environ["SEEN"], "a"))
        """,
        test_b="""
            import torch
            torch.cuda.manual_seed_all(7)
            def test_keeps_its_own_seed():
                torch.cuda.init()
                assert torch.cuda.initial_seed() == 7
        """,
    )
    job = ("--device", "cuda", "--seed", 4)
    for file in ("test_a.py", "test_b.py"):  # A seed at import holds for the whole session.
        cards.run(*job, file).expect(0)
    cards.run(*job, "test_a.py::test_draws[1]", "--isolation", "test").expect(0)
    first, second, alone = cards.read("seen").split()
    assert first != second == alone


def test_an_isolated_class_gets_a_new_process_after_a_dead_context(cards):
    cards.write(
        test_a="""
            import sitecustomize, torch
            class TestIt:
                def test_kills(self):
                    sitecustomize.context.is_dead = True
                    torch.cuda.synchronize()
                def test_next(self): torch.cuda.synchronize()
        """
    )
    run = cards.run("--device", "cuda", "--isolation", "class").expect(1)
    assert run.outcomes == {"TestIt::test_kills": "failed", "TestIt::test_next": "passed"}


def test_without_posix_the_example_runs_cold(project):
    shutil.copytree(CHECKOUT / "examples", project.path / "examples")
    drivers.install(project, drivers.NO_POSIX).write({"testrunner.yaml": "root: examples"})
    run = project.run("--config", "trunk", "--device", "cpu").expect(0)
    assert len(run.by_id) > 10 and not any(unit["forked"] for unit in run.results["units"])


def test_without_posix_isolation_timeouts_and_verdicts_work(project):
    drivers.install(project, drivers.NO_POSIX)
    project.write(
        test_a="import time\ndef test_hangs(): time.sleep(60)\ndef test_next(): pass",
        test_b="seen = []\ndef test_pollutes(): seen.append(1)\ndef test_victim(): assert not seen",
    )
    run = project.run("test_a.py", "--isolation", "test", "--test-timeout", 2, "--no-retry")
    assert run.expect(1).outcomes == {"test_hangs": "timeout", "test_next": "passed"}
    assert project.run("test_b.py").expect(1).verdicts == {"test_victim": "order-dependent"}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("given", "variables", "ids", "identities"),
    [
        ({}, ["HIP"], "01", "ab"),
        ({"CUDA": "2,3"}, ["HIP", "CUDA"], "23", "cd"),
        ({"CUDA": "0,1", "HIP": "3,1"}, ["HIP", "CUDA"], "31", "db"),
        ({"ROCR": "1,2,3", "HIP": "2,0"}, ["HIP"], "20", "db"),
    ],
)
def test_rocms_variables(monkeypatch, given, variables, ids, identities):
    monkeypatch.setattr(os, "environ", {f"{k}_VISIBLE_DEVICES": v for k, v in given.items()})
    found = visibility.settle(None, "cuda", is_rocm=True)
    assert [name.partition("_")[0] for name in found] == variables
    assert visibility.ids(found, 2) == list(ids)
    module = SimpleNamespace(_raw_device_uuid_amdsmi=lambda: list("abcd"))
    assert visibility.identities(module, ids, is_rocm=True) == list(identities)


@pytest.mark.quick
@pytest.mark.parametrize(("keeps_order", "shown"), [(True, ["4,6", "6,4"]), (False, ["4,6"])])
def test_a_worker_that_sees_all_devices_has_leased_the_first(tmp_path, keeps_order, shown):
    ids = ("4", "6")
    found = Devices(2, visibility=("V",), keeps_order=keeps_order, ids=ids, identities=ids)
    leases = Leases("npu", found, 1, str(tmp_path))
    taken = list(filter(None, [leases.take(1) for _ in range(3)]))
    assert [dict(lease.variables)["V"] for lease in taken] == shown
    assert [lease.ids for lease in taken] == [(each[0],) for each in shown]
    narrow = leases.take(1, is_narrow=True)
    assert narrow is None if keeps_order else dict(narrow.variables)["V"] == "6"
