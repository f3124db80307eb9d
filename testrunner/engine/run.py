"""A run wires units and the pool to the event stream, and derives the exit code."""

import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from testrunner import events
from testrunner.engine.engine import Engine
from testrunner.engine.reruns import Reruns
from testrunner.engine.uses import UseLog
from testrunner.errors import UsageError
from testrunner.execution.accounting.public_log import PublicLog
from testrunner.execution.monitor import Monitor
from testrunner.execution.unit_batch import Policy, UnitBatch
from testrunner.history.record import RunRecord
from testrunner.model.results import ExitCode, Status
from testrunner.model.units import Unit
from testrunner.reporting import directory, layout
from testrunner.reporting.command_lines import from_cwd
from testrunner.reporting.masking import masking
from testrunner.reporting.text.console import Console
from testrunner.reporting.text.output import Output
from testrunner.reporting.text.overrun import Overrun
from testrunner.reporting.trust import selecting_arguments
from testrunner.support.codec import to_json
from testrunner.support.markup import command_fence
from testrunner.support.source.working_tree import describe_tree
from testrunner.support.system import for_the_shell

_TIMED = (events.UnitStarted, events.UnitFinished, events.TestJudged)


class Run:
    directory: Path
    _emit: events.Consumer

    def __init__(
        self,
        engine: Engine,
        units: Sequence[Unit],
        *,
        has_console: bool = True,
        unaffected: int = 0,
        is_partial: bool | None = None,
        inputs: Sequence[str] = (),
        build: str = "",
        runner: str = "",
    ) -> None:
        """Without `is_partial`, the run is partial if it has less than the engine's shard."""
        self.engine, self.units, self.setup = engine, units, engine.setup
        self.reruns = Reruns(engine)
        if is_partial is None:
            count = sum(len(unit.files) for unit in units)
            is_partial = count < len(engine.units) or any(unit.tests for unit in units)
        self.is_partial = is_partial
        self.exit_code = ExitCode.FAILED
        self.is_hidden_from_session_end = False  # The session's end hooks have not seen all.
        self.unaffected = unaffected  # So many files are left out, as no change can reach them.
        self.inputs = inputs  # The run was made from these reports.
        self.build, self.runner = build, runner  # Both are empty without a queue.
        self._has_console = has_console
        self._needs_tree = False
        self._record = RunRecord()
        self.uses = UseLog(engine, units)
        self.rejection: str | None = None

    @contextmanager
    def reporting(
        self, *consumers: events.Consumer, unmasked: Sequence[events.Consumer] = ()
    ) -> Iterator[None]:
        """Spans the run from its first event to its last. Notes become events, earlier ones too.

        Only the `unmasked` consumers see secrets, since they compare what the workers have said.
        """
        engine, notify = self.engine, self.engine.notify
        with ExitStack() as cleanup:
            claim = directory.claimed(
                engine.request.output.report_dir, engine.project.state, self.inputs
            )
            self.directory = cleanup.enter_context(claim)
            (self.directory / layout.PLAN).write_text(to_json(engine.plan.document()) + "\n")
            self.setup = replace(self.setup, logs=self.directory / layout.LOGS)
            files = directory.writers(self.directory, self._junit_copy())
            console = [self._console(cleanup)] if self._has_console else []
            overrun = Overrun()
            timing = [overrun] if engine.request.running.deadline else []
            public = events.broadcast(*files, *console, self._record, *timing, *consumers)
            self._emit = events.broadcast(*unmasked, masking(public, engine.secrets))
            self.emit(started := self._started())
            # A shard's start has described the tree already.
            self._needs_tree = "commit" in started.recipe.machine and not started.tree
            if engine.settled and engine.settled.header:
                self.emit(events.PluginOutput(engine.settled.header, is_header=True))
            cleanup.enter_context(notify.sent_to(lambda text: self.emit(events.Notice(text))))
            cleanup.enter_context(engine.pool.watched_by(self._monitor()))
            yield
            if engine.pool.interrupts.deadline.has_cut:
                self.fail(overrun.GATE, overrun.account())
            self.emit(events.RunFinished(Status.of(self.exit_code), self.exit_code, self.seconds))
        engine.restart_clock()  # A further run counts its time from here.
        if self.rejection:
            raise UsageError(self.rejection)

    def emit(self, event: events.Event) -> None:
        self._emit(replace(event, at=self.seconds) if isinstance(event, _TIMED) else event)

    def execute(
        self, policy: Policy, emit: events.Consumer | None = None, may_fail: bool = True
    ) -> None:
        batch = UnitBatch(self.engine.pool, self.setup, self.units, policy, emit or self.emit)
        self.perform(batch, may_fail)

    def perform(self, batch: UnitBatch, may_fail: bool = True) -> None:
        batch.run()
        self.rejection = batch.rejection
        self.is_hidden_from_session_end = batch.is_hidden_from_session_end
        try:
            self.exit_code = self._exit_code(batch, may_fail)
        except KeyboardInterrupt:
            is_interrupted = not self.engine.pool.interrupts.is_overdue
            self.exit_code = ExitCode.INTERRUPTED if is_interrupted else ExitCode.FAILED

    def fail(self, gate: str, reason: str) -> None:
        self.emit(events.GateFailed(gate, reason))
        if self.exit_code in (ExitCode.PASSED, ExitCode.NOTHING_SELECTED):
            self.exit_code = ExitCode.FAILED

    def add_log(self, private: str | Path, name: str) -> None:
        """Copies into the report the log of a process that is none of the run's workers."""
        PublicLog(private, self.directory / layout.LOGS / name, self.engine.secrets).finish()

    def add_to_history(self, has_passed: bool, timed: Container[str] = ()) -> None:
        engine, history = self.engine, self.engine.profile.history
        with engine.notify.errors_as_notices():
            tree = describe_tree(engine.project.home) if self._needs_tree else ""
            self._record.save(history, has_passed, self.emit, timed, tree)
            history.note_imports(engine.plan.job.name, engine.pool.launcher.imported)

    def narrowed_files(self) -> tuple[str, ...]:
        """Returns the files of which an id, a keyword or a filter may select only some tests."""
        engine = self.engine
        are_all_narrowed = (
            selecting_arguments(self.setup.template.startup.pytest_args)
            or engine.profile.briefing.filters.narrows
            or engine.request.selection.only_expected_failures
        )
        narrowed = (unit for unit in self.units if are_all_narrowed or _is_narrowed(unit))
        return tuple(dict.fromkeys(unit.file for unit in narrowed))

    def _junit_copy(self) -> str | None:
        """pytest writes `--junitxml` itself, where one session hears of all tests."""
        engine = self.engine
        path = engine.request.output.junitxml or engine.discovered.found.junit_xml
        is_all_in_one = not any(unit.launch.other_root_path for unit in self.units)
        is_reported = engine.sessions and engine.sessions.rules.is_reporting
        if path and is_all_in_one and is_reported and engine.discovered.found.junit_xml:
            directory.prepare_junit(path)
            return None
        return path

    def _exit_code(self, batch: UnitBatch, may_fail: bool) -> ExitCode:
        if self.engine.pool.interrupts.is_interrupted:
            return ExitCode.INTERRUPTED
        if self.engine.pool.interrupts.deadline.has_cut:
            return ExitCode.FAILED
        if batch.rejection:
            return ExitCode.USAGE
        if may_fail and batch.has_failed:
            return ExitCode.FAILED
        is_empty = may_fail and not (batch.selected or self.unaffected)
        is_nothing = is_empty and self.engine.is_empty_an_error()
        return ExitCode.NOTHING_SELECTED if is_nothing else ExitCode.PASSED

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self.engine.began, 3)

    def _monitor(self) -> Monitor:
        engine = self.engine
        peaks = {}
        with engine.notify.errors_as_notices():
            peaks = engine.profile.history.peaks(engine.plan.job.name)
        places = tuple(map(str, (self.setup.scratch, self.directory, engine.project.root)))
        return Monitor(engine.settings.memory_limit, peaks, places, self.emit)

    def _console(self, cleanup: ExitStack) -> Console:
        engine, request = self.engine, self.engine.request
        output = Output(is_shared=request.is_interactive)
        if request.is_interactive and (fence := command_fence()):
            # The tests print straight to the log.
            print(fence[0], flush=True)
            cleanup.callback(print, f"\n{fence[1]}", flush=True)
        is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        if is_terminal and not (request.is_interactive or command_fence()):
            try:
                from testrunner.reporting.text.terminal import TerminalOutput
            except ImportError:
                engine.notify("there is no progress bar, since rich is missing: pip install rich")
            else:
                output = TerminalOutput()
        cleanup.callback(output.stop_progress)  # An error must not leave the cursor hidden.
        engine.pool.terminal.on_loan = output.hold
        verbose = 0 if engine.profile.pipes_logs else request.output.verbose
        verbosity = verbose - request.output.quiet
        shows_leaks = engine.settings.on_leak != "ignore" and verbosity >= 0
        return Console(output, verbosity, request.output.slowest, shows_leaks, self.reruns.as_shown)

    def _started(self) -> events.RunStarted:
        engine, cwd = self.engine, os.getcwd()
        estimates: defaultdict[str, float] = defaultdict(float)
        planned = () if self.build else self.units
        for unit in planned:
            estimates[unit.file] += unit.estimate
        parts = Counter(unit.file for unit in planned)
        files = sum(len(unit.files) for unit in planned)
        return events.RunStarted(
            job=engine.plan.job,
            shard=engine.shard,
            digest=engine.plan.digest,
            estimates={file: round(seconds, 3) for file, seconds in estimates.items()},
            workers=engine.jobs if self.build else max(1, min(engine.jobs, files)),
            seed=engine.seed,
            rootdir=self.setup.template.rootdir,
            cwd=cwd,
            rerun=tuple(self.reruns.start),
            report_dir=str(self.directory),
            recipe=self.reruns.recipe(),
            key=os.urandom(8).hex(),
            began=round(time.time(), 3),
            tree=describe_tree(engine.project.home) if engine.shard[1] > 1 else "",
            parts={file: count for file, count in parts.items() if count > 1},
            is_partial=self.is_partial,
            unaffected=self.unaffected,
            has_verdicts=self.setup.template.has_verdicts,
            narrowing=engine.discovered.narrowing,
            narrowed_files=self.narrowed_files(),
            build=self.build,
            runner=self.runner,
            repro=for_the_shell(
                [*engine.request.program, "repro", from_cwd(str(self.directory), cwd)]
            ),
        )


def _is_narrowed(unit: Unit) -> bool:
    is_filtered = unit.launch.keyword or selecting_arguments(unit.launch.arguments)
    return bool(unit.select or unit.tests or unit.imports or is_filtered)
