"""Lets pytest itself answer options such as `--fixtures`, on the user's terminal."""

from dataclasses import replace
from math import inf

from testrunner.engine.engine import Engine
from testrunner.execution.probes import run_probes
from testrunner.execution.work_queue import Work
from testrunner.model.results import ExitCode
from testrunner.model.units import Unit
from testrunner.protocol.to_worker import Task

_AS_OURS = {0: ExitCode.PASSED, 4: ExitCode.USAGE, 5: ExitCode.NOTHING_SELECTED}


def inquire(engine: Engine) -> ExitCode:
    request, targets = engine.request, engine.chosen_targets()
    if engine.sessions:
        engine.sessions.close()
        if not (engine.discovered.is_narrowed or engine.settings.exclude):
            targets = list(engine.sessions.rules.search.arguments)
    engine.pool.launcher.use_foreground()
    words = (
        *targets,
        *["-v"] * request.output.verbose,
        *["-q"] * request.output.quiet,
        *request.running.inquiry,
    )
    setup = engine.setup.with_arguments(*words).assigning(task=Task.INQUIRE, has_terminal=True)
    reports = run_probes(engine.pool, replace(setup, sessions=None), [Work(Unit("pytest"))], inf)
    if not reports:
        raise KeyboardInterrupt
    ended = reports[0].ended
    return _AS_OURS.get(ended.exit_code, ExitCode.FAILED) if ended else ExitCode.FAILED
