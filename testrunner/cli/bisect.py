"""`bisect`: the tests that make one fail, or that it relies on."""

import json
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from testrunner import events
from testrunner.cli.adoption import adopt
from testrunner.cli.arguments import Request
from testrunner.cli.job import find_project
from testrunner.cli.reruns import as_shown, showing_command
from testrunner.cli.session import Notices, Session, open_session
from testrunner.diagnosis.bench import Bench, deadline_in
from testrunner.diagnosis.bookmark import Bookmark
from testrunner.diagnosis.case import Case, diagnose
from testrunner.diagnosis.retry import can_overlap
from testrunner.diagnosis.search import masked_failure
from testrunner.diagnosis.trials import Order, Stopped, Way, described, fingerprint
from testrunner.errors import UsageError
from testrunner.model import ALL_DEVICES, Diagnosis, ExitCode, Unit, Verdict
from testrunner.option_values import as_typed
from testrunner.reporting import directory
from testrunner.reporting.diagnoses import findings, headline
from testrunner.reporting.recorded import RecordedRun, read_run
from testrunner.wording import counted, suggestion

SCHEMA = 1


def execute(request: Request) -> ExitCode:
    flags, notify = request.flags, Notices()
    if not request.targets or "::" not in request.targets[0]:
        raise UsageError("bisect needs the id of one test, as in test_a.py::TestA::test_b")
    wanted, *paths = request.targets
    if paths and not flags.across_files:
        raise UsageError(
            f"bisect takes one test; further paths, as {paths[0]}, need --across-files"
        )
    if flags.recorded and flags.across_files:
        raise UsageError("--from and --across-files exclude each other: a run shares no process")
    if request.is_interactive:
        raise UsageError("bisect runs a test many times, so it takes neither -s nor a debugger")
    run = read_run(flags.recorded) if flags.recorded else None
    if run:
        adopt(request, run, [run.find(wanted)[0].started.file], notify)
    else:
        flags.reset = False
        request.targets = _files(request, wanted, paths, notify)
    with open_session(request, notify) as session:
        bench, case = _recorded(session, run, wanted) if run else _in_file_order(session, wanted)
        bench.width = session.most_jobs if can_overlap(session.workers, bench.unit) else 1
        bench.deadline = deadline_in(flags.retry_budget or 0)
        diagnosis = _investigate(session, bench, case)
        _print(session, case.victim, diagnosis)
        if session.interrupts.count:
            return ExitCode.INTERRUPTED
    return ExitCode.PASSED if diagnosis.culprits else ExitCode.FAILED


def _files(request: Request, wanted: str, paths: list[str], notify: Notices) -> list[str]:
    file = wanted.partition("::")[0]
    if paths or not request.flags.across_files:
        return [*paths, file]
    if (project := find_project(request, notify)).is_elsewhere:
        request.flags.root = str(project.root)
    return []


class _Progress:
    def __init__(self) -> None:
        self._said: set[str] = set()

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.TestRetried) and not event.circumstances.endswith("fork"):
            self.say(f"  {event.circumstances}: {event.result.outcome.value}")

    def say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            print(text, file=sys.stderr, flush=True)


def _bench(session: Session, unit: Unit, tests: Order) -> Bench:
    bench = Bench(session.workers, unit, session.interrupts, _Progress())
    bench.files, bench.tests = unit.imports, tests
    return bench


def _in_file_order(session: Session, wanted: str) -> tuple[Bench, Case]:
    suite, target = session.discovered.suite, session.discovered.suite.target(wanted)
    # Of a file that runs in several variants, the one that the id names comes last.
    units = {unit.file: unit for unit in sorted(session.units, key=lambda u: u.takes(wanted))}
    if (unit := units.get(suite.file_id(target.path))) is None:
        raise UsageError(f"{wanted} is not among the suite's files; name their paths after it")
    if session.request.flags.across_files:
        files = dict.fromkeys([*map(suite.file_id, suite.files), *units])
        imports = tuple(file for file in files if file in units)
        unit = replace(unit, imports=imports, takes_imports=True, as_main=False)
    unit = replace(unit, devices=ALL_DEVICES)
    found = session.collect((unit,))
    tests, victim = tuple(found.tests.get(unit.file, ())), f"{unit.file}::{target.inner}"
    if victim not in tests:
        if error := found.endings[unit.file].error:
            raise UsageError(f"{unit.file} {error}")
        inside = [test for test in tests if test.startswith((f"{victim}::", f"{victim}["))]
        if len(inside) != 1:
            hint = (
                f"; it names {len(inside)}, such as {inside[0]}"
                if inside
                else suggestion(victim, tests)
            )
            raise UsageError(f"there is no single test {wanted} in {session.plan.job}{hint}")
        victim = inside[0]
    imports = tuple(file for file in unit.imports if file != unit.file)
    order = imports + tests[: tests.index(victim)]
    return _bench(session, unit, tests), Case(victim, order, reset=False)


def _recorded(session: Session, run: RecordedRun, wanted: str) -> tuple[Bench, Case]:
    recorded, victim = run.find(wanted)
    units = [u for u in session.units if u.key == (recorded.started.file, recorded.started.variant)]
    if not units:
        raise UsageError(f"test ids do not begin here as they did in {run.directory}; give --root")
    unit = replace(units[0], serial=recorded.started.serial)
    unit = replace(unit, devices=max(1, len(recorded.started.devices)))
    order = tuple(recorded.order[: recorded.order.index(victim)])
    judged, failure = run.judged.get(victim), run.failures.get(victim)
    if judged and judged.diagnosis.verdict is Verdict.ORDER_DEPENDENT:
        order = judged.diagnosis.order
    bench = _bench(session, unit, (*recorded.order, *order))
    case = Case(victim, order, session.settings.reset, whole=lambda: bench.whole_order(victim))
    if failure:
        case = replace(case, failure=fingerprint(failure), hint=failure.detail)
    return bench, case


def _investigate(session: Session, bench: Bench, case: Case) -> Diagnosis:
    """From where an earlier search was stopped, if that still holds."""
    state = directory.state_directory(session.project.home)
    bookmark = Bookmark(state, [case.victim, case.order, case.reset, session.settings.seed])
    say = _Progress().say

    def on_progress(found: Diagnosis) -> None:
        verdict = getattr(found.verdict, "value", "")
        say(f"It is {verdict}; {counted(len(found.order), 'suspect')} left")
        with suppress(OSError):
            directory.create_state_directory(state)
            bookmark.save(found.order)

    say(f"Bisecting {case.victim}, {described(case.order, Way.AS_RUN)}")
    case, diagnosis = replace(case, tries_cold=session.workers.launcher.forks), None
    if saved := bookmark.load():
        say(f"Going on from {counted(len(saved), 'suspect')}")
        # They may be what makes a brittle test pass once reset is off.
        resumed = replace(case, order=saved, whole=lambda: saved if case.reset else None)
        diagnosis = diagnose(bench.lab(case.victim), resumed, on_progress)
        diagnosis = replace(diagnosis, order=diagnosis.order or saved * diagnosis.is_cut_short)
    if diagnosis is None or not diagnosis.order:
        try:
            diagnosis = _from_the_start(bench, case, on_progress)
        except Stopped as stop:
            diagnosis = Diagnosis(Verdict.INCONCLUSIVE, note=str(stop), is_cut_short=True)
    if not diagnosis.is_cut_short:
        bookmark.remove()
    return diagnosis


def _from_the_start(
    bench: Bench, case: Case, on_progress: Callable[[Diagnosis], None]
) -> Diagnosis:
    lab, order = bench.lab(case.victim), bench.reachable(case.victim, case.order)
    diagnosis = diagnose(lab, replace(case, order=order), on_progress)
    if diagnosis.verdict is None:
        # A cleaner may hide the polluter, or that may come later in the file.
        later = tuple(dict.fromkeys(bench.tests[bench.tests.index(case.victim) + 1 :]))
        if (order or later) and (masked := masked_failure(lab, order + later)):
            case = replace(case, order=masked[0], possible_cleaners=masked[1])
            diagnosis = diagnose(lab, case, on_progress)
    return diagnosis


def _print(session: Session, victim: str, diagnosis: Diagnosis) -> None:
    command = ""
    if diagnosis.culprits:
        command = as_shown(session, showing_command(session, victim, diagnosis))
    elif diagnosis.is_cut_short:
        command = shlex.join([*session.request.program, *as_typed(sys.argv[1:])])
    if session.request.flags.json:
        names = ("verdict", "culprits", "cleaners", "state", "probes", "evidence", "note", "order")
        facts = {name: getattr(diagnosis, name) for name in names}
        print(
            json.dumps({"schema": SCHEMA, "victim": victim, **facts, "command": command}, indent=2)
        )
        return
    verdict = f" is {diagnosis.verdict.value}" if diagnosis.verdict else ""
    print(f"{victim}{verdict}: {headline(diagnosis)}.")
    for line in findings(diagnosis, command):
        print(line)
