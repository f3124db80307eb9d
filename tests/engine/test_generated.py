"""Never green by mistake, never red by our own doing, and one outcome each, on generated suites."""

import json

import pytest
from generated import broken_rules, generate, project_of, with_reference
from motifs import OF_ONE_SESSION


@pytest.mark.parametrize("seed", range(40))
def test_the_rules_hold(seed, tmp_path):
    assert broken_rules(generate(seed), tmp_path) == []


# In each, a failure's trials need a new session, as a fixture is live in the one that ran it.
@pytest.mark.parametrize("seed", [1068, 1072, 1094, 1126])
def test_the_rules_hold_where_a_session_makes_way_for_trials(seed, tmp_path):
    assert broken_rules(generate(seed), tmp_path) == []


@pytest.mark.parametrize("motif", OF_ONE_SESSION)
def test_the_rules_hold_where_a_suite_needs_one_session(motif, tmp_path):
    assert broken_rules(generate(0, only=motif), tmp_path) == []


@pytest.mark.parametrize("seed", range(40, 48))
def test_compare_lists_exactly_what_differs_from_plain_pytest(seed, tmp_path):
    suite = with_reference(generate(seed), tmp_path)
    run = project_of(suite, tmp_path).run("compare", "--json", *suite.options)
    answer = json.loads(run.stdout)
    differing = {t: (o, run.by_id[t]) for t, o in suite.outcomes.items() if o != run.by_id[t]}
    listed = {d["id"]: (d["reference"], d["runner"]) for d in answer["differences"]}
    assert {test: pair for test, pair in listed.items() if "::" in test} == differing
    assert answer["exit_codes"]["reference"] == suite.exit_code
    assert run.code == bool(listed) and answer["tests"] == len(suite.outcomes)
