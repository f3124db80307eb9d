"""The life of a process that starts a pytest session, whether it was forked or started cold."""

import faulthandler
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import pytest

from testrunner.protocol import from_worker, places
from testrunner.protocol.places import DUMP_SIGNAL, Workplace
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.protocol.with_session import SessionRules
from testrunner.support.records import frozen
from testrunner.worker.current import Current, Wrapper, read_assignment
from testrunner.worker.devices import backend, likeness, torch_classes
from testrunner.worker.process import measuring, vector_probes
from testrunner.worker.process.channel import Channel
from testrunner.worker.process.lifetime import die_with_parent
from testrunner.worker.process.preload import Preloaded, learned_modules
from testrunner.worker.process.quick_exit import QuickExit
from testrunner.worker.process.uses import USES
from testrunner.worker.process.warm_pytest import WarmPytest
from testrunner.worker.reset.streams import SeedingPlugin
from testrunner.worker.running.debugger import DebuggerPlugin
from testrunner.worker.running.worker import Worker
from testrunner.worker.selection.load_tests import LoadTestsPlugin
from testrunner.worker.selection.selector import SelectorPlugin
from testrunner.worker.session import ending, preparation, script
from testrunner.worker.session.host import HostPlugin
from testrunner.worker.session.listing import ListingPlugin
from testrunner.worker.session.one_file import OneFilePlugin
from testrunner.worker.session.problems import ProblemsPlugin
from testrunner.worker.session.pytest_options import OptionsPlugin
from testrunner.worker.session.secret_variables import SecretsPlugin
from testrunner.worker.session.start import StartPlugin

# `sys.argv[0]` names a file with this text. A conftest may start Python again with that, as
# libfaketime's does.
_SCRIPT = """
import os, runpy, sys
if os.getpid() == {pid}:
    sys.argv[:] = ["pytest", {workplace!r}]
    sys.path.pop(0)
    __import__({module!r}, fromlist=["main"]).main()
else:
    runpy.run_module("pytest", run_name="__main__")
"""


@frozen
class Inheritance:
    """What a forked worker has that a cold one does not."""

    pytest: WarmPytest
    preloaded: Preloaded
    quick_exit: QuickExit


def main() -> None:
    work(Workplace(sys.argv[1]), None)


def work(workplace: Workplace, inherited: Inheritance | None) -> None:
    """Does the assignment. The result goes down the channel, so the exit code is left at 0."""
    die_with_parent()
    if os.path.exists(workplace.question):
        _answer(workplace, inherited)
    assignment = read_assignment(workplace.path)
    is_later_rank = bool(assignment.unit.launch.wrapper) and preparation.is_later_rank()
    if is_later_rank:
        assignment = replace(assignment, workplace=preparation.private_workplace(workplace))
    channel = Channel(assignment.workplace.channel)
    USES.begin(assignment)
    log = _prepare_process(assignment)
    if handler := assignment.unit.launch.handler:
        import_module("testrunner.worker.upstream.handler").run(assignment, handler, channel)
        return
    if not preparation.prepare(assignment, channel):
        channel.send(from_worker.Ended(0))
        return
    is_reporting = assignment.startup.session and assignment.startup.session.is_reporting
    is_first_hand = assignment.task is Task.RUN and not assignment.probe
    measuring.begin(assignment.startup.measuring, bool(is_reporting or is_first_hand))
    quick_exit = inherited.quick_exit if inherited else None
    if not inherited and assignment.task is Task.HOST and not assignment.separation.why_not_fork:
        quick_exit = QuickExit()
    has_torch = "torch" in sys.modules or (inherited and "torch" in inherited.preloaded.modules)
    if quick_exit and not has_torch:
        quick_exit.expect_torch()
    current = Current(assignment, channel, log)
    session = _SessionPlugin(current, inherited)
    exit_code = session.run()
    if assignment.task is not Task.HOST:
        USES.end()
    if is_later_rank or not channel.is_ours:
        sys.exit(exit_code)
    channel.send(session.problems.ending(int(exit_code)))
    # What a test has left in this very process may well crash when it is freed.
    if quick_exit and not inherited and not current.has_run_in_place:
        quick_exit.leave_at_once()
    elif quick_exit:
        quick_exit.leave_early()


def _answer(workplace: Workplace, inherited: Inheritance | None) -> None:
    """Answers a question about a checkout, and ends the process.

    If it ends without an answer, the controller asks a cold process.
    """
    if inherited:
        inherited.preloaded.on_stale = lambda _: os._exit(0)
    import_module("testrunner.worker.upstream.query").answer(workplace)


class _SessionPlugin:
    """Starts pytest with the runner's plugins, and is the first of them."""

    def __init__(self, current: Current, inherited: Inheritance | None) -> None:
        self._current, self._rules, self._inherited = current, current.start, inherited
        self._real_main = pytest.main
        self._has_collected = False
        rules = current.start
        streams = None
        if rules.task not in (Task.REFERENCE, Task.INQUIRE):
            streams = SeedingPlugin(current, inherited.preloaded.modules if inherited else {})
        if inherited:
            inherited.preloaded.on_stale = self._start_again
        self._shares_probes = bool(streams) and not rules.separation.why_not_fork
        if self._shares_probes and rules.conventions.runs_scripts:
            vector_probes.share_with_test_helpers(rules.workplace)
        self.problems = ProblemsPlugin(current)
        self._selector = SelectorPlugin(current)
        self._plugins = self._make_plugins(Worker(current, self._selector, streams))

    def run(self) -> int:
        rules, channel, path = self._rules, self._current.channel, self._path
        args = [*rules.startup.pytest_args, *rules.unit.launch.arguments]
        if rules.task is Task.COLLECT:
            args += ["--collect-only", "-qq"]
        load = partial(backend.load, rules.startup.backend_module)
        if rules.unit.as_main and (reason := self._selector.listed.why_not_import(rules.unit.file)):
            channel.send(from_worker.FileSkipped(reason))
            return 0
        if path and rules.unit.as_main and script.is_script(str(path)):
            main_args = rules.startup.main_args
            if rules.task is Task.RUN and not rules.probe:
                main_args += rules.startup.reporting_args
            return script.run(
                str(path), args, main_args, load, self._end_imports, self._run_pytest, channel
            )
        if rules.startup.session:
            search = rules.startup.session.search
            args = [*search.arguments, *args, *search.options]
        if path:
            args = [str(path), *args]
        sys.argv[:] = [self._write_script(), *args]
        load()
        return self._run_pytest(sys.argv[1:])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Wrapper:
        # The session is for one trial.
        if self._rules.startup.session and self._rules.task is Task.RUN:
            ending.leave_no_reports(session.config)
        outcome = yield
        if outcome.excinfo:
            return
        self._end_imports()
        self._has_collected = True
        self._selector.collection.record_order(session)
        if self._inherited and session.items:
            self._inherited.preloaded.settle(needs_all=not self._rules.startup.session)
        if self._shares_probes and self._rules.job.device_type in (None, "cpu"):
            vector_probes.share_with_first_compilation(self._rules.workplace)

    def _end_imports(self) -> None:
        """Call this once the file is collected, or has ended without that."""
        is_due = self._path and not self._has_collected and self._current.channel.is_ours
        if self._inherited and is_due:
            self._inherited.preloaded.require_learned()
            self._current.channel.send(from_worker.Imported(learned_modules()))

    @property
    def _path(self) -> Path | None:
        """The path of the session's one file, or None if the session is for a suite."""
        unit = self._rules.unit
        if self._rules.startup.session or self._rules.task is Task.INQUIRE:
            return None
        own = os.path.normpath(os.path.join(self._rules.rootdir, unit.file))
        return Path(unit.launch.path or unit.launch.other_root_path or own)

    def _make_plugins(self, worker: Worker) -> list[object]:
        """Returns the plugins in the order in which they have to be registered."""
        current, rules = self._current, self._rules
        plugins = [self, self.problems, OptionsPlugin(rules, self._path)]
        plugins += [SecretsPlugin(current.channel), self._selector, DebuggerPlugin(current)]
        if not rules.conventions.runs_scripts:
            plugins.append(LoadTestsPlugin(current.channel))
        plugins += worker.plugins()
        quick_exit = self._inherited.quick_exit if self._inherited else None
        if rules.task is not Task.HOST:
            plugins.append(OneFilePlugin(current, worker, quick_exit))
        if rules.startup.session:
            plugins += self._suite_plugins(rules.startup.session, worker)
        return plugins

    def _suite_plugins(self, rules: SessionRules, worker: Worker) -> list[object]:
        start = StartPlugin(self._current, rules)
        host = HostPlugin(self._current, worker, start, self.problems)
        listing = ListingPlugin(
            self._current, rules, self._selector, start.settle, host.await_picks
        )
        plugins: list[object] = [listing, start]
        if start.worker:
            plugins.append(start.worker)
        if self._rules.task is Task.HOST:
            plugins.append(host)
        return plugins

    def _run_pytest(self, args: Sequence[str], more_plugins: Sequence[object] = ()) -> int:
        plugins = [*more_plugins, *self._plugins]
        if self._inherited is None:
            exit_code = self._real_main(list(args), plugins)
        else:
            with self._inherited.pytest.shortcuts():
                exit_code = self._real_main(list(args), [*plugins, self._inherited.pytest])
        if not self._has_collected:  # The files' problems may be why pytest has got no further.
            for file in self._selector.collection.files.values():
                for problem in file.problems:
                    self._current.channel.send(problem)
        return exit_code

    def _write_script(self) -> str:
        workplace = self._rules.workplace.path
        source = _SCRIPT.format(pid=os.getpid(), workplace=workplace, module=__name__)
        path = os.path.join(workplace, "pytest")
        Path(path).write_text(source, encoding="utf-8")
        return path

    def _start_again(self, stale: from_worker.Stale) -> NoReturn:
        self._current.channel.send(stale)
        if self._rules.startup.session:
            raise KeyboardInterrupt  # This lets the session's hooks undo what they have begun.
        os._exit(0)


def _prepare_process(assignment: Assignment) -> int:
    """Returns a descriptor of the log that pytest's capturing does not redirect."""
    os.environ[places.WORKER_VARIABLE] = assignment.workplace.path
    if assignment.unit.launch.other_root_path:
        os.chdir(assignment.rootdir)
    if assignment.task is Task.REFERENCE and not assignment.conventions.runs_scripts:
        sys.path.insert(0, os.getcwd())  # As `python -m pytest` does.
    elif assignment.startup.fallback_path and assignment.startup.fallback_path not in sys.path:
        sys.path.append(assignment.startup.fallback_path)
    # With line buffering, a crash loses none of what was printed before it.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    log = os.dup(2)
    faulthandler.enable(log)
    if DUMP_SIGNAL:
        faulthandler.register(DUMP_SIGNAL, log)

    if assignment.startup.assume_device and assignment.job.device_type:
        torch_classes.generate_for_absent_device(assignment.job.device_type)
    if assignment.job.like and assignment.job.device_type:
        likeness.borrow(assignment.job.device_type, assignment.job.like)
    return log
