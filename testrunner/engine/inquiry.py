"""Options such as `--fixtures`, which pytest answers itself, on the user's terminal."""

from testrunner.engine.engine import Engine
from testrunner.execution.whole_suite import WholeSuite
from testrunner.model import ExitCode
from testrunner.protocol.to_worker import Task

_AS_OURS = {0: ExitCode.PASSED, 4: ExitCode.USAGE, 5: ExitCode.NOTHING_SELECTED}


def inquire(engine: Engine) -> ExitCode:
    request = engine.request
    engine.pool.launcher.use_foreground()
    words = (*["-v"] * request.verbose, *["-q"] * request.quiet, *request.inquiry)
    setup = engine.setup.assigning(led=None, has_terminal=True)
    whole = WholeSuite(engine.pool, setup, Task.INQUIRE, [*engine.pytests_targets(), *words])
    return (
        ExitCode.FAILED
        if whole.exit_code is None
        else _AS_OURS.get(whole.exit_code, ExitCode.FAILED)
    )
