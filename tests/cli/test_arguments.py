"""How the words of a command line are divided."""

import pytest

from testrunner.cli.arguments import parse
from testrunner.errors import UsageError

pytestmark = pytest.mark.quick


@pytest.fixture
def parsed(project, monkeypatch):
    monkeypatch.chdir(project.path)
    project.write({"listing": "--collect-only", "chosen": "test_a.py\n--maxfail=2"})
    return lambda words: parse(words.split(), ("run-tests",), as_upstream=False)


@pytest.mark.parametrize("words", ["@listing", "--no-header @listing", "list --co"])
def test_collect_only_lists_wherever_it_is_written(parsed, words):
    assert parsed(words).command == "list"


@pytest.mark.parametrize("words", ["shuffle --co", "compare @listing"])
def test_collect_only_is_refused_by_a_command_that_runs_tests(parsed, words):
    with pytest.raises(UsageError, match="does not go with"):
        parsed(words)


def test_a_file_of_arguments_is_read_after_an_option_that_takes_several_values(parsed):
    arguments = parsed("-x @chosen")
    assert arguments.after_x == ["test_a.py"] and arguments.flags.max_failures == 2


def test_a_value_may_begin_like_a_file_of_arguments(parsed):
    assert parsed("--changed-since @{upstream}").flags.changed_since == "@{upstream}"
