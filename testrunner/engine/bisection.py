"""The search for the tests that make one fail, or that it relies on."""

from collections.abc import Callable
from dataclasses import replace

from testrunner import events
from testrunner.diagnosis.case import diagnose
from testrunner.diagnosis.prober import Prober, deadline_in
from testrunner.diagnosis.search import masked_failure
from testrunner.diagnosis.trials import Mode, Order, Stopped, described, fingerprint
from testrunner.diagnosis.verdict import Case
from testrunner.engine.engine import Engine
from testrunner.errors import UsageError
from testrunner.history.bookmark import Bookmark, bookmark_of
from testrunner.model import ALL_DEVICES, Diagnosis, Unit, Verdict
from testrunner.reporting.recorded import RecordedRun
from testrunner.support.notices import Notices, say
from testrunner.support.wording import counted, suggestion


def bisect(
    engine: Engine, wanted: str, run: RecordedRun | None, across_files: bool
) -> tuple[str, Diagnosis]:
    """Returns the victim's whole id too."""
    prober, case = (
        _recorded(engine, run, wanted) if run else _in_file_order(engine, wanted, across_files)
    )
    return case.victim, _investigate(engine, prober, case)


def _prober(engine: Engine, unit: Unit, tests: Order) -> Prober:
    setup = engine.setup.assigning(began=0.0)  # Nothing is excused here.
    prober = Prober(engine.pool, setup, unit, lambda _: None, files=unit.imports, tests=tests)
    prober.width = engine.pool.slots if prober.can_overlap else 1
    prober.deadline = deadline_in(engine.pool, engine.request.settings.get("retry_budget", 0))
    return prober


def _in_file_order(engine: Engine, wanted: str, across_files: bool) -> tuple[Prober, Case]:
    suite, target = engine.discovered.suite, engine.discovered.suite.target(wanted)
    # Of a file that runs in several variants, the one that the id names comes last.
    units = {unit.file: unit for unit in sorted(engine.units, key=lambda u: u.takes(wanted))}
    if (unit := units.get(suite.file_id(target.path))) is None:
        raise UsageError(f"{wanted} is not among the suite's files; name their paths after it")
    if across_files:
        files = dict.fromkeys([*map(suite.file_id, suite.files), *units])
        imports = tuple(file for file in files if file in units)
        unit = replace(unit, imports=imports, takes_imports=True, as_main=False)
    unit = replace(unit, devices=ALL_DEVICES)
    found = engine.collect((unit,))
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
            raise UsageError(f"there is no single test {wanted} in {engine.plan.job}{hint}")
        victim = inside[0]
    imports = tuple(file for file in unit.imports if file != unit.file)
    order = imports + tests[: tests.index(victim)]
    return _prober(engine, unit, tests), Case(victim, order, reset=False)


def _recorded(engine: Engine, run: RecordedRun, wanted: str) -> tuple[Prober, Case]:
    recorded, victim = run.find(wanted)
    started = recorded.started
    units = [u for u in engine.units if u.key == (recorded.file_of(victim), started.variant)]
    if not units:
        raise UsageError(f"test ids do not begin here as they did in {run.directory}; give --root")
    unit = replace(units[0], serial=started.serial, devices=max(1, len(started.devices)))
    unit = replace(unit, imports=started.files, takes_imports=bool(started.files))
    order = tuple(recorded.order[: recorded.order.index(victim)])
    judged, failure = run.judged.get(victim), run.failures.get(victim)
    if judged and judged.diagnosis.verdict is Verdict.ORDER_DEPENDENT:
        order = judged.diagnosis.order
    prober = _prober(engine, unit, (*recorded.order, *order))
    case = Case(victim, order, engine.settings.reset, whole=lambda: prober.whole_order(victim))
    if failure:
        case = replace(case, failure=fingerprint(failure), hint=failure.detail)
    return prober, case


def _investigate(engine: Engine, prober: Prober, case: Case) -> Diagnosis:
    """From where an earlier search was stopped, if that still holds."""
    bookmark = bookmark_of(
        engine.project.state, [case.victim, case.order, case.reset, engine.settings.seed]
    )
    tell = Notices()
    tell.sink = say

    def on_trial(event: events.Event) -> None:
        if isinstance(event, events.TestRetried) and not event.is_fork:
            tell(f"  {event.circumstances}: {event.result.outcome.value}")

    def on_progress(found: Diagnosis) -> None:
        verdict = getattr(found.verdict, "value", "")
        tell(f"It is {verdict}; {counted(len(found.order), 'suspect')} left")
        bookmark.save(Bookmark(order=found.order))

    prober.emit = on_trial
    say(f"Bisecting {case.victim}, {described(case.order, Mode.AS_RUN)}")
    case, diagnosis = replace(case, tries_cold=engine.pool.launcher.forks), None
    if saved := bookmark.load().order:
        say(f"Going on from {counted(len(saved), 'suspect')}")
        # They may be what makes a brittle test pass once reset is off.
        resumed = replace(case, order=saved, whole=lambda: saved if case.reset else None)
        diagnosis = diagnose(prober.lab(case.victim), resumed, on_progress)
        diagnosis = replace(diagnosis, order=diagnosis.order or saved * diagnosis.is_cut_short)
    if diagnosis is None or not diagnosis.order:
        try:
            diagnosis = _from_the_start(prober, case, on_progress)
        except Stopped as stop:
            diagnosis = stop.diagnosis()
    if not diagnosis.is_cut_short:
        bookmark.remove()
    return diagnosis


def _from_the_start(
    prober: Prober, case: Case, on_progress: Callable[[Diagnosis], None]
) -> Diagnosis:
    lab, order = prober.lab(case.victim), prober.reachable(case.victim, case.order)
    diagnosis = diagnose(lab, replace(case, order=order), on_progress)
    if diagnosis.verdict is None:
        # A cleaner may hide the polluter, or that may come later in the file.
        later = tuple(dict.fromkeys(prober.tests[prober.tests.index(case.victim) + 1 :]))
        if (order or later) and (masked := masked_failure(lab, order + later)):
            case = replace(case, order=masked[0], possible_cleaners=masked[1])
            diagnosis = diagnose(lab, case, on_progress)
    return diagnosis
