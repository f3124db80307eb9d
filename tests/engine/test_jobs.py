"""Selection by metadata, through the command line."""

import pytest
from harness import CHECKOUT, PASSING

TIERS = """
    from testrunner import classify

    class TestPull:
        def test(self): pass
        @classify(frequency="periodic:weekly")
        def test_weekly(self): pass

    class Trunk:
        ci_frequency = "Trunk"
    class TestTrunk(Trunk):
        def test(self): pass

    @classify(frequency="periodic")
    class TestDaily:
        def test(self): pass
        @classify(frequency="pull")
        def test_pull(self): pass
"""
PULL = {"TestPull::test", "TestDaily::test_pull"}
TRUNK, DAILY, WEEKLY = {"TestTrunk::test"}, {"TestDaily::test"}, {"TestPull::test_weekly"}

KINDS = """
    class TestGeneric:
        ci_hardware = "generic"
        def test(self): pass
    class TestCuda:
        ci_hardware = "device-specific:cuda"
        def test(self): pass
    class TestMulti:
        ci_hardware = "multi-device-generic"
        def test(self):
            import testrunner
            assert (testrunner.current_device(), testrunner.device_count()) == ("cpu", 2)
    class TestUnclassified:
        def test(self): pass
"""

PYTORCH_SPELLINGS = """
    import enum, pytest
    from torch.testing._internal.common_device_type import instantiate_device_type_tests
    from torch.testing._internal.common_distributed import MultiProcessTestCase, skip_if_lt_x_gpu
    from torch.testing._internal.common_utils import TestCase, slowTest

    HardwareClassification = enum.Enum("HardwareClassification", "GENERIC ACCELERATOR CUDA")

    class TestOps(TestCase):
        def test_add(self, device): pass
        @slowTest
        def test_slow(self, device): pass
    instantiate_device_type_tests(TestOps, globals())

    class TestNightly(TestCase):
        ci_frequency = "periodic:weekly"
        def test_long(self, device): pass
    instantiate_device_type_tests(TestNightly, globals())

    class TestHost(TestCase):
        hw_classification = HardwareClassification.GENERIC
        def test_host(self): pass
        @pytest.mark.periodic
        def test_marked(self): pass
    class TestCard(TestCase):
        hw_classification = HardwareClassification.CUDA
        def test_card(self): pass

    class TestRanks(MultiProcessTestCase):
        def test_ranks(self): pass
    class TestCounts(TestCase):
        @skip_if_lt_x_gpu(2)
        def test_counts(self): pass
    @pytest.mark.multigpu
    class TestMarked(TestCase):
        def test_multigpu(self): pass
"""
SEVERAL = {"test_ranks", "test_counts", "test_multigpu"}


def methods(ids):
    return {test_id.rpartition("::")[2] for test_id in ids}


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("--config pull", PULL),
        ("--config trunk", PULL | TRUNK),
        ("--config trunk --frequency trunk", TRUNK),
        ("--config periodic", DAILY | WEEKLY),
        ("--config periodic --every daily", DAILY),
        ("--config release", PULL | TRUNK | DAILY | WEEKLY),
        ("", PULL | TRUNK | DAILY | WEEKLY),
    ],
)
def test_frequencies(project, args, expected):
    assert set(project.write(test_a=TIERS).listed(*args.split())) == expected


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("", "Generic Cuda Multi Unclassified"),
        ("--config pull", "Generic Unclassified"),
        ("--device cpu --device-count 2", "Generic Multi Unclassified"),
        ("--device cpu --hardware unclassified test_a.py", "Unclassified"),
        ("--device cuda --device-count 1", "Cuda Unclassified"),
        ("--device cuda --device-count 2 --hardware multi-device-generic", "Multi"),
    ],
)
def test_hardware(project, args, expected):
    listed = project.write(test_a=KINDS).listed(*args.split())
    assert listed == [f"Test{name}::test" for name in expected.split()]


def test_a_run_tells_tests_the_device_and_counts_what_it_left_out(project):
    run = project.write(test_a=KINDS).run("--device", "cpu", "--device-count", "2").expect(0)
    assert run.outcomes["TestMulti::test"] == "passed"
    assert "1 test left out: 1 for other hardware" in run.stdout


def test_why(project):
    lines = project.write(test_a=KINDS, test_b=TIERS).run("list", "--why", "--config", "pull").lines
    assert "out  test_a.py::TestCuda  (1 test)  device-specific:cuda, pull: needs cuda" in lines[1]
    assert lines[4].startswith("in   test_b.py::TestPull  (1 test)")
    assert lines[5].startswith("out  test_b.py::TestPull::test_weekly  (1 test)")


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("--config pull --device cpu", {"test_add_cpu", "test_host", *SEVERAL}),
        ("--config pull --device cuda --device-count 1", {"test_add_cuda", "test_card", *SEVERAL}),
        ("--config pull --device cuda --device-count 2 --hardware multi-device-generic", SEVERAL),
        ("--config periodic --every weekly", {"test_long_cpu"}),
    ],
)
def test_pytorch_spellings(project, args, expected):
    assert methods(project.write(test_a=PYTORCH_SPELLINGS).listed(*args.split())) == expected


def test_slow_tests_really_run_in_periodic(project):
    run = project.write(test_a=PYTORCH_SPELLINGS).run("--config", "periodic").expect(0)
    assert run.outcomes == {
        "TestOpsCPU::test_slow_cpu": "passed",
        "TestNightlyCPU::test_long_cpu": "passed",
        "TestHost::test_marked": "passed",
    }


def test_an_absent_device_is_refused(project):
    project.write(test_a="open('imported', 'w')")
    run = project.run("--config", "trunk", "--device", "cuda", CUDA_VISIBLE_DEVICES="").expect(2)
    assert "no cuda device" in run.stderr
    assert "run_tests.py list --config trunk --device cuda" in run.stderr
    assert not (project.path / "imported").exists()


def test_a_misspelled_device(project):
    assert (
        "did you mean 'cuda'"
        in project.write(test_a=PASSING).run("--device", "cdua").expect(2).stderr
    )


def test_a_present_device_is_counted_in_another_process(project):
    project.write(
        {
            "site/torch/__init__.py": """
                import os, types
                __version__ = "0"
                def count():
                    os.environ["DRIVER"] = "started"
                    return 2
                chip = types.SimpleNamespace(is_available=lambda: True, device_count=count)
            """
        },
        test_a="""
            import os, testrunner
            class TestPair:
                ci_hardware = "multi-device-specific:chip"
                def test(self):
                    assert testrunner.current_device() == "chip" and "DRIVER" not in os.environ
        """,
    )
    run = project.run("--device", "chip", PYTHONPATH=str(project.path / "site")).expect(0)
    assert run.outcomes == {"TestPair::test": "passed"}


@pytest.mark.parametrize(
    "source",
    [
        "class TestA:\n\n    ci_hardware = 'generik'",
        "import testrunner\n\n@testrunner.classify(hardware='generik')\nclass TestA: pass",
    ],
)
def test_a_misspelled_literal_stops_the_run(project, source):
    error = project.write(test_a=source).run().expect(2).stderr
    assert "test_a.py:3: unknown hardware 'generik'; did you mean 'generic'?" in error


def test_a_misspelled_inherited_value_fails_its_file(project):
    project.write(
        bases="class Base:\n    ci_frequency = 'trunc'",
        test_a="from bases import Base\nclass TestA(Base):\n    def test(self): pass",
    )
    error = project.run().expect(1).errors["test_a.py"]
    assert "bases.py:2: unknown frequency 'trunc'; did you mean 'trunk'?" in error


def test_selecting_nothing(project):
    run = project.write(test_a=PASSING).run("--config", "periodic").expect(5)
    assert run.results["tests"] == []
    project.run("list", "--config", "periodic").expect(5)


def test_the_example_suite(project):
    run = project.run("--config", "trunk", "--device", "cpu", cwd=CHECKOUT).expect(0)
    assert list(run.by_id.values()) == ["passed"] * 14
    why = project.run("list", "--why", cwd=CHECKOUT).stdout
    kinds = ("generic", "device-generic", "device-specific:cuda", "multi-device-generic")
    assert all(f"  {kind}, " in why for kind in (*kinds, "multi-device-specific:cuda"))
    tiers = ("pull", "trunk", "periodic:4h", "periodic:8h", "periodic:daily", "periodic:weekly")
    assert all(f", {tier}: " in why for tier in tiers)


def test_the_example_suite_over_gloo(project):
    args = ("--config", "release", "--device-count", "2", "--hardware", "multi-device-generic")
    run = project.run(*args, cwd=CHECKOUT).expect(0)
    assert run.outcomes == {"TestDataParallel::test_halves_average_to_the_whole": "passed"}
