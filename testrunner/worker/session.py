"""One worker's life, the same whether it was forked or started cold."""

import faulthandler
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import NoReturn

import pytest

from testrunner.protocol import from_worker, places
from testrunner.protocol.places import DUMP_SIGNAL, Workplace
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.protocol.with_server import Depth
from testrunner.support.codec import from_json
from testrunner.worker import backend, likeness, measuring, preparation, script, torch_classes
from testrunner.worker.channel import Channel
from testrunner.worker.hosting import HostingPlugin
from testrunner.worker.lifetime import QuickExit, die_with_parent
from testrunner.worker.listed import Listed
from testrunner.worker.outfit import Outfit, path_of
from testrunner.worker.preload import Preloaded
from testrunner.worker.streams import StreamsPlugin
from testrunner.worker.uses import USES
from testrunner.worker.warm_pytest import WarmPytest


@dataclass(frozen=True)
class Inheritance:
    """What a forked worker has that a cold one does not."""

    pytest: WarmPytest
    preloaded: Preloaded
    quick_exit: QuickExit


def main() -> None:
    work(Workplace(sys.argv[1]), None)


def work(workplace: Workplace, inherited: Inheritance | None) -> None:
    """Do the assignment. The result goes down the channel, so the exit code is left at 0."""
    die_with_parent()
    if os.path.exists(workplace.question):
        _answer(workplace, inherited)
    with open(workplace.assignment, "rb") as file:
        assignment = from_json(Assignment, file.read())
    is_follower = bool(assignment.unit.launch.wrapper) and preparation.is_later_rank()
    if is_follower:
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
    measuring.begin(assignment.measuring, assignment.task is Task.RUN and not assignment.probe)
    session = _Session(assignment, channel, log, inherited)
    exit_code = session.run()
    USES.end()
    if is_follower or not channel.is_ours:
        sys.exit(exit_code)
    outfit = session.outfit
    channel.send(replace(outfit.problems.ending(int(exit_code)), said=outfit.gates.said))
    if inherited:
        inherited.quick_exit.leave_early()


def _answer(workplace: Workplace, inherited: Inheritance | None) -> None:
    """It ends the process. If that leaves no answer, the controller asks a cold one."""
    if inherited:
        inherited.preloaded.on_stale = lambda _: os._exit(0)
    import_module("testrunner.worker.upstream.query").answer(workplace)


class _Session:
    def __init__(
        self, assignment: Assignment, channel: Channel, log: int, inherited: Inheritance | None
    ) -> None:
        self._assignment, self._channel, self._inherited = assignment, channel, inherited
        self._real_main = pytest.main
        streams, may_host = None, inherited and assignment.parks
        if may_host or assignment.task not in (Task.REFERENCE, Task.LEAD):
            hidden = inherited.preloaded.modules if inherited else {}
            streams = StreamsPlugin(assignment, channel, hidden)
        if inherited:
            inherited.preloaded.on_stale = self._start_again
            if "torch" not in inherited.preloaded.modules and "torch" not in sys.modules:
                inherited.quick_exit.expect_torch()
        self.outfit = Outfit(
            channel, log, streams, inherited.preloaded.settle if inherited else bool
        )
        self.outfit.make(assignment)
        if inherited and streams and may_host:
            quick_exit = inherited.quick_exit
            self.outfit.hosting = HostingPlugin(
                assignment, channel, quick_exit, streams, self._go_on_as
            )

    def run(self) -> int:
        rules = self._assignment
        args = [*rules.pytest_args, *rules.unit.launch.arguments]
        if rules.task is Task.COLLECT or (rules.search and not rules.leading):
            args += ["--collect-only", "-qq"]
        load = partial(backend.load, rules.backend_module)
        if rules.unit.as_main and (reason := Listed(rules).why_not_import(rules.unit.file)):
            self._channel.send(from_worker.FileSkipped(reason))
            return 0
        if rules.unit.as_main and script.is_script(path_of(rules)):
            path, main_args = path_of(rules), rules.main_args
            if rules.task is Task.RUN and not rules.probe:
                main_args += rules.reporting_args
            return script.run(path, args, main_args, load, self._run_pytest, self._channel)
        paths = rules.invoked.args if rules.invoked else self.outfit.paths
        sys.argv[:] = ["pytest", *([] if rules.search else paths), *args]
        load()
        return self._run_pytest(sys.argv[1:])

    def _run_pytest(self, args: Sequence[str], more_plugins: Sequence[object] = ()) -> int:
        plugins = [*more_plugins, *self.outfit.plugins, *filter(None, [self.outfit.hosting])]
        if self._inherited is None:
            return self._real_main(list(args), plugins)
        with self._inherited.pytest.shortcuts():
            return self._real_main(list(args), [*plugins, self._inherited.pytest])

    def _go_on_as(self, assignment: Assignment, session: pytest.Session, depth: Depth) -> None:
        die_with_parent()
        os.environ[places.WORKER_VARIABLE] = assignment.workplace.path
        USES.begin(assignment)
        self._channel.move_to(assignment.workplace.channel)
        self.outfit.exchange(assignment, session, depth)

    def _start_again(self, stale: from_worker.Stale) -> NoReturn:
        self._channel.send(stale)
        os._exit(0)


def _prepare_process(assignment: Assignment) -> int:
    """Returns a descriptor of the log that pytest's capturing does not redirect."""
    os.environ[places.WORKER_VARIABLE] = assignment.workplace.path
    if assignment.unit.launch.abroad:
        os.chdir(assignment.rootdir)
    if assignment.task is Task.REFERENCE and not assignment.conventions.runs_scripts:
        sys.path.insert(0, os.getcwd())  # As `python -m pytest` does.
    elif assignment.fallback_path and assignment.fallback_path not in sys.path:
        sys.path.append(assignment.fallback_path)
    # So that a crash loses none of what was printed before it.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    log = os.dup(2)
    faulthandler.enable(log)
    if DUMP_SIGNAL:
        faulthandler.register(DUMP_SIGNAL, log)

    if assignment.assume_device and assignment.job.device_type:
        torch_classes.generate_for_absent_device(assignment.job.device_type)
    if assignment.job.like and assignment.job.device_type:
        likeness.borrow(assignment.job.device_type, assignment.job.like)
    return log
