"""A job in shards is judged as a whole run would be."""

import json
import shutil

import pytest
from harness import FAILING, PASSING

SKIPPING = "import pytest\ndef test_it(): pytest.skip('no service')"
GATE = """
    def pytest_sessionfinish(session):
        stats = session.config.pluginmanager.get_plugin("terminalreporter").stats
        if {condition}:
            print("the gate is shut")
            session.exitstatus = 1
"""
FEW_SKIPS = GATE.format(condition='len(stats.get("skipped", ())) > 1')
COUNTING = """
    import pytest
    SKIPS = []
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(item):
        if (yield).get_result().skipped:
            SKIPS.append(item.name)
    def check():
        assert len(SKIPS) < 2, "too many skips"
    def pytest_sessionfinish():
        check()
"""


def shards(project, *args, codes=(0, 0), **variables):
    for index, code in enumerate(codes, 1):
        project.report = project.path.parent / "shards" / str(index)
        own = {name: values[index - 1] for name, values in variables.items()}
        project.run("--shard", index, len(codes), *args, **own).expect(code)
    project.report = project.path.parent / "merged"
    return project


def merge(project, *args, **options):
    return project.run("merge", project.path.parent / "shards", *args, **options)


@pytest.mark.parametrize("flags", [[], ["-j2"], ["--no-fork"]])
def test_a_gate_hears_of_all_tests(project, flags):
    project.write(conftest=FEW_SKIPS, test_a=SKIPPING, test_b=SKIPPING)
    run = merge(shards(project, *flags)).expect(1)
    assert "the gate is shut" in run.stdout and "not accepted by the session" in run.lines[-1]
    assert "once more" not in run.stdout
    merge(project, "--no-session").expect(0)
    merge(shards(project.write(test_b=PASSING), *flags)).expect(0)


def test_a_file_that_skips_itself_counts_for_a_gate(project):
    skipped = "import pytest\npytest.importorskip('absent')"
    project.write(conftest=FEW_SKIPS, test_a=SKIPPING, test_b=PASSING, test_c=PASSING)
    project.write(test_d=skipped)
    for index in (1, 2):
        project.report = project.path.parent / "shards" / str(index)
        project.run("--shard", index, 2)
    project.report = project.path.parent / "merged"
    assert "the gate is shut" in merge(project).expect(1).stdout


def test_a_gate_that_only_a_part_fails_is_overruled(project):
    enough = GATE.format(condition='len(stats.get("passed", ())) < 2')
    project.write(conftest=enough, test_a=PASSING, test_b=PASSING)
    run = merge(shards(project, codes=(1, 1))).expect(0)
    assert "but accepts the whole job" in run.stdout


def test_an_objection_to_a_shard_s_machine_stands(project):
    project.write(conftest="    import os" + GATE.format(condition='os.getenv("DIRTY")'))
    project.write(test_a=PASSING, test_b=PASSING)
    run = merge(shards(project, codes=(0, 1), DIRTY=("", "1"))).expect(1)
    assert "shard 2" in run.stdout


@pytest.mark.parametrize("flags", [[], ["-j2"], ["--isolation", "test"], ["--no-fork"]])
def test_a_gate_that_reads_what_tests_leave_gets_them_in_one_process(project, flags):
    project.write(conftest=COUNTING, test_a=SKIPPING, test_b=SKIPPING)
    run = merge(shards(project, *flags)).expect(1)
    assert "once more, in one process" in run.stdout and "too many skips" in run.stdout
    merge(shards(project.write(test_b=PASSING), *flags)).expect(0)


BUDGET = """
    import pytest
    class Budget:
        spent = 0
        def spend(self): self.spent += 1
        def check(self):
            {check}
    BUDGET = Budget()
    @pytest.fixture(autouse=True)
    def spends(): BUDGET.spend()
    def pytest_sessionfinish(): BUDGET.check()
"""


def test_a_hook_that_is_not_seen_to_raise_judges_what_tests_leave_too(project):
    conftest = BUDGET.format(check="return ['none', 'one'][self.spent]")
    run = merge(shards(project.write(conftest=conftest, test_a=PASSING, test_b=PASSING))).expect(1)
    assert "since pytest_sessionfinish of conftest.py reads" in run.stdout
    assert "IndexError" in run.stdout


def test_a_hook_that_raises_in_a_method_s_inner_function_is_a_gate(project):
    check = "def refuse(): raise ValueError\n            if self.spent > 1: refuse()"
    shards(project.write(conftest=BUDGET.format(check=check), test_a=PASSING, test_b=PASSING))
    shutil.rmtree(project.path)
    project.path.mkdir()
    assert "could not judge the job" in merge(project).expect(1).stdout


def test_a_hook_that_misses_what_the_tests_have_written_fails_nothing(project):
    removes = "import os\ndef pytest_sessionfinish(): os.remove('made')"
    writes = "def test_it(): open('made', 'w').close()"
    project.write(conftest=removes, test_a=writes, test_b=writes)
    assert "saw only each shard's part" in merge(shards(project)).expect(0).stdout


@pytest.mark.skipif(pytest.version_tuple < (9, 1), reason="it has no --max-warnings")
def test_warnings_count_across_shards(project):
    warns = "import warnings\ndef test_it(): warnings.warn(__name__)"
    project.write(test_a=warns, test_b=warns)
    assert "2 > 1" in merge(shards(project, "--max-warnings", 1)).expect(1).stdout
    merge(shards(project, "--max-warnings", 2)).expect(0)


def test_a_gate_cannot_be_passed_without_the_checkout(project, tmp_path):
    shards(project.write(conftest=FEW_SKIPS, test_a=PASSING, test_b=PASSING))
    cleaning = "def pytest_sessionfinish(): pass"
    elsewhere = shutil.move(project.path, tmp_path / "elsewhere")
    project.path.mkdir()
    assert "could not judge the job" in merge(project).expect(1).stdout
    merge(project, "--no-session").expect(0)
    merge(project, cwd=elsewhere).expect(0)

    shards(project.write(conftest=cleaning, test_a=PASSING, test_b=PASSING))
    shutil.rmtree(project.path)
    project.path.mkdir()
    merge(project).expect(0)


def test_an_option_whose_value_is_not_recorded_has_to_be_given_again(project):
    option = "    def pytest_addoption(parser): parser.addoption('--most', type=int, default=9)"
    gate = GATE.format(condition='len(stats.get("skipped", ())) * 3 > session.config.option.most')
    project.write(conftest=option + gate, test_a=SKIPPING, test_b=SKIPPING)
    shards(project, "--most=5")
    assert "the shards had --most; give that to merge after --" in merge(project).expect(1).stdout
    assert "the gate is shut" in merge(project, "--", "--most=5").expect(1).stdout
    merge(project, "--", "--most=6").expect(0)


def test_a_failed_job_starts_no_session_and_relayed_reports_keep_no_secret(project):
    notes = "def pytest_sessionfinish(): open('../ends', 'a').write('x')"
    leaks = """
        import os, pytest
        @pytest.mark.parametrize("token", [os.environ["API_TOKEN"]])
        def test_it(token): print(token)
    """
    project.write(conftest=notes, test_a=leaks, test_b=FAILING)
    project.variables["API_TOKEN"] = "hunter2-hunter2"
    for index in (1, 2):
        project.report = project.path.parent / "shards" / str(index)
        events = json.dumps(project.run("--shard", index, 2).events)
        assert '"Relayed"' in events and "hunter2" not in events
    project.report = project.path.parent / "merged"
    assert "Relayed" not in json.dumps(merge(project).expect(1).events)
    assert project.read("../ends") == "xx"


@pytest.mark.parametrize(
    "source",
    [
        "def test_a(): pass\nif os.getenv('MORE'):\n    def test_b(): pass",
        "if os.getenv('MORE'):\n    def test_a(): pass\nelse:\n    def test_b(): pass",
        "@pytest.mark.parametrize('n', 'a' + os.getenv('MORE'))\ndef test_a(n): pass",
    ],
)
def test_a_test_that_only_another_shard_has_collected_is_lost(project, source):
    project.write(test_a=f"import os, pytest\n{source}", test_b=f"import os, pytest\n{source}")
    run = merge(shards(project, MORE=("", "1"))).expect(1)
    assert "the shards collected other tests in" in run.stdout


def test_parameters_that_are_drawn_anew_are_no_difference(project):
    drawn = "import os, pytest\n@pytest.mark.parametrize('n', [os.getpid()])\ndef test_it(n): pass"
    merge(shards(project.write(test_a=drawn, test_b=drawn))).expect(0)


@pytest.mark.parametrize("scope", ["class", "module"])
@pytest.mark.parametrize("body", ["time.sleep(1.5); yield", "yield; time.sleep(1.5)"])
def test_a_plan_counts_a_set_up_for_each_slice(project, scope, body):
    source = f"""
        import time, pytest
        @pytest.fixture(scope={scope!r}, autouse=True)
        def slow():
            {body}
        class TestBig:
            @pytest.mark.parametrize("n", range(40))
            def test_part(self, n): time.sleep(0.02)
    """
    project.write(test_big=source).run().expect(0)
    project.run("times", "export", "../times.json").expect(0)
    plan = project.run("plan", "--shards", 4, "--test-times", "../times.json", "--json")
    estimates = [s["estimate"] for s in json.loads(plan.stdout)["shards"] if s["units"]]
    assert min(estimates) >= 1.5
