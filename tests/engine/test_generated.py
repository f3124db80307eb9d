"""Never green by mistake, never red by our own doing, and one outcome each, on generated suites."""

import json

import pytest
from generated import broken_rules, project_of, with_reference

# An xfail in another file swallows a tear-down's error; a class stands between leak and victim.
RARE = [1729, 1904]


@pytest.mark.parametrize("seed", [*range(32), *RARE])
def test_the_rules_hold(seed, tmp_path):
    assert broken_rules([with_reference(seed)], tmp_path) == []


@pytest.mark.parametrize("seed", range(32, 40))
def test_compare_lists_exactly_what_differs_from_plain_pytest(seed, tmp_path):
    suite = with_reference(seed)
    isolation, jobs = suite.mode
    run = project_of([suite], tmp_path).run(
        "compare", "--json", "--isolation", isolation, "-j", jobs, SLOWNESS="1"
    )
    answer = json.loads(run.stdout)
    differing = {t: (o, run.by_id[t]) for t, o in suite.outcomes.items() if o != run.by_id[t]}
    listed = {d["id"]: (d["reference"], d["runner"]) for d in answer["differences"]}
    assert {test: pair for test, pair in listed.items() if "::" in test} == differing
    assert (answer["exit_codes"]["reference"] == 0) == suite.is_green
    assert run.code == bool(listed) and answer["tests"] == len(suite.outcomes)
