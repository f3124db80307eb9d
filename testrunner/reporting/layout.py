"""The names in a report directory."""

PLAN = "plan.json"
EVENTS = "events.jsonl"
RESULTS = "results.json"
JUNIT = "junit.xml"
USES = "uses.json"
LOGS = "logs"
COVERAGE = "coverage"
ENTRIES = (PLAN, EVENTS, RESULTS, JUNIT, USES, LOGS, COVERAGE)

SESSIONS_LOG = "0000-lead-session.log"  # The log of the session that ends a plain suite's run.
PYTESTS_LOG = "0000-pytest.log"  # The log of the reference run in `compare`.

# coverage.py would use a hidden name, but CI systems leave such files out of their artifacts.
COVERAGE_DATA = "data"
COVERAGE_XML = "coverage.xml"
COVERAGE_PAGES = "html"
