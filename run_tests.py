#!/usr/bin/env python3
"""Run a test suite from a plain checkout; `run-tests` is the same command, installed."""

import sys

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("run_tests.py needs Python 3.10 or later")

    from testrunner.cli.main import main

    sys.exit(main())
