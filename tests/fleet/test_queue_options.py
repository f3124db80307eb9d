"""What is refused before any server is asked."""

import pytest
from harness import PASSING

QUEUE = ("--queue", "unix:///nowhere", "--build", "b")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (QUEUE[:2], "--queue needs --build"),
        (QUEUE[2:], "--build needs --queue"),
        (("--queue-lease", 5), "--queue-lease needs --queue and --build"),
        ((*QUEUE, "--queue-lease", 0), "from 1 to 3600 seconds"),
        ((*QUEUE[:3], ""), "--build must be one line"),
        (("--queue", "", *QUEUE[2:]), "--queue takes a URL"),
        ((*QUEUE, "--shard", 1, 2), "--shard does not go with --queue"),
        ((*QUEUE, "--lf"), "--lf does not go with --queue"),
        ((*QUEUE, "--isolation", "none"), "--isolation none does not go with --queue"),
        (("merge", *QUEUE[:2]), "merge takes either"),
        (("merge", "reports", *QUEUE), "merge takes either"),
    ],
)
def test_wrong_options(project, words, complaint):
    assert complaint in project.write(test_a=PASSING).run(*words).expect(2).stderr


def test_a_conftest_keeps_an_option_of_the_same_name(project):
    project.write(
        conftest="def pytest_addoption(parser): parser.addoption('--build')",
        test_a="def test_it(pytestconfig): assert pytestconfig.option.build == 'debug'",
    )
    assert project.run("--build", "debug").expect(0).outcomes == {"test_it": "passed"}


def test_without_the_extra_it_says_what_to_install(project):
    project.write({"site/redis.py": "raise ImportError"}, test_a=PASSING)
    assert "pip install redis" in project.run(*QUEUE, PYTHONPATH="site").expect(2).stderr
