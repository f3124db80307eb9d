"""Records what real pytest makes of a generated suite. It uses nothing of the runner's."""

import json
import os

FOUND = {"outcomes": {}, "own": {}, "swallowed": [], "has_failed_tear_down": False}


def pytest_runtest_logreport(report):
    outcome = report.outcome
    if hasattr(report, "wasxfail"):
        outcome = {"passed": "xpassed", "skipped": "xfailed"}[outcome]
    if report.when != "teardown" and (report.when == "call" or not report.passed):
        FOUND["outcomes"][report.nodeid] = FOUND["own"][report.nodeid] = outcome
    elif report.failed:
        FOUND["outcomes"][report.nodeid] = outcome
        FOUND["has_failed_tear_down"] = True
    elif outcome == "xfailed":
        FOUND["swallowed"].append(report.longreprtext)


def pytest_unconfigure():
    with open(os.environ["ORACLE_FILE"], "w") as file:
        json.dump(FOUND, file)
