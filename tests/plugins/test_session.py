"""To conftests and plugins, a run is one pytest session; with several workers, one of xdist."""

import json
import os
import re
import shlex
import shutil
import sys

import pytest
from harness import FAILING, PASSING

TWO = {"test_a.py": "def test_a1(): pass\ndef test_a2(): pass", "test_b.py": "def test_b(): pass"}
FLAKY = """
    import os
    def test_flaky():
        if not os.path.exists("seen"):
            os.mkdir("seen")
            assert False
"""
REPORTER = """
    import json
    seen = []
    def pytest_runtest_logreport(report):
        if report.when == "call":
            seen.append((report.nodeid.partition("::")[2], report.outcome))
    def pytest_sessionfinish(session, exitstatus):
        if not hasattr(session.config, "workerinput"):
            with open("reports.log", "a") as log:
                print(json.dumps([sorted(seen), int(exitstatus)]), file=log)
"""


@pytest.fixture(params=["", "-p no:xdist"], ids=["with xdist", "without xdist"])
def xdist(request, project):
    project.variables["PYTEST_ADDOPTS"] = request.param


def rerun(project, run):
    line = next(line for line in run.lines if line.startswith("To rerun: "))
    return project.execute(shlex.split(line.removeprefix("To rerun: ")))


def test_workers_at_one_time_have_different_ids_and_one_run(project, xdist):
    source = """
        import json, os, time
        def test_NAME(worker_id, testrun_uid, request, tmp_path_factory):
            assert os.environ["PYTEST_XDIST_WORKER"] == worker_id
            assert os.environ["PYTEST_XDIST_TESTRUNUID"] == testrun_uid
            assert request.config.workerinput["workercount"] == 2
            facts = [worker_id, testrun_uid, str(tmp_path_factory.getbasetemp().parent)]
            with open("ids.log", "a") as log: print(json.dumps(facts), file=log)
            while len(open("ids.log").readlines()) < 2: time.sleep(0.02)
    """
    project.write({f"test_{n}.py": source.replace("_NAME", n) for n in "abc"})
    project.run("-n", "2").expect(0)
    ids, uids, shared = zip(*map(json.loads, project.read("ids.log").splitlines()), strict=True)
    assert set(ids[:2]) == set(ids) == {"gw0", "gw1"}
    assert len(set(uids)) == len(set(shared)) == 1


def test_nodes_are_configured_once_and_every_output_comes_back(project, xdist, mode):
    conftest = """
        import os, pytest
        ran, by_node, log = [], {}, []
        class Hooks:
            def pytest_configure_node(self, node): node.workerinput["raw"] = (b"x", 1)
            def pytest_testnodedown(self, node): by_node[node.gateway.id] = node.workeroutput["ran"]
        class CleansUp:
            def pytest_testnodedown(self, node): log.append(node.workerinput["workerid"])
        def pytest_configure(config):
            if config.pluginmanager.hasplugin("xdist"):
                config.pluginmanager.register(Hooks())
                config.pluginmanager.register(CleansUp())
            if not hasattr(config, "workerinput"):
                os.environ["SERVER"] = "started once"
        @pytest.fixture(autouse=True)
        def count(request):
            assert request.config.workerinput["raw"] == (b"x", 1) and os.environ["SERVER"]
            ran.append(request.node.name)
        def pytest_sessionfinish(session):
            if hasattr(session.config, "workeroutput"):
                session.config.workeroutput["ran"] = ran
        def pytest_terminal_summary(terminalreporter):
            log.sort()
            if by_node: terminalreporter.write_line(f"{sorted(sum(by_node.values(), []))} {log}")
    """
    run = project.write(TWO, conftest=conftest).run("-j2", *mode).expect(0)
    assert "['test_a1', 'test_a2', 'test_b'] ['gw0', 'gw1']" in run.lines


def test_a_reporter_hears_of_each_test_once_as_the_run_has_judged_it(project):
    files = {
        "test_crash.py": "import os\ndef test_crash(): os._exit(3)\ndef test_after(): pass",
        "test_flaky.py": FLAKY,
        "test_known.py": "def test_known(): assert False",
        "known.json": '{"schema": 1, "expected_failures": {"test_known.py": ["test_known"]}}',
    }
    project.write({**files, "../site-packages/reporter.py": REPORTER})
    project.variables["PYTHONPATH"] = str(project.path.parent / "site-packages")
    project.run("-preporter", "--expected-failures=known.json", "--on-flaky=warn").expect(1)
    heard = {"after": "passed", "crash": "failed", "flaky": "passed", "known": "skipped"}
    assert json.loads(project.read("reports.log")) == [[[f"test_{n}", heard[n]] for n in heard], 1]


def test_each_round_is_a_session(project):
    project.write(TWO, conftest=REPORTER).run("--repeat", "2").expect(0)
    assert [len(json.loads(line)[0]) for line in project.read("reports.log").splitlines()] == [3, 3]


def test_a_session_that_is_killed_is_replaced_and_hears_all_again(project):
    killer = "import os, time\ndef test_killer(): os.kill(os.getppid(), 9); time.sleep(9)"
    run = project.write(TWO, test_aa=killer, conftest=REPORTER).run().expect(1)
    assert sorted(run.by_id.values()) == ["crashed", *["passed"] * 3]
    assert len(json.loads(project.read("reports.log"))[0]) == 4


def test_a_session_that_dies_at_its_end_fails_the_run(project):
    conftest = """
        import os
        def pytest_sessionfinish(session):
            if not hasattr(session.config, "workerinput"): os._exit(9)
    """
    run = project.write(TWO, conftest=conftest).run().expect(1)
    assert "exited with code 9" in run.results["gates"][0]["reason"]


def test_the_header_and_the_summary_come_once(project):
    conftest = """
        def pytest_report_header(): return "the header"
        def pytest_terminal_summary(terminalreporter):
            passed = terminalreporter.stats.get("passed", ())
            terminalreporter.write_line(f"{len(passed)} went well")
    """
    source = """
        import library, pytest, warnings
        def test_warns(): warnings.warn("in NAME")
        @pytest.mark.skip(reason="no libfoo")
        def test_skips(): pass
    """
    files = {f"test_{name}.py": source.replace("NAME", name) for name in "ab"}
    project.write(files, conftest=conftest, library="import warnings\nwarnings.warn('at import')")
    run = project.run("-ra").expect(0)
    for text in ("the header", "went well", "UserWarning: in a", "Warning: at import"):
        assert run.stdout.count(text) == 1, text
    assert "2 went well" in run.lines and run.stdout.count("no libfoo") == 2
    assert "no libfoo" not in project.run().stdout


@pytest.mark.skipif(pytest.version_tuple < (9, 1), reason="it has no --max-warnings")
def test_max_warnings_counts_as_pytest_does(project):
    library = "import warnings\nwarnings.warn('once')\ndef old():\n    warnings.warn('once there')"
    library += "\n    warnings.warn('each time', DeprecationWarning)"
    source = "import library\nlibrary.old()\ndef test(): library.old()"
    project.write(library=library, test_a=source, test_b=source)
    project.write(conftest="import warnings\nwarnings.warn('conftest')")
    for limit, code in ((9, 0), (8, 1)):
        option = f"--max-warnings={limit}"
        assert bool(project.execute([project.command()[0], "-m", "pytest", option]).code) == code
        project.run(option).expect(code)


def gate(check, gathers="", wrapper=False):
    decorator = "@pytest.hookimpl(hookwrapper=True)" * wrapper
    return (
        f"import pytest\nseen = []\n{gathers}\n{decorator}\ndef pytest_sessionfinish(session):\n"
        f"    {'yield' if wrapper else 'pass'}\n    if not ({check}): session.exitstatus = 1"
    )


FROM_REPORTS = "def pytest_runtest_logreport(report): seen.extend([1] * (report.when == 'call'))"
FROM_TESTS = "def pytest_runtest_call(item): seen.append(item.name)"


@pytest.mark.parametrize("wrapper", [False, True], ids=["plain", "wrapper"])
@pytest.mark.parametrize(
    ("gathers", "check", "code"),
    [
        (FROM_REPORTS, "len(seen) <= 2", 1),
        (FROM_REPORTS, "len(seen) >= 3", 0),
        (FROM_REPORTS, "len(seen) >= 4", 1),
        (FROM_TESTS, "'test_b' not in seen", 1),
        (FROM_TESTS, "seen", 0),
        (FROM_TESTS, "seen[0]", 0),
    ],
    ids=["at most", "at least", "too few", "gathered", "starved", "raises"],
)
def test_a_gate_ends_as_under_pytest(project, gathers, check, code, wrapper):
    run = project.write(TWO, conftest=gate(check, gathers, wrapper)).run().expect(code)
    assert set(run.outcomes.values()) == {"passed"}
    assert bool(run.results.get("gates")) == bool(code)


GATHERERS = {
    "a global": (FROM_TESTS, "len(seen)"),
    "the items": ("", "len(session.items)"),
    "the config": (
        "def pytest_runtest_call(item): item.config.n = getattr(item.config, 'n', 0) + 1",
        "getattr(session.config, 'n', 0)",
    ),
    "the stash": (
        "KEY = pytest.StashKey()\n"
        "def pytest_runtest_call(item): item.config.stash.setdefault(KEY, []).append(1)",
        "len(session.config.stash.get(KEY, ()))",
    ),
}


@pytest.mark.parametrize("more", ["", "-j2", "--isolation=file", "--isolation=test"])
@pytest.mark.parametrize("place", GATHERERS)
def test_a_gate_sees_what_it_has_gathered_from_all_files(project, place, more):
    gathers, count = GATHERERS[place]
    run = project.write(TWO, conftest=gate(f"{count} != 3", gathers)).run(*more.split()).expect(1)
    assert "pytest exits with code 1" in run.results["gates"][0]["reason"]
    assert "pytest exits with code 1" in (project.report / "junit.xml").read_text()


BUDGET = """
    SEEN = []
    def record(): SEEN.append(1)
    class Budget:
        spent = []
        def spend(self): self.spent.append(1)
        def record(self): record()
        @property
        def total(self): return len(SEEN)
    BUDGET = Budget()
"""
# For each way to a helper module's list: an import, what adds to the list, and its length.
HELPERS = {
    "the module": ("import budget", "budget.SEEN.append(1)", "len(budget.SEEN)"),
    "a method": ("from budget import BUDGET", "BUDGET.record()", "BUDGET.total"),
    "a class": ("from budget import BUDGET", "BUDGET.spend()", "len(BUDGET.spent)"),
    "a late import": ("", "import budget; budget.record()", "len(__import__('budget').SEEN)"),
}


@pytest.mark.parametrize("way", HELPERS)
def test_a_gate_sees_the_reports_that_a_helper_module_has_gathered(project, way):
    imports, adds, count = HELPERS[way]
    conftest = gate(f"{count} < 3", f"{imports}\ndef pytest_runtest_logfinish(): {adds}")
    run = project.write(TWO, budget=BUDGET, conftest=conftest).run().expect(1)
    assert run.results["gates"] and "once more" not in run.stdout


@pytest.mark.parametrize(
    "feeds",
    [
        "def pytest_runtest_call(): BUDGET.spend()",
        "@pytest.fixture(autouse=True)\ndef spends(): BUDGET.spend()",
    ],
    ids=["hook", "fixture"],
)
def test_a_gate_sees_what_slots_have_added_to_an_object_that_gathers_reports_too(project, feeds):
    gathers = f"from budget import BUDGET\n{feeds}\ndef pytest_runtest_logfinish(): BUDGET.record()"
    project.write(TWO, budget=BUDGET, conftest=gate("len(BUDGET.spent) < 3", gathers))
    assert project.run("-j2").expect(1).results["gates"]


@pytest.mark.parametrize(
    ("plugin", "gathers", "more"),
    [
        ("pytest_timeout_budget", FROM_TESTS, ""),
        ("mytestrunner.plugin", FROM_REPORTS, "-j2"),
        ("budget", f"{FROM_TESTS}\nmaxdistance = 3", "-j2"),
    ],
    ids=["pytest_timeout", "testrunner", "xdist"],
)
def test_a_gate_is_not_taken_for_another_plugin_by_a_part_of_a_name(project, plugin, gathers, more):
    limit = "maxdistance" if "maxdistance" in gathers else 3
    project.write({**TWO, f"{plugin.replace('.', '/')}.py": gate(f"len(seen) < {limit}", gathers)})
    run = project.run("-p", plugin, *more.split(), PYTHONPATH=str(project.path)).expect(1)
    assert run.results["gates"]


@pytest.mark.parametrize("more", ["", "-j2"])
def test_a_summary_has_what_it_has_gathered_from_all_files(project, more):
    conftest = f"seen = []\n{FROM_TESTS}\ndef pytest_terminal_summary(terminalreporter):\n"
    conftest += "    terminalreporter.write_line(f'{len(seen)} fell back')"
    run = project.write(TWO, conftest=conftest).run(*more.split()).expect(0)
    assert [line for line in run.lines if "fell back" in line] == ["3 fell back"]
    assert ("once more, in one process" in run.stdout) == bool(more)


def test_a_report_hook_finds_the_whole_collection(project):
    conftest = """
        items = {}
        def pytest_itemcollected(item): items[item.nodeid] = item
        def pytest_runtest_logreport(report): assert items[report.nodeid] and len(items) == 3
    """
    project.write(TWO, conftest=conftest).run().expect(0)


def test_one_worker_shows_no_sign_of_xdist(project, xdist):
    conftest = """
        import pytest
        def pytest_configure(config):
            if config.getoption("numprocesses", None): raise pytest.UsageError("no xdist, please")
    """
    source = """
        import os
        def test(pytestconfig):
            assert not hasattr(pytestconfig, "workerinput")
            assert not [name for name in os.environ if name.startswith("PYTEST_XDIST")]
    """
    project.write(conftest=conftest, test_a=source).run().expect(0)
    assert "no xdist, please" in project.run("-j2").expect(2).stderr


def test_no_two_sessions_are_live_at_once_in_a_verdict_either(project):
    conftest = """
        import socket
        def pytest_sessionstart(session):
            session.port = socket.socket(socket.AF_UNIX)
            session.port.bind("\\0" + __file__[-80:])
    """
    run = project.write(TWO, conftest=conftest, test_aa=FAILING).run().expect(1)
    assert sorted(run.by_id.values()) == ["failed", *["passed"] * 3]
    assert run.verdicts == {"test_it": "consistent"} and not run.results.get("gates")


def test_a_gate_on_what_the_last_file_leaves_on_disk_holds(project):
    project.write(conftest=gate("not __import__('os').path.exists('stray')"), test_a=PASSING)
    run = project.write(test_b="def test_b(): open('stray', 'w')").run("-j1").expect(1)
    assert run.files[0] == "test_a.py" and run.results["gates"]


@pytest.mark.parametrize("stops", ["pytest.exit('too many')", "seen[0].shouldfail = 'too many'"])
def test_a_report_hook_can_fail_the_whole_run(project, stops):
    conftest = f"""
        import pytest
        seen = []
        def pytest_sessionstart(session): seen.append(session)
        def pytest_runtest_logstart(nodeid):
            seen.append(nodeid)
            if len(seen) > 3: {stops}
    """
    assert "too many" in project.write(TWO, conftest=conftest).run().expect(1).stdout


DROPS = {
    "in the collection": "def pytest_collection_finish(): HELD.clear()",
    "in a fork that is kept": "@pytest.fixture(autouse=True)\ndef held(): HELD.append(0); Cycle()",
    "in a set-up": "@pytest.fixture(scope='session', autouse=True)\n"
    "def held(): Cycle(); gc.collect()",
    "in a tear-down": "@pytest.fixture(scope='session', autouse=True)\n"
    "def held(): yield; HELD.clear()",
    "in a hook": "def pytest_sessionfinish(): HELD.clear()",
}


@pytest.mark.skipif(pytest.version_tuple < (8, 4), reason="pytest collects no garbage at its end")
@pytest.mark.parametrize("when", DROPS)
@pytest.mark.parametrize("more", [(), ("-j", "2"), ("--isolation", "test")], ids=" ".join)
def test_a_finaliser_that_raises_fails_the_run_as_under_pytest(project, when, more):
    cycle = """
import gc, pytest
class Cycle:
    def __init__(self): self.me = self
    def __del__(self): raise ValueError("never closed")
HELD = [Cycle()]
"""
    files = {"pytest.ini": "[pytest]\nfilterwarnings = error", "conftest.py": cycle + DROPS[when]}
    project.write(files, test_a="def test_a(): pass", test_b="def test_b(): pass")
    assert project.execute([sys.executable, "-m", "pytest"]).code
    run = project.run(*more).expect(1)
    assert "never closed" in run.stdout and "unclosed <socket" not in run.stdout


def test_a_conftest_says_what_auto_is(project):
    conftest = """
        import pytest
        @pytest.hookimpl(optionalhook=True)
        def pytest_xdist_auto_num_workers(): return 1
    """
    project.write(TWO, conftest=conftest)
    assert "1 worker," in project.run(PYTEST_ADDOPTS="-n auto").lines[0]


@pytest.mark.parametrize("more", ["", "-j2", "--isolation=file"])
def test_the_session_starts_and_ends_once(project, more):
    conftest = """
        import os, shutil
        def pytest_sessionstart(): os.mkdir("scratch")
        def pytest_sessionfinish(): shutil.rmtree("scratch")
    """
    project.write(TWO, conftest=conftest).run(*more.split()).expect(0)
    assert not (project.path / "scratch").exists()


def test_a_conftest_may_accept_an_empty_selection(project):
    project.write(TWO).run("-k", "nothing").expect(5)
    conftest = "def pytest_sessionfinish(session):\n    session.exitstatus %= 5"
    project.write(conftest=conftest).run("-k", "nothing").expect(0)


@pytest.mark.parametrize("place", ["tests/integration", "tests/helpers/deep"])
def test_every_conftest_has_its_say_in_collection(project, place):
    skipper = """
        import pytest
        def pytest_configure(config): config.addinivalue_line("markers", "database")
        def pytest_collection_modifyitems(items):
            for item in items: item.add_marker(pytest.mark.skip)
    """
    test = "import pytest\nfrom conftest import OWN\n@pytest.mark.database\ndef test(): assert 0"
    files = {f"{place}/conftest.py": skipper, "tests/unit/conftest.py": "OWN = 1"}
    project.write({**files, "tests/unit/test_a.py": test})
    assert project.run("--strict-markers").expect(0).outcomes == {"test": "skipped"}
    assert project.run("tests/unit").expect(1).outcomes == {"test": "failed"}


def test_no_conftest_is_loaded_that_pytest_would_not_load(project):
    files = {"conftest.py": "def pytest_configure(): pass", "tests/conftest.py": "raise OSError"}
    project.write({**files, "lib/test_a.py": PASSING}).run("--root=.", "lib").expect(0)


@pytest.mark.parametrize("plugin", ["cacheprovider", "terminal", "tmpdir", "warnings"])
def test_pytests_own_plugins_can_be_turned_off(project, plugin):
    project.write(TWO, conftest=REPORTER).run("-p", f"no:{plugin}").expect(0)
    assert len(json.loads(project.read("reports.log"))[0]) == 3


def test_doctest_modules_takes_no_more_than_under_pytest(project):
    helper = 'def test_helper(x):\n    """\n    >>> 1\n    1\n    """'
    package = '"""\n>>> 2\n2\n"""'
    project.write(
        {"tests/__init__.py": package, "tests/helpers.py": helper, "tests/test_a.py": PASSING}
    )
    run = project.run("--doctest-modules").expect(0)
    assert sorted(run.outcomes) == ["test_it", "tests", "tests.helpers.test_helper"]
    assert "test_helper" in project.run("--doctest-modules", "tests/helpers.py").expect(1).outcomes


DRAWS = """
    def test_draw(seed):
        with open("seeds.log", "a") as log: print(seed, file=log)
        assert False
"""
SEEDERS = {
    "an option": """
        import os, pytest
        def pytest_addoption(parser): parser.addoption("--data-seed", type=int)
        def pytest_configure(config):
            config.option.data_seed = config.option.data_seed or int(os.urandom(6).hex(), 16)
        @pytest.fixture
        def seed(pytestconfig): return pytestconfig.option.data_seed
    """,
    "a default": """
        import os, pytest
        def pytest_addoption(parser): parser.addoption("--seed", default=f"0x{os.urandom(6).hex()}")
        @pytest.fixture
        def seed(pytestconfig): return pytestconfig.option.seed
    """,
    "workerinput": """
        import os, pytest
        SEED = int(os.urandom(6).hex(), 16)
        @pytest.hookimpl(optionalhook=True)
        def pytest_configure_node(node): node.workerinput["seed"] = SEED
        @pytest.fixture
        def seed(pytestconfig): return pytestconfig.workerinput["seed"]
    """,
}


@pytest.mark.parametrize("way", SEEDERS)
def test_a_plugins_seed_holds_in_workers_retries_reruns_and_repro(project, way):
    run = project.write(conftest=SEEDERS[way], test_a=DRAWS, test_b=DRAWS).run("-j2").expect(1)
    rerun(project, run).expect(1)
    shutil.move(run.report, kept := run.report.with_name("kept"))
    project.run("repro", kept, "--no-retry").expect(1)
    seeds = project.read("seeds.log").split()
    assert len(seeds) > 6 and len(set(seeds)) == 1


def test_a_number_that_is_meant_for_one_worker_reaches_that_worker(project):
    conftest = """
        import pytest
        @pytest.hookimpl(optionalhook=True)
        def pytest_configure_node(node): node.workerinput["seed_port"] = int(node.gateway.id[2:])
    """
    test = """
        def test(pytestconfig, worker_id):
            assert worker_id == f"gw{pytestconfig.workerinput['seed_port']}"
    """
    run = project.write(conftest=conftest, test_a=test).run("-j2", "--dist=each").expect(0)
    assert len(run.by_id) == 2


def test_a_seed_that_a_conftest_draws_is_that_of_the_trials(project):
    conftest = (
        "import os\nSEED = os.urandom(6).hex()\ndef pytest_report_header(): return f'seed {SEED}'"
    )
    test = "import conftest\ndef test(): print(conftest.SEED, file=open('seeds.log', 'a')); 1 / 0"
    run = project.write(conftest=conftest, test_a=test).run().expect(1)
    (seed,) = set(project.read("seeds.log").split())
    assert f"seed {seed}" in run.lines and run.verdicts == {"test": "consistent"}


def test_a_pass_with_another_seed_excuses_nothing(project):
    conftest = (
        "import os\nSEED = os.urandom(6).hex()\ndef pytest_report_header(): return f'seed {SEED}'"
    )
    run = project.write(conftest=conftest, test_a=FLAKY).run("--no-fork", "--on-flaky=warn")
    assert "drew other seeds" in run.expect(1).tests["test_flaky"]["note"]


def grouped(**groups):
    tests = (
        f"@pytest.mark.xdist_group({group!r})\n"
        f"def test_{name}(worker_id): use('{group}', worker_id)"
        for name, group in groups.items()
    )
    return "\n".join(["import pytest\nfrom resources import use", *tests])


RESOURCES = """
    import os, time
    def use(name, worker):
        os.mkdir(name)
        with open(f"{name}.log", "a") as log: print(worker, file=log)
        time.sleep(0.3)
        os.rmdir(name)
"""


def test_a_group_stays_in_one_slot(project, xdist):
    files = {"test_a": grouped(a="x"), "test_b": grouped(b="y"), "test_c": grouped(c="x", d="y")}
    project.write(resources=RESOURCES, test_d=grouped(e="y"), test_e=grouped(f="x"), **files)
    assert len(project.run("-n2", "--dist", "loadgroup").expect(0).outcomes) == 6
    assert [len(set(project.read(f"{name}.log").split())) for name in "xy"] == [1, 1]


def test_dist_each_runs_every_test_in_every_slot(project):
    project.write(test_a="def test(worker_id): assert worker_id == 'gw0'")
    run = project.run("-n2", "--dist=each").expect(1)
    assert run.outcomes == {"test[gw0]": "passed", "test[gw1]": "failed"}
    assert "FAILED: 1 failed" in rerun(project, run).expect(1).stdout


@pytest.mark.parametrize("dist", ["load", "loadfile", "loadscope", "worksteal", "no"])
def test_the_ini_file_gives_the_workers_and_the_mode(project, dist):
    times = {"default": {"default": {"test_a": 600, "test_b": 1}}}
    ini = f"[pytest]\naddopts = -n 1 --dist {dist}"
    project.write({**TWO, "pytest.ini": ini, "times.json": json.dumps(times)})
    assert "1 worker," in project.run().expect(0).lines[0]
    plan = json.loads(project.run("plan", "--shards=4", "--json", "--test-times=times.json").stdout)
    files = [unit["file"] for shard in plan["shards"] for unit in shard["units"]]
    assert (files.count("test_a.py") == 1) == (dist in ("loadfile", "loadscope"))


@pytest.mark.parametrize("option", ["--tx=ssh=host", "--tx=popen//python=python2", "-f"])
def test_what_cannot_work_is_refused_by_name(project, option):
    run = project.write(TWO).run(option).expect(2)
    assert re.match("error: --(tx|looponfail)", run.stderr)


def test_a_scheduler_of_the_suites_own_makes_it_serial(project, xdist):
    conftest = """
        import pytest
        @pytest.hookimpl(optionalhook=True)
        def pytest_xdist_make_scheduler(): pass
    """
    run = project.write(TWO, conftest=conftest).run("-n2").expect(0)
    assert (
        "1 worker," in run.lines[0] and "pytest_xdist_make_scheduler of conftest.py" in run.stdout
    )


OPTIONS = """
    def pytest_addoption(parser):
        parser.addoption("--device", default="unset", choices=("unset", "cpu", "all"))
        parser.addoption("--seed", type=int)
        parser.addoption("--config", action="store_true")
        parser.addoption("--dry-run", action="store_true")
"""
SHOWS = "def test(pytestconfig): assert 0, 'saw {0.device} {0.seed}'.format(pytestconfig.option)"


@pytest.mark.parametrize(
    ("words", "seen"),
    [
        ("--device cpu --seed=7", "cpu 7"),
        ("--device cpu -- --device all", "all None"),
        ("--runner-device cpu --runner-seed=7 --runner-config pull", "unset None"),
    ],
)
def test_a_conftest_gets_the_options_that_it_shares(project, words, seen):
    run = project.write(conftest=OPTIONS, test_a=SHOWS).run(*words.split()).expect(1)
    assert "on cpu" in run.lines[0]
    assert f"saw {seen}" in run.stdout and f"saw {seen}" in rerun(project, run).stdout


@pytest.mark.parametrize("words", ["--config pull", "--seed=-x", "--device all", "--dry-run"])
def test_meanings_that_cannot_agree_are_told_apart(project, words):
    run = project.write(conftest=OPTIONS, test_a=FAILING).run(*words.split()).expect(2)
    assert "after --" in run.stderr and not os.path.exists(project.report / "results.json")


def test_a_gates_object_is_compared_whatever_its_module_is_called(project):
    budget = "class Budget:\n    def __init__(self): self.used = []\nBUDGET = Budget()"
    conftest = """
        from logging_budget import BUDGET
        def pytest_runtest_call(): BUDGET.used.append(1)
        def pytest_sessionfinish(session):
            if len(BUDGET.used) > 1: session.exitstatus = 1
    """
    run = project.write(TWO, logging_budget=budget, conftest=conftest).run().expect(1)
    assert set(run.outcomes.values()) == {"passed"} and run.results["gates"]
