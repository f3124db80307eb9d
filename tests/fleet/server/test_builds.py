"""Real runners on a real server."""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import chaos
import pytest
import yaml
from harness import CHECKOUT, FAILING, PASSING, RUNNER, Run, wait_until
from servers import LOOPBACK, PASSWORD, QueueServer, Wire, free_port
from standin import SBATCH, fake_torch

from testrunner.fleet.batch import KILLER
from testrunner.fleet.messages import Entry, pack

pytestmark = pytest.mark.needs_server

HELPERS = """
    import os, time
    ME = os.environ.get("ME", "")
    def note(name):
        with open("../ran", "a") as file:
            print(name, ME, file=file)
    def wait_for(name):
        while not os.path.exists(f"../{name}"):
            time.sleep(0.02)
"""
NOTED = "from helpers import *\ndef test_it(): note(__name__)"
# It stays with runner `a` until the file `go` is there.
HELD = """
    from helpers import *
    def test_first(): note("first")
    def test_held():
        note("held")
        if ME == "a":
            wait_for("go")
            assert False
"""
LONG = """
    import pytest
    from helpers import *
    @pytest.mark.parametrize("n", {values})
    def test_it(n):
        note("long")
        time.sleep(0.2)
"""
CARDS = """
    class TestOne:
        def test_one(self): pass
    class TestTwo:
        ci_hardware = "multi-device-generic"
        def test_two(self): pass
"""


class Build:
    def __init__(self, project, server):
        self.project, self.server, self.top = project, server, project.path.parent
        self.processes, self._numbers = [], itertools.count()
        project.write(helpers=HELPERS)

    def start(self, *args, me="", url=None, command=(), **variables):
        report = self.top / f"report-{next(self._numbers)}"
        words = [*command, "--queue", url or self.server.url, "--build", "b"]
        words += ["--report-dir", report, *([] if command else ["-j1"])]
        with open(f"{report}.out", "w") as out, open(f"{report}.err", "w") as err:
            process = subprocess.Popen(
                [*RUNNER, *map(str, [*words, *args])],
                cwd=self.project.path,
                env=self.project.environment(ME=me, **variables),
                stdout=out,
                stderr=err,
            )
        process.report = report
        self.processes.append(process)
        return process

    def finish(self, process):
        code = process.wait(timeout=120)
        texts = (process.report.with_suffix(end).read_text() for end in (".out", ".err"))
        run = Run(code, *texts, process.report)
        assert PASSWORD not in run.text and "Traceback" not in run.stderr, run.text
        return run

    def run(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def together(self, count, *args):
        started = [self.start(*args, me=me) for me in "abcd"[:count]]
        return list(map(self.finish, started))

    def merge(self, *args, **options):
        return self.run(*args, command=["merge"], **options)

    def holding(self, *args, **options):
        """Runner `a`, once it is in the held test."""
        process = self.start(*args, me="a", **options)
        wait_until(lambda: "held a" in self.ran)
        return process

    def release(self):
        (self.top / "go").touch()

    @property
    def ran(self):
        path = self.top / "ran"
        return path.read_text().splitlines() if path.exists() else []

    def wait_for_runners(self, count):
        wait_until(lambda: self.server.client.zcard(self.server.key("alive")) >= count)


@pytest.fixture
def build(project, server):
    made = Build(project, server)
    yield made
    for process in made.processes:
        process.kill()
        process.wait()


def test_runners_share_a_build_and_the_merge_has_each_test_once(build, server):
    files = {f"test_{n}": f"{NOTED}; time.sleep(0.4)" for n in range(8)}
    build.project.write(**files, test_bad="def test_it(): print('my words'); assert 1 == 2")
    merging = build.start(command=["merge"])
    runs, merged = build.together(3), build.finish(merging).expect(1)
    assert [run.code for run in runs] == [1, 1, 1]
    assert Counter(merged.by_id.values()) == {"passed": 8, "failed": 1}
    # The failure's trials may replay some, but only on the runner that has run them.
    assert len(set(build.ran)) == 8
    assert sorted(test for run in runs for test in run.by_id) == sorted(merged.by_id)
    assert "Waiting: " in merged.stdout and "my words" in merged.stdout
    assert "my words" in (merged.report / "junit.xml").read_text()
    units = {unit["unit"]: unit for unit in merged.results["units"]}
    for run in runs:
        who = {units[t["unit"]]["runner"] for t in merged.results["tests"] if t["id"] in run.by_id}
        assert who <= {run.events[0]["runner"]}
    build.project.run("report", merged.report, "--html", "page.html").expect(0)
    assert "runners of build b" in build.project.read("page.html")
    assert "merge --queue" in build.project.run("merge", runs[0].report).expect(2).stderr
    assert all(server.client.ttl(key) > 0 for key in server.client.scan_iter())
    written = (path for path in build.top.rglob("*") if path.is_file())
    assert not [path for path in written if PASSWORD.encode() in path.read_bytes()]


@pytest.mark.parametrize(("source", "code"), [(PASSING, 0), (FAILING, 1), ("(", 1), ("", 5)])
def test_a_finished_build_runs_nothing_and_reports_its_result(build, source, code):
    build.project.write(test_a=f"from helpers import *\nnote('imported')\n{source}")
    build.run().expect(code)
    before = build.ran
    again = build.run().expect(code)
    assert build.ran == before and "a new --build id" in again.stdout and not again.by_id
    build.merge().expect(code)


@pytest.mark.parametrize(
    "values", ["range(40)", "[os.urandom(4).hex() for _ in range(40)]"], ids=["fixed", "changing"]
)
def test_a_long_file_is_divided_between_runners_and_repro_runs_one_s_share(build, values):
    build.project.write(test_long=LONG.format(values=values))
    runs = [run.expect(0) for run in build.together(2)]
    assert len(build.ran) == 40 and set(build.ran) == {"long a", "long b"}
    assert Counter(build.merge().expect(0).by_id.values()) == {"passed": 40}
    for run in runs if values == "range(40)" else ():
        assert list(build.project.run("repro", run.report).expect(0).by_id) == list(run.by_id)


def test_a_test_that_checks_what_earlier_ones_gathered_still_fails(build):
    source = """
        import pytest, time
        SEEN = []
        @pytest.mark.parametrize("n", range(40))
        def test_it(n):
            time.sleep(0.2)
            SEEN.extend([n] * (n in (15, 25, 39)))
            assert len(SEEN) < 3
    """
    build.project.write(test_long=source)
    build.together(3)
    assert "test_it[39]" in build.merge().expect(1).stdout


def test_a_file_that_is_kept_whole_and_serial_tests_are_not_divided(build):
    serial = LONG.format(values="range(15)").replace("    def", "    @pytest.mark.serial\n    def")
    build.project.write(
        {"testrunner.yaml": "keep_whole: [test_whole.py]"},
        test_whole=LONG.format(values="range(25)"),
        test_serial=serial,
    )
    runs = [run.expect(0) for run in build.together(3, "-j2")]
    shares = [Counter(test.partition("::")[0] for test in run.by_id) for run in runs]
    assert sorted(count for share in shares for count in share.values()) == [15, 25]
    assert len(build.merge().expect(0).by_id) == 40


def test_the_work_of_a_killed_runner_goes_to_another(build):
    build.project.write(test_a=HELD)
    build.holding("--queue-lease", 2).kill()
    build.run(me="b").expect(0)
    merged = build.merge().expect(0)
    assert merged.outcomes == {"test_first": "passed", "test_held": "passed"}
    assert "was lost" in merged.stdout


def test_a_failure_outlives_its_runner(build, server):
    build.project.write(test_a=HELD.replace('note("first")', 'assert ME != "a", "only here"'))
    held = build.holding("--queue-lease", 2)
    wait_until(lambda: server.client.exists(server.key("marks")))
    held.kill()
    build.run(me="b").expect(1)
    merged = build.merge().expect(1)
    assert merged.outcomes == {"test_first": "failed", "test_held": "passed"}
    assert merged.verdicts == {"test_first": "inconclusive"} and "only here" in merged.stdout


def test_a_paused_runner_changes_nothing_when_it_wakes(build):
    build.project.write(test_a=HELD)
    (held := build.holding("--queue-lease", 2, "-x")).send_signal(signal.SIGSTOP)
    build.run(me="b").expect(0)
    build.release()
    time.sleep(0.5)
    held.send_signal(signal.SIGCONT)
    assert "does not count" in build.finish(held).stdout
    assert set(build.merge().expect(0).by_id.values()) == {"passed"}


def test_term_hands_the_work_back_without_waiting_for_the_lease(build):
    build.project.write(test_a=HELD)
    held, other = build.holding("--queue-lease", 3600), build.start(me="b")
    held.terminate()
    assert build.finish(held).expect(130).outcomes["test_first"] == "passed"
    build.finish(other).expect(0)
    assert len(build.merge().expect(0).by_id) == 2


def test_work_that_has_killed_two_runners_is_an_error(build):
    build.project.write(test_a=HELD.replace('ME == "a"', "True"), test_b=PASSING)
    for me in "ab":
        process = build.start("--queue-lease", 2, me=me)
        wait_until(lambda me=me: f"held {me}" in build.ran)
        process.kill()
    build.run(me="c").expect(1)
    merged = build.merge().expect(1)
    assert merged.errors["test_a.py"] == KILLER and "held c" not in build.ran
    assert merged.outcomes == {"test_first": "not-run", "test_held": "not-run", "test_it": "passed"}


def test_a_file_whose_import_kills_runners_is_an_error_without_tests(build):
    source = 'from helpers import *\nnote("held")\nwait_for("go")\ndef test_never(): pass'
    # A plain suite's runner imports all files before it takes any.
    build.project.write(fake_torch(), pytest_shard_custom="", test_a=source, test_b=PASSING)
    build.project.write({"testrunner.yaml": "keep_going: true"})
    build.project.variables["PYTHONPATH"] = str(build.project.path / "site")
    for me in "abc":
        process = build.start("--queue-lease", 2, me=me)
        wait_until(lambda me=me: f"held {me}" in build.ran)
        process.kill()
    build.run(me="d").expect(1)
    merged = build.merge().expect(1)
    assert merged.errors["test_a.py"] == KILLER and "held d" not in build.ran
    assert merged.outcomes == {"test_it": "passed"}


def test_merge_gives_up_when_no_runner_is_alive(build):
    build.project.write(test_a=HELD)
    build.holding("--queue-lease", 1).kill()
    unknown = build.start("--build", "other", "--queue-lease", 1, command=["merge"])
    assert "no runner is alive:\n  test_a.py" in build.merge().expect(1).stdout
    assert "has no build other" in build.finish(unknown).expect(2).stderr


@pytest.mark.parametrize("retries", [("--no-retry",), ()], ids=["no retries", "retries"])
def test_maxfail_counts_across_the_build(build, retries):
    build.project.write(test_a=HELD, **{f"test_b{n}": FAILING for n in range(6)})
    build.project.write({"times.json": json.dumps({"test_a": 9, "test_b0": 1, "test_b1": 0})})
    flags = ("--maxfail", 2, "--test-times", "times.json", *retries)
    build.release()
    runs = build.together(2, *flags)
    merged = build.merge().expect(1)
    counts = Counter(merged.by_id.values())
    assert 2 <= counts["failed"] <= 4 and counts.total() == 8 and counts["not-run"] >= 2
    assert [run.code for run in runs] == [1, 1] and "that is the limit" in merged.stdout


def test_a_failure_on_one_runner_counts_for_the_limit_of_a_later_one(build, server):
    build.project.write(test_a=f"{FAILING}\n# def test, def test, def test", test_b=HELD)
    build.project.write(test_c=FAILING, test_d=FAILING)
    build.holding("--maxfail", 2)
    assert Counter(build.run("--maxfail", 2).expect(1).by_id.values())["failed"] == 1


def test_a_flaky_test_is_excused_and_stops_nothing(build):
    flaky = "import os\ndef test_it():\n if not os.path.exists('../x'): os.mkdir('../x'); assert 0"
    build.project.write(test_a=flaky, test_b=PASSING, test_c=PASSING)
    assert [run.code for run in build.together(2, "-x", "--on-flaky=warn")] == [0, 0]
    assert build.merge().expect(0).results["counts"] == {"failed": 1, "passed": 2}


def test_a_crash_leaves_the_rest_of_its_file_to_the_same_runner(build):
    build.project.write(test_a=f"import os\ndef test_crash(): os.abort()\n{PASSING}")
    build.run().expect(1)
    assert build.merge().expect(1).outcomes == {"test_crash": "crashed", "test_it": "passed"}


def test_tests_for_more_devices_wait_for_a_runner_that_has_them(build):
    build.project.write(test_a=CARDS)
    assert build.run("--device", "cpu").expect(0).outcomes == {"TestOne::test_one": "passed"}
    assert "1 test left out: no runner had 2 devices" in build.merge().expect(0).stdout
    assert build.run("--device-count", 2).expect(0).outcomes == {"TestTwo::test_two": "passed"}
    assert len(build.merge().expect(0).by_id) == 2


@pytest.fixture
def chip(build):
    chip = """
        import os, types, torch
        count = lambda: len(os.environ["CHIPS"].split(","))
        torch.chip = types.SimpleNamespace(is_available=lambda: True, device_count=count)
    """
    settings = "lease_dir: leases\nbackends:\n  chip: {import: chip, visibility: CHIPS}"
    build.project.variables["PYTHONPATH"] = str(build.project.path / "site")
    build.project.write({"testrunner.yaml": settings, "site/chip.py": chip, **fake_torch()})


def test_a_serial_test_for_two_devices_is_given_on_once(build, chip):
    serial = CARDS.replace("def test_two", "@pytest.mark.serial\n        def test_two")
    build.project.write(
        test_a=f"    import pytest{serial}".replace(
            "class TestOne:", 'class TestOne:\n        ci_hardware = "device-generic"'
        ),
        test_b=PASSING,
    )
    build.run("--device", "chip", "-j2", CHIPS="0,1").expect(0)
    assert Counter(build.merge().expect(0).by_id.values()) == {"passed": 3}


def test_merge_fails_if_the_job_s_tests_find_no_taker(build, chip):
    build.project.write(test_a=CARDS)
    flags = ("--device", "chip", "--device-count", 2, "--queue-lease", 2)
    assert "a runner with more devices" in build.run(*flags, CHIPS="0").expect(0).stdout
    assert "found no taker: no runner with 2 devices" in build.merge().expect(1).stdout
    build.run(*flags, CHIPS="0,1").expect(0)
    assert set(build.merge().expect(0).outcomes.values()) == {"passed"}


def test_a_runner_that_differs_is_refused_unless_only_its_durations_do(build):
    git = ["git", "-c", "user.name=test", "-c", "user.email="]
    project = build.project.write({"times.json": '{"test_b": 900}'}, test_a=HELD, test_b=PASSING)
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        project.execute([*git, *words]).expect(0)
    build.holding()
    for flags, what in {
        ("--seed", 1): "seeds",
        ("test_a.py",): "plans",
        ("-k", "it"): "selections",
        ("--config", "trunk"): "jobs",
    }.items():
        assert f"the {what} differ" in build.run(*flags).expect(2).stderr
    build.start("--test-times", "times.json")
    build.wait_for_runners(2)
    project.write(test_b=FAILING)
    assert "the working trees differ" in build.run().expect(2).stderr
    project.execute([*git, "commit", "-am", "second"]).expect(0)
    assert "the commits differ" in build.run().expect(2).stderr


@pytest.mark.parametrize("command", [[], ["merge"]])
def test_a_wrong_url_or_password_is_one_error_and_runs_nothing(build, server, command):
    build.project.write(test_a=NOTED)
    for url, complaint in {
        f"http://:{PASSWORD}@nowhere": "takes a URL",
        f"redis://:{PASSWORD}/x@nowhere": "takes a URL",
        f"{server.url}?colour=red": "takes a URL",
        f"{server.url}-not": "has not answered",
        server.url.replace(PASSWORD, f"{PASSWORD}8"): "refuses the password",
        f"unix://{server.path}": "refuses the password",
        "env:NO_SUCH_VARIABLE": "NO_SUCH_VARIABLE is empty",
    }.items():
        (line,) = build.run(url=url, command=command).expect(2).stderr.splitlines()
        assert complaint in line
    assert not build.ran


@pytest.mark.parametrize(("restarts", "words"), [(True, "has lost build"), (False, "not answered")])
def test_without_its_server_a_runner_fails_with_what_it_has_finished(build, restarts, words):
    build.project.write(test_a=HELD, test_b=NOTED)
    held, merging = build.holding("--queue-lease", 2), build.start(command=["merge"])
    wait_until(lambda: "Waiting" in merging.report.with_suffix(".out").read_text())
    build.server.stop()
    if restarts:
        build.server.start()
    run = build.finish(held).expect(1)
    assert run.outcomes == {"test_first": "passed", "test_held": "not-run"}
    told, _, recap = run.text.partition("What failed")
    assert told.count(words) == 1 and "the build" in recap
    assert words in build.finish(merging).expect(2).stderr


def test_an_outage_longer_than_the_lease_is_ridden_out(build, server):
    build.project.write(test_a=HELD.replace("assert False", "pass"))
    held, other = build.holding("--queue-lease", 4), build.start(me="b")
    build.wait_for_runners(2)
    time.sleep(1)  # By then the other is asking for work.
    server.stop(keeps_data=True)
    time.sleep(5)
    held.send_signal(signal.SIGSTOP)  # So the other is the first to be heard again.
    back = time.time()
    server.start()
    wait_until(lambda: int(server.client.hget(server.key("build"), "heard")) > 1000 * back)
    held.send_signal(signal.SIGCONT)
    time.sleep(1)
    build.release()
    assert [build.finish(process).code for process in (held, other)] == [0, 0]
    assert build.ran == ["first a", "held a"] and len(build.merge().expect(0).by_id) == 2


@pytest.mark.parametrize("is_planned", [True, False])
def test_a_failover_is_ridden_out(build, is_planned):
    """The wire stands for the name that a managed service moves to the new primary."""
    build.project.write(test_a=HELD.replace("assert False", "pass"), test_b=NOTED, test_c=NOTED)
    with (
        QueueServer(free_port(), repl_diskless_sync_delay=0) as old,
        QueueServer(free_port()) as new,
    ):
        new.client.replicaof(LOOPBACK, old.port)
        wait_until(lambda: new.client.info("replication")["master_link_status"] == "up")
        wire = Wire(old)
        runner = build.start(me="a", url=wire.url)
        merging = build.start(url=wire.url, command=["merge"])
        wait_until(lambda: "held a" in build.ran)
        old.client.execute_command("FAILOVER")
        wait_until(lambda: new.client.info("replication")["role"] == "master")
        # Until the name has moved, the runner talks to a replica.
        old.wait_for_a_refusal()
        wire.server = new
        if not is_planned:
            old.stop()
        build.release()
        build.finish(runner).expect(0)
        assert len(build.finish(merging).expect(0).by_id) == len(build.ran) == 4
        wire.close()


def test_a_server_that_refuses_writes_for_a_while_is_waited_for(build, server):
    build.project.write(test_a=HELD.replace("assert False", "pass"))
    held = build.holding()
    server.client.config_set("min-replicas-to-write", 1)
    build.release()
    server.wait_for_a_refusal()
    server.client.config_set("min-replicas-to-write", 0)
    build.finish(held).expect(0)
    assert len(build.merge().expect(0).by_id) == 2


def test_a_cluster_serves_a_build_of_any_id(build):
    build.project.write(test_a=PASSING)
    buses = free_port(), free_port()
    with (
        QueueServer(free_port(), cluster_enabled="yes", cluster_port=buses[0]) as one,
        QueueServer(free_port(), cluster_enabled="yes", cluster_port=buses[1]) as two,
    ):
        one.client.execute_command("CLUSTER ADDSLOTS", 0)
        two.client.execute_command("CLUSTER ADDSLOTS", *range(1, 16384))
        one.client.execute_command("CLUSTER MEET", LOOPBACK, two.port, buses[1])
        build.run(url=one.url).expect(0)
        assert len(build.run(url=one.url, command=["merge"]).expect(0).by_id) == 1
        assert two.client.dbsize() and not one.client.dbsize()


def test_the_documented_rights_are_enough_and_a_missing_one_is_named(build, server):
    build.project.write(test_a=HELD, test_b=NOTED)
    rule = re.search(r"ACL SETUSER ([^`]+)", (CHECKOUT / "docs/ci.md").read_text())[1]
    words = rule.replace(">PASSWORD", f">{PASSWORD}").split()
    url = server.url.replace("//:", f"//{words[0]}:")
    server.client.execute_command("ACL SETUSER", *words, "-time")
    error = build.run(url=url).expect(2).stderr
    assert "denies its user a right" in error and "damaged" not in error
    server.client.execute_command("ACL SETUSER", *words)
    lost = build.start("--queue-lease", 1, me="a", url=url)
    wait_until(lambda: "held a" in build.ran)
    lost.kill()
    build.run(url=url).expect(0)
    assert len(build.run(url=url, command=["merge"]).expect(0).by_id) == 3


@pytest.mark.parametrize("has_runner", [True, False])
def test_an_id_that_is_used_again_does_not_pass_on_the_old_result(build, has_runner):
    git = ["git", "-c", "user.name=test", "-c", "user.email="]
    project = build.project.write(test_a=PASSING)
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        project.execute([*git, *words]).expect(0)
    build.run().expect(0)
    build.merge().expect(0)
    project.write(test_a=FAILING)
    if has_runner:
        build.run().expect(2)
        assert "its id has been used again" in build.merge().expect(1).stdout
    else:
        project.execute([*git, "commit", "-am", "second"]).expect(0)
        assert "and this checkout is at" in build.merge().expect(1).stdout


def test_a_gate_hears_of_the_tests_of_all_runners(build):
    gate = """
        def pytest_sessionfinish(session):
            stats = session.config.pluginmanager.get_plugin("terminalreporter").stats
            session.exitstatus = int(len(stats.get("passed", ())) > 2)
    """
    build.project.write(conftest=gate, test_a=HELD.replace("assert False", "pass"), test_b=NOTED)
    held, other = build.holding(), build.start(me="b")
    wait_until(lambda: "test_b b" in build.ran)
    build.release()
    assert [build.finish(process).code for process in (held, other)] == [0, 0]
    assert "not accepted by the session" in build.merge().expect(1).lines[-1]


def test_a_runner_at_its_deadline_hands_its_work_back(build):
    build.project.write(test_a=HELD)
    assert "the deadline" in build.finish(build.holding("--deadline", 10)).expect(1).lines[-1]
    build.run(me="b").expect(0)
    assert set(build.merge().expect(0).outcomes.values()) == {"passed"}


def test_cut_connections_repeat_nothing(build, server):
    build.project.write(**{f"test_{n}": NOTED for n in range(10)})
    (wire := Wire(server)).losses = 0.1
    build.run(url=wire.url).expect(0)
    wire.close()
    assert wire.cuts and len(build.ran) == len(build.merge().expect(0).by_id) == 10


def test_a_damaged_entry_is_an_error_for_runners_and_for_the_merge(build, server):
    build.project.write(test_a=HELD, test_b=NOTED)
    (held := build.holding("--queue-lease", 1)).terminate()
    build.finish(held)
    for damage in ("garbage", pack(Entry("1", 7)), pack({"name": "1", "unit": "1"}), pack([])):
        server.client.hset(server.key("entries"), mapping={"0": damage, "1": damage})
        assert "has damaged data" in build.run().expect(1).stdout
    assert "has damaged data" in build.merge().expect(2).stderr and len(build.ran) == 2


def test_no_damage_to_a_finished_build_turns_it_green(build, server):
    build.project.write(test_a=FAILING, test_b=PASSING)
    build.run("--queue-lease", 1).expect(1)
    client = server.client
    spoil = {
        "hash": lambda key: client.hset(key, mapping=dict.fromkeys(client.hkeys(key), "x")),
        "stream": lambda key: client.xdel(key, client.xrevrange(key, count=2)[-1][0]),
        "zset": client.delete,
    }
    raw = type(client).from_url(server.url)
    for key in list(client.scan_iter()):
        saved = raw.dump(key)
        for damage in (spoil[client.type(key)], lambda key: client.set(key, "x")):
            damage(key)
            run = build.merge()
            assert run.code == 1 or (run.code == 2 and "has damaged data" in run.stderr), key
            raw.restore(key, 0, saved, replace=True)


def test_coverage_is_that_of_the_whole_build(build):
    library = "def a():\n    return 1\ndef b():\n    return 2"
    waits = HELD.replace("assert False", "import library; library.a()")
    build.project.write({".coveragerc": "[report]\nfail_under = 100"}, library=library)
    build.project.write(test_a=waits, test_b=f"{NOTED}; import library; library.b()")
    flags = ("--coverage-source", "library")
    held, other = build.holding(*flags), build.start(*flags, me="b")
    wait_until(lambda: "test_b b" in build.ran)
    build.release()
    assert [build.finish(process).code for process in (held, other)] == [0, 0]
    assert build.merge().expect(0).results["coverage"] == 100


def test_a_plugin_that_fails_a_runner_s_session_fails_the_build(build):
    hook = "def pytest_sessionfinish(session): session.exitstatus = 1"
    build.project.write(conftest=hook, test_a=PASSING)
    build.run().expect(1)
    build.merge().expect(1)


def test_a_pytorch_checkout_stops_as_a_whole_after_a_failing_file(build, tree):
    tree.write({f"test/test_{n}.py": FAILING for n in range(5)})
    tree.write({"test/test_first.py": PASSING})
    build.together(2)
    merged = build.merge().expect(1)
    assert "a file failed" in merged.stdout and len(merged.by_id) == 6


@pytest.fixture
def repository(project, server):
    search = (project.path / "bin", os.path.dirname(sys.executable), os.environ["PATH"])
    project.variables.update(PATH=os.pathsep.join(map(str, search)), PYTHONPATH=str(CHECKOUT))
    settings = "ci: {install: 'true', queue: TEST_QUEUE, jobs: [{config: trunk, shards: 2}]}"
    project.write({"testrunner.yaml": settings}, test_a=PASSING, test_b=PASSING)
    project.execute(["git", "init"]).expect(0)
    project.variables["TEST_QUEUE"] = server.url
    return project


def test_a_github_workflow_has_a_build_for_each_attempt(repository):
    repository.run("ci", "github").expect(0)
    if shutil.which("actionlint"):
        repository.execute(["actionlint"]).expect(0)
    workflow = yaml.safe_load(repository.read(".github/workflows/testrunner-push.yml"))
    for attempt, code in (("1", 0), ("2", 1)):
        for step in (s for job in workflow["jobs"].values() for s in job["steps"] if "run" in s):
            variables = {"WORK": "work", "SHARD": "1", "GITHUB_OUTPUT": "o"}
            with suppress(KeyError):
                assert step["env"]["TEST_QUEUE"] == "${{ secrets.TEST_QUEUE }}"
                variables["BUILD"] = step["env"]["BUILD"].replace("github.run_attempt", attempt)
            command = ["bash", "-eo", "pipefail", "-c", step["run"]]
            run = repository.execute(command, **variables, GITHUB_STEP_SUMMARY="summary")
            run.expect(code if "BUILD" in variables else 0)
        repository.write(test_b=FAILING)
    assert "1 failed" in repository.read("summary")


def test_a_slurm_script_starts_a_new_build_each_time(repository):
    repository.write({"bin/sbatch": SBATCH}).run("ci", "slurm").expect(0)
    (repository.path / "bin/sbatch").chmod(0o755)
    assert "PASSED: 2 passed" in repository.execute(["ci/slurm/trunk-cpu.sh"]).expect(0).stdout
    failed = repository.write(test_b=FAILING).execute(["ci/slurm/trunk-cpu.sh"]).expect(1)
    assert "1 passed, 1 failed" in failed.stdout


def test_random_blows_lose_no_test():
    assert "builds" in chaos.chaos(6, seed=0)
