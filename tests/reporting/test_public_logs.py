"""Reports and CI logs are public: no secret gets into them, and no test's text acts there."""

import enum
import re
import shlex
from unittest import mock

import pytest

from testrunner import events
from testrunner.model.results import Outcome, Result
from testrunner.reporting import event_log
from testrunner.reporting.option_values import OptionFilter, as_typed
from testrunner.reporting.trust import trusted_arguments
from testrunner.state.values import show
from testrunner.support.secrets import Secrets

SECRET = "made-up-4f9c2e71"


class Talkative:
    def __repr__(self):
        return SECRET


def test_neither_a_leaked_value_nor_an_option_reaches_a_report(project):
    project.write(
        {"testrunner.yaml": "watch_objects: true"},
        conftest="def pytest_addoption(parser): parser.addoption('--db')",
        shop="import os\nTOKEN = None\nSESSIONS = {os.environ['GIVEN']: []}",
        test_a="""
        import os, sys, shop
        def test_logs_in():
            shop.TOKEN = os.environ["COPY"] = os.environ["GIVEN"]
            sys.argv.append(shop.TOKEN); shop.SESSIONS[shop.TOKEN].append(1)
        def test_broken(): assert False
        """,
    )
    run = project.run("-v", "--db", SECRET, GIVEN=SECRET, CI="1").expect(1)
    assert len(run.leaks["test_logs_in"]) == 4 and SECRET not in run.text
    project.run("report", run.report, "--html", run.report / "page.html").expect(0)
    files = [file for file in run.report.rglob("*") if file.is_file()]
    assert [file.name for file in files if SECRET.encode() in file.read_bytes()] == []
    at_a_desk = project.run("--no-retry", "--db", SECRET, GIVEN="a").expect(1)
    assert f"-- --db {SECRET}" in at_a_desk.stdout and SECRET not in str(at_a_desk.events)


@pytest.mark.parametrize(
    "value, shown",
    [
        ((1, 0.5, True, None), "(1, 0.5, True, None)"),
        (SECRET, "<str of 16>"),
        ({SECRET: [SECRET.encode()]}, "{<str of 16>: [<bytes of 16>]}"),
        (Talkative(), "<Talkative>"),
        (mock.Mock(name=SECRET), "<a mock>"),
        (enum.Enum("Level", {"HIGH": SECRET}).HIGH, "Level.HIGH"),
        (2**200, "<int>"),
    ],
)
def test_a_value_is_shown_only_if_it_is_known_to_be_harmless(value, shown):
    assert show(value) == shown


@pytest.mark.parametrize(
    "given, recorded, typed",
    [
        ("-m smoke --tb=short --runslow --reruns 3", None, None),
        ("--colour magenta --flavour=peppermint --data / --strict true", None, None),
        ("--dtype fp16 --size 3", "--dtype=(hidden) --size=(hidden)", None),
        (f"-k {SECRET}", *["-k=(hidden)"] * 2),
        ("--db=hunter2 -Dhunter2", "--db=(hidden) -D=(hidden)", None),
        ("--db-pass 1234 -o api_key=abc", *["--db-pass=(hidden) -o=(hidden)"] * 2),
        ("--url=x://me:abc@host", *["--url=(hidden)"] * 2),
        ("--flavour=x://me:a/c@host", *["--flavour=(hidden)"] * 2),
    ],
)
def test_which_options_keep_their_values(given, recorded, typed):
    secrets = Secrets({"API_TOKEN": SECRET})
    harmless = OptionFilter(secrets, options=["--flav*"], choices={"--colour": ["magenta"]})
    assert " ".join(harmless.recorded(given.split())) == (recorded or given)
    assert " ".join(as_typed(given.split(), secrets)) == (typed or given)


@pytest.mark.parametrize("options", [(), ("-s",)])
def test_what_a_test_prints_is_no_workflow_command(project, options):
    project.write(test_a="def test_it(): print('\\n  ::error::a\\n##[error]b'); assert False")
    log = project.run(*options, GITHUB_ACTIONS="true").expect(1).stdout
    obeyed = re.sub(r"(?sm)^::stop-commands::(\w+)$.*?^::\1::$", "", log)
    assert "::error::a" in log and not re.search(r"(?m)^\s*::|##\[", obeyed)


def test_the_rerun_line_has_the_jobs_variables(project):
    project.write(test_a="import os\ndef test_it(): assert 'ATEN_CPU_CAPABILITY' not in os.environ")
    run = project.run(ATEN_CPU_CAPABILITY="default").expect(1)
    (command,) = re.findall("To rerun: (.*)", run.stdout)
    project.execute([*shlex.split(command), "--no-retry"]).expect(1)


def test_every_event_that_is_written_can_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr(event_log, "LINE_LIMIT", 5000)
    tests = tuple(f"test_a.py::test_{number}" for number in range(1000))
    result = Result(tests[0], Outcome.FAILED, properties=(("profile", "\N{FULL BLOCK}" * 9000),))
    log = event_log.EventLog(tmp_path / "events")
    log(events.UnitCollected(1, tests))
    log(events.TestFinished(1, "test_a.py", result))
    *collected, finished = event_log.read_events(tmp_path / "events")
    assert sum((event.tests for event in collected), ()) == tests
    assert (finished.result.id, finished.result.outcome) == (result.id, result.outcome)


@pytest.mark.quick
def test_an_option_that_could_write_a_file_is_not_taken_from_a_report(project, monkeypatch):
    monkeypatch.chdir(project.write({"setup.cfg": "", "data/a.txt": ""}).path)
    harmless = ["--log-level=INFO", "--samples=data", "--runslow"]
    writing = ["--report-log=new", "--html", "a.html", "--snapshot-update", "--dump=setup.cfg"]
    assert trusted_arguments([*harmless, *writing]) == (harmless, writing)
