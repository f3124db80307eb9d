import shlex
from xml.etree import ElementTree

import pytest
from harness import FAILING, PASSING

# An iterator is state that reset cannot see.
VICTIM = """
import itertools
counter = itertools.count()
def test_before(): pass
def test_polluter(): next(counter)
def test_between(): pass
def test_victim(): assert next(counter) == 0
"""
FAILS_ONCE = """
import os, time
def test_before(): pass
def test_flaky():
    if not os.path.exists("tried"):
        open("tried", "w").close()
        {}
def test_after(): pass
"""
BRITTLE = """
import os
def test_setter(): os.environ["READY"] = "1"
def test_other(): pass
def test_brittle(): assert "READY" in os.environ
"""


def junit_case(run, name):
    return ElementTree.parse(run.report / "junit.xml").find(f".//testcase[@name='{name}']")


def test_the_log_names_victim_polluter_state_and_a_command_that_shows_it(project, mode):
    project.write(test_a=BRITTLE.replace("in os", "not in os").replace("brittle", "victim"))
    run = project.run("--no-reset", *mode).expect(1)
    victim = run.tests["test_victim"]
    assert (victim["outcome"], victim["verdict"]) == ("failed", "order-dependent")
    assert victim["culprits"] == ["test_a.py::test_setter"]
    for text in ("failed 0/", "after 2 tests", "polluter: test_a.py::test_setter", "['READY']"):
        assert text in run.stdout
    assert victim["command"] in run.stdout
    shown = project.execute([*shlex.split(victim["command"]), "--no-retry"]).expect(1)
    assert "1 passed, 1 failed" in shown.stdout


def test_a_polluter_that_reset_cannot_see_is_found_too(project):
    run = project.write(test_a=VICTIM).run().expect(1)
    assert run.tests["test_victim"]["culprits"] == ["test_a.py::test_polluter"]
    assert junit_case(run, "test_victim").find("failure") is not None
    project.run("--on-order-dependent", "warn").expect(0)


def test_an_excused_flaky_test_passes_the_run_and_every_attempt_is_kept(project):
    slow = "import time\ndef test_it(): time.sleep(1)"
    project.write(test_a=FAILS_ONCE.format("assert False, '<first>'"), test_b=slow)
    run = project.run("-j", 2, "--on-flaky", "warn").expect(0)
    assert run.verdicts == {"test_flaky": "flaky"}
    assert run.results["status"] == "passed" and run.outcomes["test_flaky"] == "failed"
    assert "running beside it: test_b.py" in run.stdout
    assert run.lines[-1].startswith("PASSED: 3 passed, 1 flaky")
    attempts = [event for event in run.events if event["type"] == "TestRetried"]
    case = junit_case(run, "test_flaky")
    assert len(case.findall("properties/property[@name='attempt']")) == len(attempts) > 1
    assert case.find("failure") is None and "<first>" in case.find("flakyFailure").text
    assert 'failures="0"' in (run.report / "junit.xml").read_text()

    (project.path / "tried").unlink()
    project.run("test_a.py", "--on-flaky-crash", "warn").expect(1)


@pytest.mark.parametrize("ending", ["os.abort()", "time.sleep(60)"])
def test_a_crash_or_timeout_that_does_not_recur_is_listed_apart(project, ending):
    project.write(test_a=FAILS_ONCE.format(ending))
    run = project.run("--test-timeout", 1, "--on-flaky-crash", "warn").expect(0)
    assert "Crashes and timeouts that did not recur" in run.stdout
    assert run.outcomes["test_after"] == "passed"
    (project.path / "tried").unlink()
    project.run("--test-timeout", 1, "--on-flaky", "warn").expect(1)


@pytest.mark.parametrize("ending", ["os.abort()", "time.sleep(60)"])
def test_a_crash_or_timeout_has_a_polluter_like_any_failure(project, ending):
    source = VICTIM.replace("assert next(counter) == 0", f"next(counter) and {ending}")
    run = project.write(test_a="import os, time" + source).run("--test-timeout", 0.5).expect(1)
    assert run.tests["test_victim"]["culprits"] == ["test_a.py::test_polluter"]


@pytest.mark.parametrize("stop", ["-x", "--no-keep-going"])
def test_a_run_goes_on_after_a_failure_that_is_excused(project, stop):
    project.write(test_a=FAILS_ONCE.format("assert False"), test_b=PASSING)
    run = project.run(stop, "--on-flaky=warn").expect(0)
    assert list(run.by_id.values()).count("passed") == 3

    project.write(test_a=f"{FAILING}\ndef test_more(): pass")
    run = project.run("-j", 1, stop).expect(1)
    assert run.by_id["test_b.py::test_it"] == "not-run"


def test_a_pytorch_checkout_warns_of_order_but_not_of_a_test_that_never_passed(project):
    project.write(
        {"test/pytest_shard_custom.py": "", "test/test_a.py": VICTIM, "test/test_b.py": BRITTLE}
    )
    run = project.run().expect(0)
    assert run.verdicts == {"test_victim": "order-dependent", "test_brittle": "brittle"}
    differently = VICTIM.replace("assert next(counter) == 0", "assert 1 / next(counter) == 0")
    run = project.write({"test/test_a.py": differently}).run("-i", "test_a").expect(1)
    assert run.verdicts == {"test_victim": "inconclusive"}
    assert "failed differently" in run.stdout


@pytest.mark.parametrize(
    "retried",
    ["pytest.skip()", "atexit.register(os._exit, 3)"],
    ids=["skipped", "crash at exit"],
)
def test_a_retry_that_is_no_clean_pass_excuses_nothing(project, retried):
    source = FAILS_ONCE.format(f"assert False\n    {retried}")
    run = project.write(test_a="import atexit, pytest" + source).run().expect(1)
    assert run.verdicts == {"test_flaky": "inconclusive"}


def test_a_failure_for_a_leak_is_not_retried_away(project):
    project.write(test_a=FAILS_ONCE.format("os.environ['A'] = '1'"))
    assert not project.run("--on-leak", "fail").expect(1).verdicts


def test_a_failure_that_only_forking_causes_is_reported_as_such(project):
    project.write(test_a="import os\nP = [os.getpid()]\ndef test_it(): assert os.getpid() in P")
    assert "cure: run with --no-fork" in project.run().expect(0).stdout
    project.run("--on-brittle", "fail").expect(1)
    project.write(test_b="def test_broken(): assert False").run().expect(1)


def test_so_is_one_that_a_fork_server_causes(project):
    project.write(pytest_shard_custom="")
    project.write(test_a="import sys\ndef test_it(): assert 'process.server' not in sys.orig_argv")
    assert "cure: run with --no-fork" in project.run().expect(0).stdout
    run = project.run("--on-brittle", "fail").expect(1)
    assert "it fails only because its worker is forked" in run.stdout


@pytest.mark.parametrize("victims", [1, 15], ids=["retried", "not retried"])
def test_the_fork_is_not_blamed_for_a_test_that_passes_the_second_time(project, victims):
    project.write(
        test_a=f"""
        import os, pytest
        P = [os.getpid()]
        @pytest.mark.parametrize("n", range({victims}))
        def test_it(n): assert os.getpid() in P
        """
    )
    project.run().expect(0)
    once = "import os\ndef test_once(): os.path.exists('made') or (os.mkdir('made'), 1 / 0)"
    run = project.write(test_b=once).run().expect(1)
    assert not any(test.get("excused") for test in run.results["tests"] if "once" in test["id"])


def test_quick_failures_of_one_cause_share_their_trials(project):
    project.write(
        test_a="""
        import pytest
        def test_first(): print(file=open("replays", "a"))
        @pytest.mark.parametrize("n", range(40))
        def test_it(n): assert False
        """
    )
    assert list(project.run().expect(1).verdicts.values()) == ["consistent"] * 40
    assert len(project.read("replays")) == 2, "the run, and one as under pytest"


def test_a_mass_failure_of_many_causes_is_sampled(project):
    project.write(test_a="\n".join(f"def test_{n}(): assert {n} < 0" for n in range(14)))
    verdicts = list(project.run().expect(1).verdicts.values())
    assert (verdicts.count("consistent"), verdicts.count("inconclusive")) == (10, 4)


SLOW_FAILURES = """
import time
def compile_it(name):
    print(name, file=open("attempts", "a"))
    time.sleep(0.6)
    raise RuntimeError("no compiler")
def test_a(): compile_it("a")
def test_b(): compile_it("b")
def test_c(): compile_it("c")
def test_other():
    print("other", file=open("attempts", "a"))
    time.sleep(0.6)
    assert 1 == 2
"""


def test_slow_failures_get_one_trial_for_each_cause(project):
    run = project.write(test_a=SLOW_FAILURES).run().expect(1)
    attempts = project.read("attempts").split()
    # The first also runs in the session's own process, since a fork may be what fails it.
    assert [attempts.count(name) for name in ("a", "b", "c", "other")] == [3, 1, 1, 2]
    assert [run.verdicts[name] for name in ("test_a", "test_other")] == ["consistent"] * 2
    for test in (run.tests["test_b"], run.tests["test_c"]):
        assert test["verdict"] == "inconclusive" and not test.get("excused")
        assert " bisect " in test["command"]


def test_a_failure_that_only_looks_like_a_broken_one_gets_its_own_verdict(project):
    source = """
        import os
        def need(name): assert name in os.environ
        def test_broken(): need("NEVER")
        def test_setter(): os.environ["READY"] = "1"
        def test_brittle(): need("READY")
        def test_flaky():
            is_first = not os.path.exists("tried")
            os.makedirs("tried", exist_ok=True)
            need("NEVER" if is_first else "PATH")
    """
    verdicts = project.write(test_a=source).run().expect(1).verdicts
    assert list(verdicts.values()) == ["consistent", "brittle", "flaky"]


@pytest.mark.parametrize(("on_order_dependent", "is_repeated"), [("warn", False), ("fail", True)])
def test_a_slow_replay_that_passes_is_repeated_only_if_that_could_change_the_exit_code(
    project, on_order_dependent, is_repeated
):
    slow = 'def test_before(): print(file=open("replays", "a")); time.sleep(0.4)'
    project.write(test_a=FAILS_ONCE.format("1 / 0").replace("def test_before(): pass", slow))
    run = project.run("--on-flaky", "warn", "--on-order-dependent", on_order_dependent).expect(0)
    assert run.verdicts == {"test_flaky": "flaky"}
    assert (len(project.read("replays")) > 2) is is_repeated


ALL_TRIALS_ARE_SLOW = {
    "diagnosis.own_trials._CHEAP_REPLAY": -1,
    "diagnosis.probes.probe_runner.SHORT_TRIAL": -1,
    "diagnosis.budget._LEAST_SPARE": -1,
    "diagnosis.budget._SPARE_SHARE": -1,
}


def test_a_slow_file_that_counts_on_an_earlier_files_leak_is_excused(project):
    setter = "import os\ndef test_setter(): os.environ['READY'] = '1'"
    brittle = "import os\ndef test_brittle(): assert 'READY' in os.environ"
    project.thresholds.update(ALL_TRIALS_ARE_SLOW)
    run = project.write(test_a=setter, test_b=brittle).run().expect(0)
    assert run.verdicts == {"test_brittle": "brittle"}


def test_a_slow_test_that_reset_fails_is_excused_however_little_time_the_run_has(project):
    project.thresholds.update(ALL_TRIALS_ARE_SLOW)
    run = project.write(test_a=BRITTLE).run().expect(0)
    assert run.verdicts == {"test_brittle": "brittle"}


def test_a_spent_budget_is_inconclusive_and_its_command_goes_on(project):
    run = project.write(test_a=VICTIM).run("--retry-budget", 0.001, "--on-order-dependent", "warn")
    victim = run.expect(1).tests["test_victim"]
    assert victim["verdict"] == "inconclusive" and victim["command"] in run.stdout
    assert "test_polluter" in project.execute(shlex.split(victim["command"])).expect(0).stdout


def test_repeating_stops_at_the_first_failure_even_a_flaky_one(project):
    project.write(
        test_a="""
        def test_it():
            with open("rounds", "a") as file:
                file.write(".")
                assert file.tell() != 4
        """
    )
    assert "Round 2 of 2" in project.run("--repeat", 2).expect(0).stdout
    assert project.run("--until-failure").expect(1).lines[-1] == "It failed in round 2."


def test_shuffle_finds_what_the_usual_order_hides(project):
    project.write(
        test_a="""
        import os
        def test_victim(): assert "A" not in os.environ
        def test_polluter(): os.environ["A"] = "1"
        def test_broken(): assert False
        """,
        test_b=BRITTLE,
        test_c=PASSING,
    )
    run = project.run("shuffle").expect(1)
    assert {
        name: (test["verdict"], test["culprits"])
        for name, test in run.tests.items()
        if test["verdict"]
    } == {
        "test_victim": ("order-dependent", ["test_a.py::test_polluter"]),
        "test_brittle": ("brittle", ["test_b.py::test_setter"]),
        "test_broken": ("consistent", []),
    }
    assert junit_case(run, "test_victim").find("failure") is not None
    assert "assert 'A' not in" in run.stdout
    project.run("shuffle", "-k", "not broken", "test_a.py").expect(1)
    assert not project.run("shuffle", "-k", "victim or other or test_it").expect(0).verdicts


def test_a_broken_test_costs_one_more_run_of_its_file_and_few_imports(project):
    source = """
        import time
        def note(word):
            with open(__file__ + ".log", "a") as log: print(word, file=log)
        note("import"); time.sleep(2)
        def test_sound(): note("ran")
        def test_broken(): assert 1 + 1 == 3
    """
    assert project.write(test_a=source).run().expect(1).verdicts == {"test_broken": "consistent"}
    noted = project.read("test_a.py.log").split()
    assert (noted.count("ran"), noted.count("import")) == (2, 1)
