"""run_test.py's variables and filters, its lists of tests, and what CI reads afterwards."""

import json
import subprocess
from functools import partial

import pytest
from standin import INI, cases, light

ONCE = "os.path.exists('../seen') or self.fail(open('../seen', 'w').close())"
MARKED = """
    import enum, pytest
    Kind = enum.Enum("Kind", "GENERIC ACCELERATOR")
    class MultiProcessTestCase: pass
    def needs(count):
        return lambda test: setattr(test, "_min_gpus_required", count) or test
    class TestGeneric:
        hw_classification = Kind.GENERIC
        @pytest.mark.periodic
        def test_it(self): pass
    class TestDevice:
        ci_hardware = "device-generic"
        def test_it(self): pass
    class TestRanks(MultiProcessTestCase):
        hw_classification = Kind.ACCELERATOR
        @needs(4)
        def test_four(self): pass
        def test_any(self): pass
    def test_bare(): pass
"""


def disabled(*names, platforms=()):
    return json.dumps(
        {
            f"{name} (__main__.TestIt)": [str(n), f"https://example.org/issues/{n}", platforms]
            for n, name in enumerate(names, 1)
        }
    )


def test_options_reach_the_tests(tree):
    names = ("WITH_DYNAMO", "WITH_INDUCTOR", "WITH_TV")
    show = f"secret = 42; self.fail([os.getenv('PYTORCH_TEST_' + n) for n in {names}])"
    tree.write({"test/test_a.py": light(test_it=show)})
    run = tree.run("--dynamo", "--no-translation-validation", TEST_SHOWLOCALS="1").expect(1)
    assert "['1', None, '1']" in run.stdout and "secret     = 42" in run.stdout
    assert "--dynamo --no-translation-validation" in run.stdout.partition("To rerun")[2]
    run = tree.run("--inductor", "--no-showlocals", TEST_SHOWLOCALS="1").expect(1)
    assert "[None, '1', None]" in run.stdout and "secret     = 42" not in run.stdout


def test_timeouts(tree):
    def limit(*words, **variables):
        return tree.run(*words, **variables).expect(0).events[0]["recipe"]["test_timeout"]

    assert [limit("--enable-timeout"), limit(CI="0", TEST_CONFIG="slow")] == [1800, 3600]
    assert [limit(CI="1", NO_TEST_TIMEOUT="1"), limit("--test-timeout=9", CI="1")] == [0, 9]


def test_filters(tree):
    def taken(*words, **variables):
        return {name.removesuffix("::test_it") for name in tree.listed(*words, **variables)}

    tree.write({"test/test_a.py": MARKED})
    ranks = {"TestRanks::test_four", "TestRanks::test_any"}
    assert taken("--hw-classification", "accelerator") == {"TestDevice", *ranks}
    assert taken("--multigpu-filter", "multigpu") == {"test_bare", *ranks}
    assert taken("--multigpu-filter", "not-multigpu") == {"TestGeneric", "TestDevice"}
    assert taken(TEST_CONFIG="periodic") == {"TestGeneric"}
    counts = str(tree.path / "counts")
    words = ("--multigpu-filter=multigpu", "--multigpu-min-gpus", "3")
    run = tree.run(*words, PYTORCH_MULTIGPU_SELECTION_COUNT_FILE=counts).expect(0)
    assert (list(run.outcomes), tree.read("counts")) == (["TestRanks::test_four"], "1\n")


def test_the_marker_on_every_function_and_a_new_kind_of_hardware_mean_nothing(tree):
    source = """
        import enum, pytest
        @pytest.mark.multigpu
        def test_bare(): pass
        class TestNew:
            hw_classification = enum.Enum("Kind", "MULTI_DEVICE_GENERIC").MULTI_DEVICE_GENERIC
            def test_it(self): pass
    """
    run = tree.write({"test/test_a.py": source}).run("--config", "trunk").expect(0)
    assert len(run.by_id) == 2 and "MULTI_DEVICE_GENERIC is new to the runner" in run.stdout
    several = ("--device", "cuda", "--device-count", "2", "--hardware", "multi-device-generic")
    assert tree.listed(*several) == []


def test_reports_of_test_runs_need_the_installed_torch_and_leave_out_retries(tree):
    body = "print('--save-torchci' in str(sys.argv), file=open('../notes', 'a')); self.fail()"
    tree.write({"test/test_a.py": light(test_it=body)})
    assert "this torch cannot write" in tree.run("--save-torchci-reports", "out").expect(1).stdout
    assert "True" not in tree.read("notes")
    tree.write({"site/torch/testing/_internal/torchci/__init__.py": "", "notes": b""})
    tree.run("--save-torchci-reports", "out").expect(1)
    first, *retries = tree.read("notes").split()
    assert (first, set(retries)) == ("True", {"False"})


@pytest.mark.parametrize("isolation", ["file", "class"])
def test_a_failure_makes_no_later_test_skip(tree, isolation):
    poisons = "hasattr(sys, 'poison') and self.skipTest('an earlier test has failed')"
    source = light(
        test_a="self.skipTest('usual')",
        test_b=f"sys.poison = 1; {ONCE}; del sys.poison",
        test_c="self.skipTest('usual')",
        test_d=f"{poisons}; self.fail()",
        test_e="self.skipTest('new')",
    )
    run = tree.write({"test/test_a.py": source}).run("--isolation", isolation).expect(1)
    assert list(run.outcomes.values()) == ["skipped", "failed", "skipped", "failed", "skipped"]
    assert run.verdicts == {"TestIt::test_b": "flaky", "TestIt::test_d": "consistent"}
    assert len(run.files) == 3


def test_what_ci_reads(tree):
    tree.write(
        {
            ".gitignore": "test-reports/\n__pycache__\n.pytest_cache\n/seen",
            "test/test_good.py": light(test_a="pass", test_b="self.skipTest('<no>')"),
            "test/sub/test_bad.py": light(test_a="self.fail('\\x1b & <')"),
            "test/test_crash.py": light(test_a="os.kill(os.getpid(), 11)", test_b="pass"),
            "test/test_flaky.py": light(test_a=ONCE),
            "test/test_broken.py": "import nonesuch\n" + light(test_a="pass"),
        }
    )
    git = partial(subprocess.run, cwd=tree.path, check=True, capture_output=True, text=True)
    git(["git", "init"]), git(["git", "add", "."])
    run = tree.run("--upload-artifacts-while-running", CI="1", CONTINUE_THROUGH_ERROR="True")
    found = [(*case[:4], sorted(set(case[4]))) for case in cases(tree)]
    assert found == [
        ("sub.test_bad", "sub/test_bad.py", "TestIt", "test_a", ["failure", "rerun"]),
        ("test_broken", "test_broken.py", "test_broken", "test_broken", ["error"]),
        ("test_crash", "test_crash.py", "TestIt", "test_a", ["failure", "rerun"]),
        ("test_crash", "test_crash.py", "TestIt", "test_b", []),
        ("test_flaky", "test_flaky.py", "TestIt", "test_a", ["rerun"]),
        ("test_good", "test_good.py", "TestIt", "test_a", []),
        ("test_good", "test_good.py", "TestIt", "test_b", ["skipped"]),
    ]
    lines = run.expect(1).stderr.splitlines()
    assert {line for line in lines if " failed!" in line or "CONSISTENTLY" in line} == {
        "FAILED CONSISTENTLY: test/sub/test_bad.py::TestIt::test_a",
        "FAILED CONSISTENTLY: test/test_crash.py::TestIt::test_a",
        "sub/test_bad 1/1 failed!",
        "test_broken 1/1 failed!",
        "test_crash 1/1 failed! Received signal: SIGSEGV",
    }
    assert (
        "The following tests failed consistently: ['test/test_crash.py::TestIt::test_a']" in lines
    )
    assert run.stdout.count("nothing is uploaded") == 1
    (log,) = tree.path.glob("test/test-reports/test_good_1.1_*_.log")
    assert "test_a PASSED" in log.read_text() and not list(log.parent.glob("*toprint*"))
    failed = json.loads(tree.read(".pytest_cache/previous_failures_additional.json"))
    assert failed == ["sub/test_bad", "test_broken", "test_crash"]
    status = git(["git", "status", "--porcelain"]).stdout.splitlines()
    assert all(line.startswith("A ") for line in status)


def test_lines_for_a_timeout_and_xml_on_request(tree):
    tree.write({"test/test_a.py": light(test_it="time.sleep(60)")})
    lines = tree.run("--test-timeout=0.3", "--save-xml", "-f").expect(1).stderr.splitlines()
    assert "TIMED OUT: test/test_a.py::TestIt::test_it" in lines
    assert "Command took >0min, returning 124 (test_a 1/1)" in lines
    ((*names, elements),) = cases(tree)
    assert names == ["test_a", "test_a.py", "TestIt", "test_it"]
    assert (elements[0], set(elements[1:])) == ("failure", {"rerun"})


def test_a_test_that_needs_a_rerun_in_its_process(tree):
    body = "hasattr(sys, 'warm') or self.fail(setattr(sys, 'warm', 1))"
    tree.write({"test/test_a.py": light(test_it=body)})
    assert tree.run().expect(0).verdicts == {"TestIt::test_it": "brittle"}
    run = tree.run(PYTORCH_NUM_PYTEST_RERUNS="0").expect(1)
    assert run.verdicts == {"TestIt::test_it": "consistent"}
    assert not tree.run(PYTORCH_NUM_PYTEST_RERUNS="0", PYTORCH_NUM_PROCESS_RETRIES="0").verdicts


def test_torch_skips_what_the_lists_name(project):
    source = """
        from torch.testing._internal.common_utils import TestCase, run_tests
        class TestIt(TestCase):
            def test_off(self): self.fail()
            def test_back(self): pass
            def test_mac(self): pass
            def test_slow(self): self.fail()
        class TestItsOwnWay(TestCase):
            def setUp(self): pass
            def test_off(self): self.fail()
        if __name__ == "__main__":
            run_tests()
    """
    entries = json.loads(disabled("test_off", "test_back"))
    entries["test_mac (__main__.TestIt)"] = ["https://example.org/issues/3", ["mac"]]
    project.write(
        {
            "pytest.ini": INI,
            "test/pytest_shard_custom.py": "",
            "test/test_a.py": source,
            "test/slow_tests.json": '\ufeff{"test_slow (__main__.TestIt)": 99}',
            "test/.pytorch-disabled-tests.json": json.dumps(entries),
        }
    )
    outcomes = project.run(CI="1", REENABLED_ISSUES="2,9").expect(0).outcomes
    skipped = {name for name, outcome in outcomes.items() if outcome == "skipped"}
    assert skipped == {"TestIt::test_off", "TestIt::test_slow", "TestItsOwnWay::test_off"}


def test_any_suite_can_have_a_disabled_list(project):
    files = {"testrunner.yaml": "disabled_tests: off.json", "off.json": disabled("test_it")}
    project.write(files, test_a=light(test_it="self.fail()", test_on="pass"))
    assert list(project.run().expect(0).outcomes.values()) == ["skipped", "passed"]
    project.write({"off.json": '{"test_it (__main__.TestIt)": 1}'})
    assert "off.json: the entry for 'test_it" in project.run().expect(2).stderr


def test_rerunning_disabled_tests_names_the_victims(tree):
    source = light(
        test_a_polluter="os.environ['DIRT'] = '1'",
        test_b_victim="self.assertNotIn('DIRT', os.environ)",
        test_broken="self.fail()",
        test_flaky=ONCE,
        test_mended="pass",
    )
    names = ("test_b_victim", "test_broken", "test_flaky", "test_mended")
    tree.write({"test/test_a.py": source, "test/.pytorch-disabled-tests.json": disabled(*names)})
    run = tree.run(CI="1", PYTORCH_TEST_RERUN_DISABLED_TESTS="1").expect(0)
    assert run.verdicts == {
        "TestIt::test_b_victim": "order-dependent",
        "TestIt::test_broken": "consistent",
        "TestIt::test_flaky": "flaky",
    }
    culprits = run.tests["TestIt::test_b_victim"]["culprits"]
    assert culprits == ["test/test_a.py::TestIt::test_a_polluter"]
    assert "test_mended passes: 0 of 50 repetitions failed" in run.stdout
    found = cases(tree)
    assert [case[3] for case in found] == [name for name in names for _ in range(50)]
    assert sum(case[4] == ["failure"] for case in found) == 51
