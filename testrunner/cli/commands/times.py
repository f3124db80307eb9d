"""`times` moves durations into and out of the history."""

from pathlib import Path

from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.engine.commands.stored_data import export_times, import_times
from testrunner.engine.startup import open_engine
from testrunner.errors import UsageError
from testrunner.model.results import ExitCode
from testrunner.support.notices import say
from testrunner.support.wording import counted, suggestion

_ACTIONS = ("export", "import")


def execute(arguments: Arguments) -> ExitCode:
    action, *paths = arguments.operands or [""]
    request = request_from(arguments).with_mode(runs_tests=False)
    if action == "export" and len(paths) == 1 and not request.pytest_args:
        for note in request.notes:
            say(f"note: {note}")
        path = paths[0]
        jobs = export_times(request, path)
        for name, files in jobs.items():
            print(f"Wrote the durations of {counted(len(files), 'file')} to {path}, for {name}")
    elif action == "import" and paths:
        with open_engine(request) as engine:
            count, strays = import_times(engine, list(map(Path, paths)))
        others = f"; {counted(strays, 'test')} of no known file left out" if strays else ""
        print(f"Added {counted(count, 'file')} to the history of {engine.plan.job.name}{others}")
    else:
        hint = "" if action in _ACTIONS else suggestion(action, _ACTIONS)
        raise UsageError(f"times takes `export FILE` or `import PATH...`{hint}")
    return ExitCode.PASSED
