"""Searches for the tests that make one fail, or that it relies on."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from testrunner import events
from testrunner.diagnosis.case import diagnose
from testrunner.diagnosis.cures import cure_by_reset
from testrunner.diagnosis.probes.concurrency import can_overlap
from testrunner.diagnosis.probes.prober import Prober, deadline_in
from testrunner.diagnosis.search import part_that_hits
from testrunner.diagnosis.suspects import likeliest_files
from testrunner.diagnosis.trials import Mode, Order, Stopped, described, is_import
from testrunner.diagnosis.verdict import Case, fails, passes
from testrunner.engine.engine import Engine
from testrunner.engine.request import Request
from testrunner.engine.reruns import Reruns
from testrunner.engine.startup import open_engine
from testrunner.errors import UsageError
from testrunner.history.bookmark import Bookmark, bookmark_of
from testrunner.ids import TestId
from testrunner.model.units import ALL_DEVICES, Unit
from testrunner.model.verdicts import Diagnosis, Verdict
from testrunner.reporting.masking import masked
from testrunner.reporting.recorded import RecordedRun
from testrunner.support.notices import Notices, say
from testrunner.support.records import frozen
from testrunner.support.wording import counted, suggestion

_SECONDS_A_FILE = 5.0  # The victim's trials between the tests of one file may take so long.
_BY_ITS_OWN_FILE = "it fails the first time, and passes once a file that it has left is there"


@frozen
class Answer:
    victim: str  # This is the whole id.
    diagnosis: Diagnosis
    command: str
    is_interrupted: bool


def bisect(
    request: Request, wider: Request | None, wanted: str, run: RecordedRun | None, is_joint: bool
) -> Answer:
    """`wider` asks for the suite's other files too.

    With `is_joint`, the files of `request` run as one order, in one process.
    """
    with ExitStack() as cleanup:
        search = cleanup.enter_context(_searching(request, wanted, run, is_joint))
        found = search.from_its_order(Diagnosis(None))
        found = search.among([search.later_tests()], found)
        if is_joint:
            found = search.among(search.other_files(), found)
        elif wider and search.engine.profile.is_one_session and _is_unexplained(found):
            deadline, has_written = search.prober.deadline, search.prober.has_written
            cleanup.close()
            search = cleanup.enter_context(_widened(request, wider, wanted))
            search.prober.deadline, search.prober.has_written = deadline, has_written
            found = search.among(search.other_files(), found)
            if _is_unexplained(found) and any(map(is_import, search.case.order)):
                found = search.from_its_order(found)
        found = search.with_cure(search.after_itself(found))
        reruns, victim = Reruns(search.engine), search.case.victim
        command = reruns.as_shown(reruns.showing(victim, found))
        found = masked(found, search.engine.secrets)
        return Answer(victim, found, command, bool(search.engine.pool.interrupts.count))


def _is_unexplained(found: Diagnosis) -> bool:
    return found.verdict in (None, Verdict.CONSISTENT)


@contextmanager
def _searching(
    request: Request, wanted: str, run: RecordedRun | None, is_joint: bool
) -> Iterator["_Bisection"]:
    with open_engine(request) as engine, engine.profile.restoring(engine.kept) as restorer:
        if run:
            prober, case = _recorded(engine, run, wanted)
        else:
            prober, case = _in_file_order(engine, wanted, is_joint)
        prober.setup = prober.setup.undone_by(restorer)
        yield _Bisection(
            engine, prober, replace(case, tries_cold=engine.pool.launcher.forks, is_search=True)
        )


@contextmanager
def _widened(own: Request, suite: Request, wanted: str) -> Iterator["_Bisection"]:
    with ExitStack() as cleanup:
        try:
            search = cleanup.enter_context(_searching(suite, wanted, None, is_joint=True))
        except UsageError as error:
            say(f"The other files are not tried: {error}")
            search = cleanup.enter_context(_searching(own, wanted, None, is_joint=True))
        yield search


class _Bisection:
    def __init__(self, engine: Engine, prober: Prober, case: Case) -> None:
        self.engine, self.prober, self.case = engine, prober, case
        self._lab = prober.lab(case.victim)
        search = [case.victim, case.order, case.reset, engine.settings.seed]
        self._bookmark = bookmark_of(engine.project.state, search)
        self._tell = Notices(say)
        prober.emit = self._on_trial

    def from_its_order(self, known: Diagnosis) -> Diagnosis:
        case = self.case
        say(f"Bisecting {case.victim}, {described(case.order, Mode.AS_RUN)}")
        try:
            if found := self._resumed():
                return found
            order = self.prober.reachable(case.victim, case.order)
        except Stopped as stop:
            return stop.diagnosis(known.evidence)
        return self._diagnosed(replace(case, order=order))

    def later_tests(self) -> tuple[str, Order]:
        """The order has the earlier tests too, where a cleaner may hide the polluter."""
        tests, case = self.prober.tests, self.case
        file = TestId.parse(case.victim).file
        later = dict.fromkeys(tests[tests.index(case.victim) + 1 :])
        own = (test for test in (*case.order, *later) if test.startswith(f"{file}::"))
        return "between the tests of its file, the later ones too", tuple(own)

    def other_files(self) -> Iterator[tuple[str, Order]]:
        own, rootdir = self.prober.unit.file, self.prober.setup.template.rootdir
        by_file: dict[str, list[str]] = {file: [] for file in self.prober.files if file != own}
        for test in self.prober.tests:
            by_file.get(TestId.parse(test).file, []).append(test)
        cleared = dict.fromkeys(self._bookmark.load().cleared)
        files = sorted(likeliest_files(rootdir, own, list(by_file)), key=cleared.__contains__)
        for number, file in enumerate(files, 1):
            yield f"after {file} ({number} of {len(files)})", (file, *by_file[file])
            cleared[file] = None
            self._bookmark.save(Bookmark(cleared=tuple(cleared)))
        self._bookmark.remove()

    def among(self, orders: Iterable[tuple[str, Order]], known: Diagnosis) -> Diagnosis:
        """Looks for a place in each order where the victim ends otherwise than so far."""
        if not _is_unexplained(known):
            return known
        is_hit = passes if known.verdict else fails
        try:
            if resumed := self._resumed():
                return resumed
            for title, order in orders:
                if not order:
                    continue
                say(f"Trying it {title}")
                cuts = int(_SECONDS_A_FILE / max(self._lab.seconds, 0.025))
                if lead := part_that_hits(self._lab, order, is_hit, cuts + 1):
                    case = replace(self.case, order=lead[0], possible_cleaners=lead[1])
                    if not _is_unexplained(found := self._diagnosed(case)):
                        return found
        except Stopped as stop:
            return stop.diagnosis(known.evidence)
        return known

    def after_itself(self, known: Diagnosis) -> Diagnosis:
        is_asked = known.verdict is None or self.prober.has_written
        if not (_is_unexplained(known) and is_asked):
            return known
        say("Trying it after itself")
        itself = (self.case.victim,)
        try:
            (again,) = self._lab.run([itself], Mode.AS_RUN)
        except Stopped as stop:
            return stop.diagnosis(known.evidence)
        if known.verdict and again.passed:
            return replace(known, verdict=Verdict.FLAKY, note=_BY_ITS_OWN_FILE)
        is_polluter = not known.verdict and fails(again)
        return self._diagnosed(replace(self.case, order=itself)) if is_polluter else known

    def with_cure(self, found: Diagnosis) -> Diagnosis:
        return replace(
            found, cure=found.cure or cure_by_reset(self.prober, found, self.case.victim)
        )

    def _resumed(self) -> Diagnosis | None:
        """Goes on from where an earlier search was stopped, if its suspects still hold."""
        if not (saved := self._bookmark.load().order):
            return None
        say(f"Going on from {counted(len(saved), 'suspect')}")
        # They may be what makes a brittle test pass once reset is off.
        case = replace(self.case, order=saved, whole=lambda: saved if self.case.reset else None)
        found = self._diagnosed(case)
        order = found.order or (saved if found.is_cut_short else ())
        return replace(found, order=order) if order else None

    def _diagnosed(self, case: Case) -> Diagnosis:
        found = diagnose(self._lab, case, self._on_progress)
        if not found.is_cut_short:
            self._bookmark.remove()
        return found

    def _on_trial(self, event: events.Event) -> None:
        if isinstance(event, events.TestRetried) and not event.is_fork:
            self._tell(f"  {event.circumstances}: {event.result.outcome.value}")

    def _on_progress(self, found: Diagnosis) -> None:
        verdict = found.verdict.value if found.verdict else ""
        self._tell(f"It is {verdict}; {counted(len(found.order), 'suspect')} left")
        self._bookmark.save(Bookmark(order=found.order))


def _prober(engine: Engine, unit: Unit, tests: Order) -> Prober:
    setup = engine.setup.assigning(began=0.0)  # Nothing is excused here.
    prober = Prober(engine.pool, setup, unit, lambda _: None, files=unit.imports, tests=tests)
    prober.needs_cold = not engine.sessions or not engine.sessions.setup.is_cold
    prober.works_ahead = True
    prober.width = engine.pool.slots if can_overlap(setup, unit) else 1
    prober.deadline = deadline_in(engine.pool, engine.request.settings.get("retry_budget", 0))
    return prober


def _in_file_order(engine: Engine, wanted: str, across_files: bool) -> tuple[Prober, Case]:
    suite, target = engine.discovered.suite, engine.discovered.suite.target(wanted)
    # Of a file that runs in several variants, the one that the id names comes last.
    units = {unit.file: unit for unit in sorted(engine.units, key=lambda u: u.takes(wanted))}
    if (unit := units.get(suite.file_id(target.path))) is None:
        raise UsageError(f"{wanted} is not among the suite's files; name their paths after it")
    if across_files and not unit.launch.other_root_path:
        files = dict.fromkeys([*map(suite.file_id, suite.files), *units])
        imports = tuple(
            file for file in files if file in units and not units[file].launch.other_root_path
        )
        unit = replace(unit, imports=imports, takes_imports=True, as_main=False)
    unit = replace(unit, devices=ALL_DEVICES)
    found = engine.collect((unit,))
    tests = tuple(found.tests.get(unit.file, ()))
    victim = f"{unit.file}::{target.inner}"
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
    unit = replace(unit, is_narrow=not started.sees_all_devices)
    unit = replace(unit, imports=started.files, takes_imports=bool(started.files))
    order = tuple(recorded.order[: recorded.order.index(victim)])
    judged, failure = run.judged.get(victim), run.failures.get(victim)
    if judged and judged.diagnosis.verdict is Verdict.ORDER_DEPENDENT:
        order = judged.diagnosis.order
    prober = _prober(engine, unit, (*recorded.order, *order))
    case = Case(victim, order, engine.settings.reset, whole=lambda: prober.whole_order(victim))
    if failure:
        case = replace(case, failure=failure.signature, hint=failure.detail)
    return prober, case
