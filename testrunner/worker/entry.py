"""Where a worker or a fork server starts."""

import sys

from testrunner.protocol import Workplace


def main() -> None:
    role, *arguments = sys.argv[1:]
    # Imported first so that a fork server has all of the worker's code loaded.
    from testrunner.worker import session

    if role == "server":
        from testrunner.worker import server

        # Returns only in a forked child, which then exits as a cold process does.
        workplace, preloaded = server.serve(int(arguments[0]))
        session.work(workplace, preloaded)
    else:
        session.work(Workplace(arguments[0]), None)
