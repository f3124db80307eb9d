# ruff: noqa: E501
import pytest
from harness import FAILING, PASSING

TIERS = """
    class TestPull:
        def test(self): pass
    class TestTrunk:
        ci_frequency = "trunk"
        def test(self): pass
"""
SHOWS_ENV = "import os\ndef test(): open('seen', 'w').write(os.environ['A'] + os.environ['B'])"

ALIAS_BOMB = "serial: [&n0 [x], {}]".format(
    ", ".join(f"&n{n + 1} [{', '.join([f'*n{n}'] * 9)}]" for n in range(12))
)


def test_a_project_overrides_and_adds_configs(project):
    yaml = """
        configs:
          pull: {frequencies: trunk}
          nightly: {extends: trunk, hardware: [unclassified]}
    """
    project.write({"testrunner.yaml": yaml, "ci/mine.yaml": "extends: pull"}, test_a=TIERS)
    assert project.listed("--config", "pull") == ["TestTrunk::test"]
    assert project.listed("--config", "Nightly") == ["TestPull::test", "TestTrunk::test"]
    assert project.listed("--config", "ci/mine.yaml") == ["TestTrunk::test"]


def test_later_layers_win_and_values_stay_as_written(project):
    yaml = """
        env: {A: 1.10, B: first}
        keep_going: false
        configs:
          pull:
            env: {B: no}
    """
    project.write({"testrunner.yaml": yaml}, test_a=FAILING, test_b=SHOWS_ENV)
    project.run("--config", "pull", "-j", "1", "--keep-going").expect(1)
    assert project.read("seen") == "1.10no"


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfexclude:\r\n  - test_b\r\n",
        "exclude: [test_b]\n".encode("utf-16"),
        b"---\n# A comment\nSchema: 1\nExclude: test_b.py\nKeep-Going: Yes\n",
    ],
    ids=["bom-crlf", "utf-16", "spelling"],
)
def test_files_as_people_save_them(project, content):
    project.write({"testrunner.yaml": content}, test_a=PASSING, test_b=PASSING)
    assert project.run("list").expect(0).lines == ["test_a.py::test_it"]


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        ("jobs: 1\ntest_timout: 5", ":2: unknown key 'test_timout'; did you mean 'test_timeout'?"),
        ("configs:\n  pull:\n    frequencies:\n      - pul", ":4: frequencies: unknown frequency 'pul'; did you mean 'pull'?"),
        ("configs:\n  a:\n    hardware: generik", ":3: hardware: unknown hardware kind 'generik'; did you mean 'generic'?"),
        ("profile: pytorh", ":1: unknown profile 'pytorh'; did you mean 'pytorch'?"),
        ("configs:\n  a: {extends: trunck}", ":2: unknown config 'trunck'; did you mean 'trunk'?"),
        ("configs:\n  a: {extends: b}\n  b: {extends: a}", ":3: config 'a' extends itself"),
        ("fork: ture", ":1: unknown value for fork 'ture'; did you mean 'true'?"),
        ("jobs: -1", ":1: jobs: expected a whole number or 'auto'"),
        ("test_timeout: 5m", ":1: test_timeout: expected a number of seconds"),
        ("jobs: 1\njobs: 2", ":2: 'jobs' is given twice"),
        ("frequencies: [pull]", ":1: frequencies defines a job"),
        ("root: nowhere", ":1: root: there is no directory"),
        ("future: 1\nschema: 2", ":2: schema 2 is newer than this runner"),
        ("serial: [a\njobs: 1", ":2: not valid YAML"),
        ("- a", ":1: the file needs lines of the form 'key: value'"),
        ("serial: &a [*a]", ":1: nested too deeply; the limit is 32"),
        ("serial: [[a]]", ":1: serial needs a single value"),
        (ALIAS_BOMB, ":1: with its aliases written out, the file has more than 100,000"),
        (b"# caf\xe9\n", ":1: not UTF-8 text"),
        (b"[" * 5000, ": nested too deeply"),
        (b"#" * (2**20 + 1), ": larger than the limit"),
    ],
    ids=lambda value: repr(value)[:30],
)  # fmt: skip
def test_mistakes_name_file_line_and_cause(project, yaml, message):
    error = project.write({"testrunner.yaml": yaml}).run().expect(2).stderr
    assert f"testrunner.yaml{message}" in error


def test_an_unknown_config(project):
    assert "did you mean 'periodic'" in project.run("--config", "periodc").expect(2).stderr
    assert "gone.yaml: No such file" in project.run("--config", "gone.yaml").expect(2).stderr


def test_yaml_merge_keys(project):
    settings = """
        configs:
          a: &a {seed: 3, env: {FROM: a}}
          b: {<<: *a, seed: 4}
    """
    source = "import os\ndef test_it(): assert os.environ['FROM'] == 'a'"
    run = project.write({"testrunner.yaml": settings}, test_a=source).run("--config", "b").expect(0)
    assert run.results["seed"] == 4
