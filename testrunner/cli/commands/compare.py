"""`compare` runs the same selection under plain pytest and under the runner."""

import json

from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.engine.commands.comparison import compare
from testrunner.engine.commands.reference import Typed
from testrunner.engine.request import Request
from testrunner.errors import UsageError
from testrunner.model.results import ExitCode
from testrunner.support.quantities import ALL_CORES


def execute(arguments: Arguments) -> ExitCode:
    request = request_from(arguments).stating(keep_going=True).with_running(max_failures=0)
    if request.is_interactive:
        raise UsageError("compare runs the tests twice, so it takes neither -s nor a debugger")
    comparison = compare(request.with_mode(is_reported=True), _typed(arguments, request))
    if arguments.flags.json:
        print(json.dumps(comparison.document(), indent=2))
    else:
        comparison.print(shows_all=arguments.flags.each_test)
    return ExitCode.FAILED if comparison.differences else ExitCode.PASSED


def _typed(arguments: Arguments, request: Request) -> Typed:
    flags, options = arguments.flags, list(arguments.pytest_args)
    if flags.pyargs:
        options.append("--pyargs")
    if arguments.has_xdists_option and flags.jobs != 1:
        options.append(f"--numprocesses={'auto' if flags.jobs == ALL_CORES else flags.jobs}")
    elif arguments.has_xdists_option:
        options.append("--numprocesses=0")
    after_x = (word for word in arguments.after_x if word not in request.selection.exclude)
    return Typed((*arguments.targets, *after_x), tuple(options))
