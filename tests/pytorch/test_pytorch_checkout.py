"""A stand-in for PyTorch's tree, on the real torch."""

import json
import sys

import pytest
from harness import PASSING
from script_standin import script_with
from standin import INI, script


@pytest.fixture
def checkout(project):
    return project.write(
        {
            "pytest.ini": INI,
            "torch/__init__.py": "raise ImportError('this torch is not built')",
            "tools/testing/discover_tests.py": "",
            "test/run_test.py": script_with("import torch"),
        }
    )


@pytest.mark.parametrize("mode", [(), ("--no-fork",)], ids=["forked", "cold"])
def test_files_run_as_main(checkout, mode):
    as_upstream = (
        "assert (__name__, sys.flags.bytes_warning, CHECKS) == ('__main__', 2, 'on'); "
        "assert os.getcwd() == os.path.dirname(sys.path[0]) and 'sub' in sys.path[0]; "
        "import traceback; assert all(frame.line for frame in traceback.extract_stack())"
    )
    spawns = (
        "import multiprocessing as mp; p = mp.get_context('spawn').Process(target=child); "
        "p.start(); p.join(); self.assertEqual(p.exitcode, 0)"
    )
    checkout.write(
        {
            "test/sub/test_checks.py": script(as_upstream, "CHECKS = 'on'; run_tests()"),
            "test/test_gated.py": script("self.fail()", "False and run_tests()"),
            "test/test_exits.py": "import sys\nif __name__ == '__main__': sys.exit(0)",
            "test/test_spawns.py": f"def child(): pass\n{script(spawns)}",
            "test/test_unittest.py": script(block="import unittest; unittest.main()"),
            "test/test_pytest.py": script(block="import pytest; pytest.main([__file__])"),
            "test/test_plain.py": PASSING,
            "test/jit/test_part.py": script(block="raise RuntimeError('use the umbrella')"),
            "test/test_jit.py": script(
                block="from jit.test_part import TestIt as TestPart; run_tests()"
            ),
        }
    )
    run = checkout.run(*mode, CI="true").expect(0)
    one_test = ("sub/test_checks", "test_spawns", "test_unittest", "test_pytest", "test_jit")
    others = ("test/test_plain.py::test_it", "test/test_jit.py::TestPart::test_it")
    expected = (*(f"test/{name}.py::TestIt::test_it" for name in one_test), *others)
    assert run.by_id == dict.fromkeys(expected, "passed")
    assert "test/test_gated.py: it started no tests" in run.stdout


@pytest.mark.parametrize(
    "text",
    [
        "# It needs no run_tests() under if __name__ == '__main__'.",
        'SCRIPT = """\nif __name__ == "__main__":\n    run_tests()\n"""',
    ],
)
def test_no_comment_or_string_makes_a_script_of_a_file(tree, text):
    run = tree.write({"test/test_a.py": f"{text}\ndef test_it(): assert False"}).run()
    assert run.expect(1).outcomes == {"test_it": "failed"}


def test_a_file_that_starts_no_test_is_named_however_quiet_the_run(checkout):
    helped = script("self.fail()").partition("if __name__")[0]
    checkout.write({"test/test_helped.py": helped, "test/test_empty.py": ""})
    run = checkout.write({"test/test_other.py": PASSING}).run("-q", "-k", "not other").expect(0)
    assert "2 files started no test: test/test_empty.py, test/test_helped.py" in run.lines


def test_a_class_with_ranks_goes_on_after_a_failure_and_is_blamed_for_no_leak(checkout):
    source = """
        from torch.testing._internal.common_distributed import MultiProcContinuousTest
        from torch.testing._internal.common_utils import TestCase, run_tests
        class TestRing(MultiProcContinuousTest):
            world_size = 2
            @classmethod
            def backend_str(cls): return "gloo"
            def test_a(self): self.fail()
            def test_b(self): pass
        class TestSkips(TestCase):
            def setUp(self): super().setUp(); self.skipTest("not today")
            def test_it(self): pass
        class TestVeryLast(TestCase):
            def test_it(self): pass
        if __name__ == "__main__":
            run_tests()
    """
    run = checkout.write({"test/test_ring.py": source}).run().expect(1)
    assert [run.outcomes[f"TestRing::test_{x}"] for x in "ab"] == ["failed", "passed"]
    assert "start method" not in run.stdout and "sparse" not in run.stdout


def test_failures_of_the_script_itself(checkout):
    checkout.write(
        {
            "test/test_import.py": f"import nonesuch\n{script()}",
            "test/test_status.py": script(block="sys.exit(3)"),
            "test/test_after.py": script(block="import pytest; pytest.main([__file__]); 1 / 0"),
            "test/test_hides.py": script("self.fail()", "import pytest; pytest.main([__file__])"),
            "test/test_crash.py": script(
                "print('last', 'words'); os.abort()\n    def test_next(self): pass"
            ),
        }
    )
    run = checkout.run("--keep-going").expect(1)
    assert sorted(run.errors) == [f"test/test_{name}.py" for name in ("after", "import", "status")]
    assert run.by_id == {
        "test/test_after.py::TestIt::test_it": "passed",
        "test/test_hides.py::TestIt::test_it": "failed",
        "test/test_crash.py::TestIt::test_it": "crashed",
        "test/test_crash.py::TestIt::test_next": "passed",
    }
    assert "last words" in run.stdout


def test_the_first_failing_file_stops_the_run(checkout):
    checkout.write({"test/test_a.py": script("self.fail()"), "test/test_b.py": script()})
    assert list(checkout.run("-j", "1").expect(1).by_id.values()) == ["failed", "not-run"]


def test_selecting_nothing_passes_but_wrong_arguments_do_not(checkout):
    checkout.write({"test/test_a.py": script(), "test/test_gated.py": script(block="pass")})
    assert checkout.run("-k", "nothing").expect(0).by_id == {}
    assert "--nonesuch" in checkout.run("--nonesuch").expect(2).stderr
    assert "did you mean 'TestIt'" in checkout.run("-i", "test_a.TestI").expect(2).stderr
    assert "no test matches" in checkout.run("test/test_gated.py::TestIt").expect(2).stderr


def test_the_slow_list_makes_tests_periodic(checkout):
    source = """
        from torch.testing._internal.common_device_type import instantiate_device_type_tests
        from torch.testing._internal.common_utils import TestCase, run_tests
        class TestOps(TestCase):
            def test_fast(self, device): pass
            def test_slow(self, device): pass
        instantiate_device_type_tests(TestOps, globals())
        if __name__ == "__main__":
            run_tests()
    """
    slow = json.dumps({"test_slow (__main__.TestOps)": 99})
    checkout.write({"test/test_a.py": source, "test/slow_tests.json": slow})
    assert checkout.listed("--config", "pull") == ["TestOpsCPU::test_fast_cpu"]
    assert checkout.listed("--config", "periodic") == ["TestOpsCPU::test_slow_cpu"]
    checkout.write({"test/slow_tests.json": '{"test_slow": 99}'})
    assert "slow_tests.json: 'test_slow' is not of the form" in checkout.run().expect(2).stderr


def test_dynamo_meets_no_frame_of_the_runners(project):
    """An audit hook in Python would be compiled as well, when the function opens a file."""
    source = """
        import os, torch, torch._dynamo.utils

        def frames():
            torch._dynamo.reset()
            torch._dynamo.utils.counters.clear()
            def function(x):
                open(os.devnull).close()
                return x + 1
            torch.compile(function, backend="eager")(torch.ones(1))
            return torch._dynamo.utils.counters["frames"]["total"]

        def test_it():
            assert frames() == int(os.environ["FRAMES"])

        if __name__ == "__main__":
            print(frames())
    """
    alone = project.write(test_a=source).execute([sys.executable, "test_a.py"]).expect(0)
    project.run(FRAMES=alone.stdout.strip()).expect(0)
