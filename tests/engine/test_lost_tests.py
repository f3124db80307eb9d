"""No test is lost to its id, its place, a list, or a shard that selected differently."""

import json
import re
import shlex
import subprocess

import pytest
from harness import FAILING, PASSING

NAMESAKES = """
    import pytest
    def pytest_pycollect_makeitem(collector, name, obj):
        if name == "test_fits":
            make = pytest.Function.from_parent
            made = [make(collector, name=name, callobj=lambda n=n: obj(n)) for n in (1, 2)]
            made[1].add_marker("serial")
            return made
"""
RANDOM_IDS = """
    import uuid, pytest
    class TestIt:
        @pytest.mark.parametrize("key, n", [(uuid.uuid4().hex, n) for n in range(12)])
        def test_it(self, key, n): print(n, file=open("../ran", "a"))
"""
SLICED = {"times.json": json.dumps({"test_a": {"TestIt": 600}})}
TWO_KINDS = """
    import pytest
    def test_quick(): pass
    def test_slow(): pass
    class TestRing:
        ci_hardware = "multi-device-generic"
        def test_ring(self): pass
"""
QUICK_OPTION = """
    def pytest_addoption(parser): parser.addoption("--quick", action="store_true")
    def pytest_collection_modifyitems(config, items):
        items[:] = [i for i in items if not (config.option.quick and "slow" in i.name)]
"""


def test_namesakes_are_told_apart(project):
    project.write(conftest=NAMESAKES, test_a="def test_fits(n): assert n == 1", test_b=PASSING)
    run = project.run("-j", 2).expect(1)
    assert run.outcomes == {"test_fits": "passed", "test_fits[#2]": "failed", "test_it": "passed"}
    assert run.verdicts == {"test_fits[#2]": "consistent"}
    assert project.listed("test_a.py::test_fits[#2]") == ["test_fits[#2]"]


def test_slices_agree_on_ids_that_change_with_each_collection(project):
    project.write(SLICED, test_a=RANDOM_IDS)
    assert len(project.run("-j", 2, "--test-times", "times.json").expect(0).files) > 1
    assert sorted(map(int, project.read("../ran").split())) == list(range(12))


def test_so_do_sessions_in_which_a_plugin_has_ordered_the_tests_by_those_ids(project):
    conftest = """
        import pytest
        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_collection_modifyitems(items):
            items.sort(key=lambda item: item.nodeid)
            yield
    """
    project.write(SLICED, conftest=conftest, test_a=RANDOM_IDS)
    project.run("-j", 2, "--test-times", "times.json", "--no-fork").expect(0)
    assert sorted(map(int, project.read("../ran").split())) == list(range(12))


def test_slices_whose_names_change_between_sessions_are_refused(project):
    names = "{f'test_{uuid.uuid4().hex}': lambda self: None for _ in range(9)}"
    project.write(SLICED, test_a=f"import uuid\nTestIt = type('TestIt', (), {names})")
    words = ("-j", 2, "--test-times", "times.json")
    assert len(project.run(*words).expect(0).outcomes) == 9
    assert "keep_whole" in project.run(*words, "--no-fork").expect(1).stdout


def test_a_failure_whose_id_changes_is_judged_and_can_be_run_again(project, mode):
    project.write(test_a=RANDOM_IDS.replace("print(n,", "assert n; print(n,"))
    run = project.run(*mode).expect(1)
    assert list(run.verdicts.values()) == ["consistent"]
    (command,) = re.findall("To rerun: (.*)", run.stdout)
    project.execute([*shlex.split(command), "--no-retry"]).expect(1)


def test_files_outside_the_usual_directory_run_unless_a_root_is_stated(project):
    project.write({"tests/test_a.py": PASSING, "shop/test_b.py": FAILING})
    assert project.run().expect(1).by_id["shop/test_b.py::test_it"] == "failed"
    project.run("--root", "tests").expect(0)


def test_outside_pytorch_a_list_names_a_class_exactly(project):
    entry = "test_it (__main__.TestParser)"
    project.write(
        {
            "disabled.json": json.dumps({entry: ["flaky", []]}),
            "slow.json": json.dumps({entry: 99}),
            "testrunner.yaml": "disabled_tests: disabled.json\nslow_tests: slow.json",
        },
        test_a="class TestParser:\n def test_it(self): pass\n"
        "class TestParserStrict(TestParser): pass",
    )
    strict = {"TestParserStrict::test_it": "passed"}
    assert project.run().expect(0).outcomes == {"TestParser::test_it": "skipped", **strict}
    assert project.run("--config", "pull").expect(0).outcomes == strict


def shard(project, index, name, *args, **variables):
    project.run("--shard", index, 2, "--report-dir", f"../{name}", *args, **variables).expect(0)
    return f"../{name}"


def test_merge_fails_if_one_shard_left_out_what_another_would_have_run(project):
    project.write(conftest=QUICK_OPTION, test_a=TWO_KINDS, test_b=TWO_KINDS)
    cpus = ("--device", "cpu", "--device-count")
    first = shard(project, 1, "first", *cpus, 2)
    for args, variables, complaint in (
        ((*cpus, 2), {"PYTEST_ADDOPTS": "-k 'not slow'"}, "the -k options differ"),
        ((*cpus, 2, "--quick"), {}, "the options of plugins differ"),
        ((*cpus, 1), {}, "left out tests that need 2 devices"),
        ((*cpus, 4, "--tb=short"), {"PYTEST_ADDOPTS": "-k 'not nothing'"}, None),
    ):
        merged = project.run("merge", first, shard(project, 2, "second", *args, **variables))
        assert (complaint or "PASSED") in merged.expect(bool(complaint)).stdout


@pytest.mark.parametrize("has_git", [True, False])
def test_merge_fails_if_the_working_trees_differ(project, has_git):
    project.write(test_a=PASSING, test_b=PASSING, shop="")
    git = ["git", "-c", "user.name=test", "-c", "user.email="]
    for step in ("init", "add .", "commit -m all") * has_git:
        subprocess.run([*git, *step.split()], cwd=project.path, check=True, capture_output=True)
    old = shard(project, 1, "old")
    new = shard(project.write(shop="VAT = 20"), 2, "new")
    assert "the working trees differ" in project.run("merge", old, new).expect(1).stdout


def test_a_module_or_a_package_with_load_tests_is_named(project):
    adds = "def load_tests(loader, tests, pattern): return tests"
    project.write({"pkg/__init__.py": adds, "pkg/test_b.py": PASSING, "pkg/test_c.py": PASSING})
    run = project.write(test_a=adds, test_d=PASSING).run().expect(0)
    named = [line.split()[1] for line in run.lines if "has a load_tests" in line]
    assert sorted(named) == ["pkg/__init__.py", "test_a.py"]
