"""`shuffle` hunts for order dependence that the usual order hides."""

from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.engine.commands.shuffling import shuffle
from testrunner.engine.startup import open_engine
from testrunner.model.results import ExitCode


def execute(arguments: Arguments) -> ExitCode:
    with open_engine(request_from(arguments).stating(reset=False), holds_notes=True) as engine:
        return shuffle(engine, arguments.flags.orders, arguments.flags.across_files)
