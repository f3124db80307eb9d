"""A backend runs another device's tests, from other roots, with no copy and no wrapper."""

import json
import shutil

import pytest
from harness import CHECKOUT, FAILING, PASSING
from standin import light

from testrunner.planning.durations import Durations
from testrunner.planning.estimates import Estimator
from testrunner.selection import Job

UPSTREAM = """
    import unittest, torch
    from torch.testing._internal.common_device_type import *
    from torch.testing._internal.common_dtype import _dispatch_dtypes as these
    from torch.testing._internal.common_utils import TestCase, run_tests
    from torch.testing._internal.opinfo.core import DecorateInfo, OpInfo

    def op(name, *decorators):
        infos = [DecorateInfo(each, device_type="cuda") for each in decorators]
        dtypes = {"dtypes": these([torch.int8]), "dtypesIfCUDA": these([torch.half])}
        return OpInfo(name, **dtypes, decorators=infos, sample_inputs_func=lambda *_, **__: ())

    OPS = [
        op("sin", toleranceOverride({torch.half: tol(0.5, 0)})),
        op("cos", unittest.skip("not there")),
        op("tan", unittest.expectedFailure),
        op("erfinv"),
    ]

    class TestOps(TestCase):
        @ops(OPS)
        def test_op(self, device, dtype, op):
            result = op(torch.zeros(2, dtype=dtype, device=device))
            self.assertEqual(result.cpu(), torch.full((2,), 0.25, dtype=dtype))

        @onlyCUDA
        @dtypes(torch.float)
        @dtypesIfCUDA(torch.half)
        def test_only(self, device, dtype): torch.ones(1, device=device)

        @skipCUDAIf(True, "not there")
        def test_skipped(self, device): pass

        @expectedFailureCUDA
        def test_expected(self, device): pass

        @onlyCPU
        def test_elsewhere(self, device): pass

        def test_on_the_host(self, device): pass

    class TestStreams(TestCase):
        hw_classification = "CUDA"
        def test_it(self, device): torch.ones(1, device=device).sort()

    class TestNever(TestCase):
        def test_it(self, device): pass

    instantiate_device_type_tests(TestOps, globals())
    instantiate_device_type_tests(TestStreams, globals(), only_for="cuda")
    instantiate_device_type_tests(TestNever, globals(), except_for="cuda")
    if __name__ == "__main__":
        run_tests()
"""
VENDOR = """
    root: tests
    lease_dir: leases
    roots: {../pytorch/test: test_ops}
    backends: {tinychip: {import: tinychip.py, like: cuda, expected_failures: known.json}}
"""


def test_a_backend_like_cuda_runs_a_checkouts_operators_and_ranks_what_is_missing(project):
    project.write({"pytorch/test/pytest_shard_custom.py": "", "pytorch/test/test_ops.py": UPSTREAM})
    project.write({"vendor/testrunner.yaml": VENDOR, "vendor/tests/test_own.py": PASSING})
    project.write({"vendor/known.json": '{"schema": 2, "expected_failures": {}}'})
    shutil.copy(CHECKOUT / "examples" / "tinychip.py", project.path / "vendor")
    run = project.run("--device", "tinychip", cwd="vendor").expect(1)
    assert {name.rpartition("::")[2]: outcome for name, outcome in run.outcomes.items()} == {
        "test_op_sin_tinychip_float16": "passed",
        "test_op_cos_tinychip_float16": "skipped",
        "test_op_tan_tinychip_float16": "skipped",
        "test_op_erfinv_tinychip_float16": "failed",
        "test_only_tinychip_float16": "passed",
        "test_skipped_tinychip": "skipped",
        "test_expected_tinychip": "skipped",
        "test_elsewhere_tinychip": "skipped",
        "test_on_the_host_tinychip": "passed",
        "test_it_tinychip": "failed",
        "test_it": "passed",
    }
    assert [(c["name"], c["tests"]) for c in run.results["missing_operators"]] == [
        ("aten::erfinv", 1),
        ("aten::sort", 1),
    ]
    assert "50%        2        2        0        5  in all" in run.stdout
    assert "Not counted: 2 tests" in run.stdout and "Missing operators" in run.stdout
    project.run("report", run.report, "--html", "page.html", cwd="vendor").expect(0)
    assert '<td class="id">aten::erfinv' in project.read("vendor/page.html")
    project.run("report", run.report, "--update-expected-failures", cwd="vendor").expect(0)
    (entries,) = json.loads(project.read("vendor/known.json"))["expected_failures"].values()
    assert [e["reason"] for e in entries] == ["aten::erfinv is missing", "aten::sort is missing"]
    assert "aten::sort" in project.run("--device", "tinychip", cwd="vendor").expect(0).stdout


def test_a_class_that_is_generated_for_a_device_on_purpose_is_in_its_job(project):
    generated = """
        class DeviceTypeTestBase: pass
        def generate(name, label, *devices):
            for device in devices:
                members = {"device_type": device, "ci_hardware": label, "test_it": lambda _: None}
                name_there = name + device.upper()
                globals()[name_there] = type(name_there, (DeviceTypeTestBase,), members)
        generate("TestMeant", "device-specific:cuda", "chip")
        generate("TestUsual", "device-specific:cuda", "cpu", "chip")
    """
    assert project.write(test_a=generated).listed("--device", "chip") == ["TestMeantCHIP::test_it"]


@pytest.fixture
def roots(project):
    conftest = "import pytest\n@pytest.fixture\ndef whose(): return {!r}"
    asks = "import os\ndef test_it(whose): assert whose == os.path.basename(os.getcwd())"
    return project.write(
        {
            "own/testrunner.yaml": "roots: {../other: [], ../torch/test: [test_a]}",
            "own/conftest.py": conftest.format("own"),
            "own/test_a.py": asks,
            "other/pytest.ini": "[pytest]\npython_functions = test_* check_*",
            "other/conftest.py": conftest.format("other"),
            "other/test_a.py": f"{asks}\ndef check_it(): pass",
            "torch/test/pytest_shard_custom.py": "",
            "torch/test/test_a.py": light(test_it="assert __name__ == '__main__'"),
            "torch/test/test_b.py": FAILING,
        }
    )


def test_each_root_keeps_its_own_rules(roots):
    assert set(roots.run(cwd="own").expect(0).by_id) == {
        "test_a.py::test_it",
        "../other/test_a.py::test_it",
        "../other/test_a.py::check_it",
        "../torch/test/test_a.py::TestIt::test_it",
    }
    assert json.loads(roots.run("compare", "--json", cwd="own").expect(0).stdout)["tests"] == 4
    roots.write({"own/testrunner.yaml": "roots: {../other: []}"})
    assert len(roots.run("-i", "test_a", "--ff", cwd="own").expect(0).by_id) == 3


def test_a_failure_in_another_root_gets_a_verdict_and_a_command(roots):
    run = roots.run("../torch/test/test_b.py::test_it", cwd="own").expect(1)
    assert run.verdicts == {"test_it": "consistent"} and len(run.by_id) == 1
    assert run.stdout.partition("To rerun: ")[2].split("\n")[0].endswith("test_b.py::test_it")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("../none: []", "there is no directory"), ("../other: test_c", "did you mean 'test_a'")],
)
def test_a_wrong_root_is_named(roots, setting, cause):
    roots.write({"own/testrunner.yaml": f"roots:\n  {setting}"})
    error = roots.run(cwd="own").expect(2).stderr
    assert "testrunner.yaml:2" in error and cause in error


@pytest.mark.quick
@pytest.mark.parametrize(
    ("job", "timed", "seconds"),
    [
        (Job(device="xpu"), {"TestACUDA": 400, "TestACPU": 9, "TestB": 5}, 405),
        (Job(device="chip", like="mps"), {"TestACUDA": 400, "TestAMPS": 30}, 30),
        (Job(device="chip"), {"TestACUDA": 400, "TestAPRIVATEUSE1": 7, "TestBCHIP": 1}, 8),
        (Job(device="cuda"), {"TestACPU": 9}, 9),
        (Job(device="cpu"), {"TestACUDA": 400}, 0),
    ],
)
def test_a_device_without_times_borrows_them(job, timed, seconds):
    estimator = Estimator(job, Durations(classes={"test_a": timed}))
    assert estimator.estimate(["test_a"], [], 0.1).seconds == seconds
