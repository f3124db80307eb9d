"""Where a worker or a fork server starts."""

import sys

from testrunner.protocol import Workplace
from testrunner.worker import server, session


def main() -> None:
    role, *arguments = sys.argv[1:]
    if role == "server":
        # Returns only in a forked child, which then exits as a cold process does.
        session.work(*server.serve(int(arguments[0])))
    else:
        session.work(Workplace(arguments[0]), None)
