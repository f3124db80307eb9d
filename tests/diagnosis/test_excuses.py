"""When a failure does not fail the run: only under equal conditions, or by the runner's doing."""

import json
import shlex

import pytest

FAILS_ONCE = """
import os, pytest
def test_flaky():
    was_tried = os.path.exists("../tried")
    open("../tried", "w").close()
    assert was_tried
"""
STEPS = """
import os
def test_first(): os.environ["READY"] = "1"
def test_second(): assert "READY" in os.environ
"""
GARBAGE = """
class Cycle:
    def __init__(self): self.me = self
    def __del__(self): raise RuntimeError("never closed")
def test_garbage(): Cycle()
"""
SPLIT = {"times.json": json.dumps({"test_a": {"TestA": 300, "TestB": 300}})}


def test_a_pass_that_reads_what_the_first_attempt_wrote_excuses_nothing(project):
    project.write(
        test_a="""
        from pathlib import Path
        def test_snapshot():
            if not (snapshot := Path("a.snapshot")).exists():
                snapshot.write_text("a")
                assert False
            assert snapshot.read_text() == "a"
        """,
        test_b=FAILS_ONCE + "    open('scratch', 'w').write('a'); open('scratch').read()",
        test_c="import os\nif not os.path.exists('c'): open('c', 'w'); 1 / 0\ndef test(): pass",
    )
    run = project.run().expect(1)
    assert run.verdicts == {"test_snapshot": "inconclusive", "test_flaky": "flaky"}
    assert "it read a.snapshot, which has changed" in run.tests["test_snapshot"]["note"]
    assert list(run.errors) == ["test_c.py"]


def test_a_retry_finds_the_same_items_in_its_session(project):
    project.write(
        test_a="""
        def test_rule(request): assert len(request.session.items) == 1
        def test_other(): pass
        """
    )
    assert project.run().expect(1).verdicts == {"test_rule": "consistent"}


@pytest.mark.parametrize("condition", ["True", "exitstatus == 0"])
def test_an_excused_failure_hides_no_gate_of_the_session(project, condition):
    gate = f"""
        def pytest_sessionfinish(session, exitstatus):
            stats = session.config.pluginmanager.get_plugin("terminalreporter").stats
            if "skipped" in stats and {condition}: session.exitstatus = 1
        """
    project.write(conftest=gate, test_a=FAILS_ONCE + "def test_skips(): pytest.skip()")
    project.write({"testrunner.yaml": "on_flaky: warn"})
    assert "not accepted by the session" in project.run().expect(1).stdout
    (project.path / "../tried").unlink()
    project.run("-k", "flaky").expect(0)


@pytest.mark.parametrize("isolation", ["file", "class", "test"])
@pytest.mark.parametrize("before", ["", FAILS_ONCE], ids=["alone", "after a flaky test"])
def test_nor_an_error_that_pytest_itself_raises_at_the_end(project, isolation, before):
    project.variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # A plugin's hook would cover it up.
    project.write({"pytest.ini": "[pytest]\nfilterwarnings = error"}, test_a=before + GARBAGE)
    assert "never closed" in project.run("--isolation", isolation).expect(1).stdout


def test_nor_does_an_expected_failure(project):
    known = {"schema": 1, "expected_failures": {"test_a.py": ["test_it"]}}
    project.write(
        {"known.json": json.dumps(known)},
        conftest="def pytest_sessionfinish(session): session.exitstatus = 1",
        test_a="def test_it(): assert False",
    )
    assert "not accepted" in project.run("--expected-failures", "known.json").expect(1).stdout


@pytest.mark.parametrize(
    "narrowing",
    [("-k", "second"), ("--deselect", "test_a.py::test_first"), ("test_a.py::test_second",)],
)
def test_what_the_user_left_out_never_runs(project, narrowing):
    project.write(test_a=STEPS.replace('"1"', 'str(open("../ran", "w"))'))
    assert project.run(*narrowing).expect(1).verdicts == {"test_second": "consistent"}
    assert not (project.path / "../ran").exists()


def test_a_test_that_reset_has_failed_passes_with_the_cause_and_a_cure_that_works(project):
    run = project.write(test_a=STEPS).run().expect(0)
    second = run.tests["test_second"]
    assert (second["verdict"], second["culprits"]) == ("brittle", ["test_a.py::test_first"])
    assert "reset restored os.environ['READY'] after test_a.py::test_first" in run.stdout
    project.execute(shlex.split(second["command"])).expect(0)
    assert len(project.run("--lf").expect(0).outcomes) == 2
    project.run("--on-brittle", "fail").expect(1)
    assert not project.write({"testrunner.yaml": second["cure"]}).run().expect(0).verdicts


def test_so_does_one_whose_lazy_set_up_was_half_undone(project):
    project.write(
        shop="""
        import functools, os
        set_up = functools.cache(lambda: os.environ.update(REGION="eu"))
        def region(): set_up(); return os.environ["REGION"]
        """,
        test_a="import shop\ndef test_1(): shop.region()\ndef test_2(): shop.region()",
    )
    second = project.run().expect(0).tests["test_2"]
    assert (second["verdict"], second["cure"]) == (
        "order-dependent",
        """keep_state: ["os.environ['REGION']"]""",
    )
    project.run("--on-order-dependent", "fail").expect(1)


def test_failures_for_lack_of_another_files_test_are_one_group(project):
    project.write(
        {"shop/__init__.py": "", "shop/prices.py": "VAT = 20"},
        test_a="def test_it(): import shop.prices",
        test_b="import pytest, shop\n@pytest.mark.parametrize('n', range(30))\n"
        "def test_vat(n): assert shop.prices.VAT",
    )
    run = project.run().expect(0)
    culprits = {tuple(t["culprits"]) for t in run.results["tests"] if t["verdict"]}
    assert culprits == {("test_a.py::test_it",)}
    assert run.stdout.count("state-setter: test_a.py::test_it") == 1
    assert "The same for 29 more tests" in run.stdout
    assert sum(event["type"] == "RetryStarted" for event in run.events) == 1
    assert project.run("--no-retry").expect(1).stdout.count("===== FAILED") == 1


@pytest.mark.parametrize(
    "check, code, text",
    [("SEEN", 0, 'keep_whole: ["test_a.py"]'), ("not SEEN", 1, "fails when the file runs in one")],
)
def test_splitting_a_file_changes_no_exit_code(project, check, code, text):
    project.write(
        SPLIT,
        test_a=f"""
        SEEN = []
        class TestA:
            def test_adds(self): SEEN.append(1)
        class TestB:
            def test_checks(self): assert {check}
        """,
    )
    assert text in project.run("-j", 2, "--test-times", "times.json").expect(code).stdout


def test_a_long_chain_of_steps_is_excused_without_a_search_for_each(project):
    project.write(
        test_a="""
        import os, pytest
        @pytest.mark.parametrize("n", range(20))
        def test_step(n):
            done = os.environ.get("DONE", "")
            os.environ["DONE"] = done + "."
            assert len(done) == n
        """
    )
    run = project.run().expect(0)
    assert len(run.verdicts) == 19 and "The same for 15 more tests" in run.stdout
    assert sum(event["type"] == "RetryStarted" for event in run.events) == 3


def test_a_file_that_is_only_partly_broken_runs_once(project):
    broken = "class TestIt:\n @pytest.mark.parametrize('x', [1])\n def test_it(self): pass"
    project.write(test_a="def test(): pass", test_b=f"import pytest\ndef test_ok(): pass\n{broken}")
    run = project.run().expect(1)
    assert run.outcomes["test_ok"] == "passed" and len(run.files) == 2


def test_a_serial_test_keeps_its_place_in_its_file(project):
    project.write(
        test_a="""
        import pytest
        STEPS = []
        def test_1(): STEPS.append(1)
        @pytest.mark.serial
        def test_2(): STEPS.append(2)
        def test_3(): assert STEPS == [1, 2]
        """,
        test_b="def test(): pass",
    )
    assert not project.run("-j", 2).expect(0).verdicts


def test_a_products_bug_fails_the_run_and_the_verdict_has_the_line_that_would_hide_it(project):
    project.write(
        shop="DEFAULTS = {'currency': 'EUR'}\n"
        "def options(**more): DEFAULTS.update(more); return DEFAULTS",
        test_a="""
        import shop
        def test_override(): shop.options(currency="USD")
        def test_default(): assert shop.options()["currency"] == "EUR"
        """,
    )
    run = project.run().expect(1)
    victim = run.tests["test_default"]
    assert victim["culprits"] == ["test_a.py::test_override"]
    assert victim["cure"] == 'restore_state: ["shop.DEFAULTS"]' and victim["cure"] in run.stdout
    cured = project.write({"testrunner.yaml": victim["cure"]}).run().expect(0)
    assert cured.leaks["test_override"][0]["restored"]


def test_an_object_that_only_the_watch_for_leaks_keeps_alive_fails_no_run(project):
    project.write(
        plugin="",
        test_a="""
        import gc, sys, weakref
        __import__("plugin")
        def test_unloads():
            seen = weakref.ref(sys.modules.pop("plugin"))
            gc.collect()
            assert seen() is None
        """,
    )
    assert 'cure: keep_state: ["*"]' in project.run().expect(0).stdout
    assert not project.write({"testrunner.yaml": 'keep_state: ["*"]'}).run().expect(0).verdicts


def test_a_failure_that_stands_for_a_changed_file_still_gets_its_cure(project):
    project.write(
        {"data.txt": "x"},
        test_a="""
        import os, pathlib
        DATA = pathlib.Path(__file__).with_name("data.txt")
        def test_sets(): DATA.write_text(DATA.read_text()); os.environ["READY"] = "1"
        def test_needs(): assert os.environ["READY"] and DATA.read_text()
        def test_later(): DATA.write_text("y")
        """,
    )
    project.run("-k", "not later").expect(0)
    run = project.run().expect(1)
    assert "it read data.txt, which has changed" in run.stdout
    assert "cure: keep_state: " in run.stdout


@pytest.mark.parametrize(("later", "code"), [("pass", 0), ("open('db', 'a').write('x')", 1)])
def test_help_by_a_written_file_is_excused_unless_a_later_file_writes_it_too(project, later, code):
    # The fixture is live when the file ends, so the verdict has to wait for the later file.
    steps = """
        import os, pytest
        @pytest.fixture(scope="session")
        def server(): pass
        def test_set_up(): os.environ["DB"] = "db"; print(1, file=open("db", "a"))
        def test_query(server): assert open(os.environ["DB"]).read()
        """
    project.write({"test_a.py": steps, "test_b.py": f"def test_later(): {later}"})
    run = project.run()
    assert run.code == code
    assert ("it read db, which has changed" in run.stdout) == bool(code)
