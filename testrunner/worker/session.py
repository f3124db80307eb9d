"""One worker's life, the same whether it was forked or started cold."""

import faulthandler
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import pytest

from testrunner import protocol
from testrunner.model import WHOLE
from testrunner.protocol import DUMP_SIGNAL, Assignment, Task, Workplace
from testrunner.support.codec import from_json
from testrunner.worker import backend, measuring, preparation, script, torch_classes
from testrunner.worker.channel import Channel
from testrunner.worker.debugger import DebuggerPlugin
from testrunner.worker.gates import GatesPlugin
from testrunner.worker.isolation import IsolationPlugin
from testrunner.worker.lead.replay import ReplayPlugin
from testrunner.worker.lead.session import LeadPlugin
from testrunner.worker.lead.survey import SurveyPlugin
from testrunner.worker.lifetime import QuickExit, die_with_parent
from testrunner.worker.options import OptionsPlugin
from testrunner.worker.preload import Preloaded
from testrunner.worker.probing import ProbePlugin
from testrunner.worker.problems import ProblemsPlugin
from testrunner.worker.recorder import RecorderPlugin
from testrunner.worker.relay import RelayPlugin
from testrunner.worker.selector import SelectorPlugin
from testrunner.worker.sharing import SharingPlugin
from testrunner.worker.state_plugin import StatePlugin
from testrunner.worker.streams import StreamsPlugin
from testrunner.worker.teardowns import TearDownPlugin
from testrunner.worker.uncaptured import UncapturedPlugin
from testrunner.worker.warm_pytest import WarmPytest
from testrunner.worker.wide_scopes import WideScopes
from testrunner.worker.xdist import WorkerPlugin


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
    with open(workplace.assignment, "rb") as file:
        assignment = from_json(Assignment, file.read())
    is_follower = bool(assignment.unit.launch.wrapper) and preparation.is_later_rank()
    if is_follower:
        assignment = replace(assignment, workplace=preparation.private_workplace(workplace))
    channel = Channel(assignment.workplace.channel)
    log = _prepare_process(assignment)
    if not preparation.prepare(assignment, channel):
        channel.send(protocol.Ended(0))
        return
    measuring.begin(assignment.measuring, assignment.task is Task.RUN and not assignment.probe)
    streams = None
    if assignment.task not in (Task.REFERENCE, Task.LEAD):
        streams = StreamsPlugin(
            assignment, channel, inherited.preloaded.modules if inherited else {}
        )

    def start_again(stale: protocol.Stale) -> NoReturn:
        channel.send(stale)
        os._exit(0)

    if inherited:
        inherited.preloaded.on_stale = start_again

    unit = assignment.unit
    path = unit.launch.path or os.path.normpath(os.path.join(assignment.rootdir, unit.file))
    imports = (os.path.join(assignment.rootdir, file) for file in assignment.unit.imports)
    paths = [] if assignment.is_bare else list(map(os.path.normpath, imports)) or [path]
    problems = ProblemsPlugin(assignment, channel)
    plugins: list[object] = [problems, OptionsPlugin(assignment, paths)]
    gates = GatesPlugin(assignment)
    plugins += [gates] if assignment.led or assignment.leading else []
    plugins += [WorkerPlugin(assignment, assignment.led, channel)] if assignment.led else []
    if assignment.search:
        lead = assignment.leading and LeadPlugin(assignment, assignment.leading, channel)
        survey = SurveyPlugin(assignment.search, channel, goes_on=bool(lead))
        plugins = [survey, *plugins, *filter(None, [lead])]
    elif assignment.task is Task.REPLAY:
        plugins.append(ReplayPlugin(assignment.relay))
    else:
        settle = inherited.preloaded.settle if inherited else None
        selector = SelectorPlugin(assignment, channel, list(map(Path, paths)), settle)
        recorder = RecorderPlugin(assignment, channel, log)
        plugins += filter(None, [selector, streams, recorder, UncapturedPlugin(assignment.log)])
        plugins.append(DebuggerPlugin(assignment, channel))
        if assignment.task is Task.RUN and streams:
            plugins += _for_running(assignment, channel, selector, streams, recorder)
    args = list(assignment.pytest_args)
    if assignment.task is Task.COLLECT or (assignment.search and not assignment.leading):
        args += ["--collect-only", "-qq"]

    real_main = pytest.main

    def run_pytest(final_args: Sequence[str], more_plugins: Sequence[object] = ()) -> int:
        if inherited is None:
            return real_main(list(final_args), [*more_plugins, *plugins])
        with inherited.pytest.shortcuts():
            return real_main(list(final_args), [*more_plugins, *plugins, inherited.pytest])

    if assignment.unit.as_main:
        load = partial(backend.load, assignment.backend_module)
        exit_code = script.run(path, args, assignment.main_args, load, run_pytest, channel)
    else:
        sys.argv[:] = ["pytest", *([] if assignment.search else paths), *args]
        backend.load(assignment.backend_module)
        exit_code = run_pytest(sys.argv[1:])
    if is_follower or not channel.is_ours:
        sys.exit(exit_code)
    channel.send(replace(problems.ending(int(exit_code)), said=gates.said))
    if inherited:
        inherited.quick_exit.leave_early()


def _prepare_process(assignment: Assignment) -> int:
    """Returns a descriptor of the log that pytest's capturing does not redirect."""
    os.environ[protocol.WORKER_VARIABLE] = assignment.workplace.path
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
    return log


def _for_running(
    assignment: Assignment,
    channel: Channel,
    selector: SelectorPlugin,
    streams: StreamsPlugin,
    recorder: RecorderPlugin,
) -> Iterator[object]:
    yield (state := StatePlugin(assignment, channel))
    yield (tear_downs := TearDownPlugin(state, channel))
    unit, sharing = assignment.unit, None
    if assignment.isolates and not (assignment.probe or unit.launch.isolates):
        is_split = unit.part != WHOLE and not assignment.conventions.divides_files
        yield (sharing := SharingPlugin(state, channel, is_split))
    wide, isolation_of = WideScopes(tear_downs), selector.isolation_of
    yield IsolationPlugin(
        assignment, channel, recorder, state, streams, wide, sharing, isolation_of
    )
    if assignment.led and assignment.relay:
        yield (relay := RelayPlugin(assignment, assignment.led, isolation_of))
        recorder.after_test.append(relay.test_ended)
    if assignment.probe:
        yield ProbePlugin(assignment, assignment.probe, channel, state, isolation_of)
