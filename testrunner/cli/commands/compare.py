"""`compare`: the same selection under plain pytest and under the runner."""

import json
from dataclasses import replace

from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.engine.comparison import compare
from testrunner.engine.engine import open_engine
from testrunner.errors import UsageError
from testrunner.model import ExitCode


def execute(arguments: Arguments) -> ExitCode:
    request = replace(request_from(arguments).stating(keep_going=True), max_failures=0)
    if request.is_interactive:
        raise UsageError("compare runs the tests twice, so it takes neither -s nor a debugger")
    with open_engine(replace(request, is_reported=True)) as engine:
        comparison = compare(engine)
    if arguments.flags.json:
        print(json.dumps(comparison.document(), indent=2))
    else:
        comparison.print(shows_all=arguments.flags.each_test)
    return ExitCode.FAILED if comparison.differences else ExitCode.PASSED
