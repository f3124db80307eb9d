"""Paths and ids with spaces, quotes, brackets and other scripts work wherever they go."""

import json
import re
from xml.etree import ElementTree

import pytest
from harness import PASSING, Project

FILE = 'it\'s [x] 试验/test_"ü" $(a)[1].py'
PARAMETERS = ["a b", "it's", '"q"', "[x]", "a::b", "$HOME;`c`", "<b>&", "-k"]
SOURCE = f"""
import os, pytest
class TestÜ:
    def test_pollutes(self): os.environ["DIRTY"] = "1"
    def test_other(self): pass
    @pytest.mark.parametrize("p", {PARAMETERS!r})
    def test_试(self, p): assert p != "a::b" or "DIRTY" not in os.environ
"""
VICTIM, POLLUTER = f"{FILE}::TestÜ::test_试[a::b]", f"{FILE}::TestÜ::test_pollutes"


@pytest.fixture
def awkward(tmp_path):
    return Project(tmp_path / "my [old] 'project'").write({FILE: SOURCE}, test_plain=PASSING)


def test_selecting_sharding_and_reporting(awkward):
    ids = awkward.run("list").expect(0).lines
    inside = [test for test in ids if test.startswith(FILE)]
    assert len(ids) == 11 and VICTIM in ids
    assert awkward.run("list", *inside).expect(0).lines == inside
    assert awkward.run("list", "-i", FILE.removesuffix(".py")).expect(0).lines == inside
    assert f"{FILE}::TestÜ " in awkward.run("list", "--why").stdout

    awkward.write({"times.json": json.dumps({FILE[:-3]: {"TestÜ": 900}})})
    shards = awkward.path.parent / "shards [a]"
    for index in (1, 2):
        words = ("--test-times", "times.json", "--report-dir", shards / str(index))
        awkward.run("--shard", index, 2, *words).expect(0)
    merged = awkward.run("merge", shards).expect(0)
    assert sorted(merged.by_id) == sorted(ids) and merged.leaked["TestÜ::test_pollutes"]
    names = {case.get("name") for case in ElementTree.parse(merged.report / "junit.xml").iter()}
    assert {f"test_试[{p}]" for p in PARAMETERS} <= names
    assert set(awkward.run("repro", shards / "1").expect(0).by_id) < set(ids)


def test_each_printed_command_pastes_into_a_shell(awkward):
    run = awkward.run("--no-reset").expect(1)
    assert run.tests["TestÜ::test_试[a::b]"]["culprits"] == [POLLUTER]
    commands = set(re.findall(r"\S*python\S* .*run_tests\.py.*", run.stdout))
    assert commands
    for command in commands:
        pasted = awkward.execute(["bash", "-c", command])
        assert pasted.code in (0, 1) and re.search(r"\d (passed|failed)", pasted.text), command
    assert POLLUTER in awkward.run("bisect", VICTIM).expect(0).stdout
    assert awkward.run("--lf").expect(0).by_id == {VICTIM: "passed"}


def test_a_path_that_reads_as_an_id_is_refused(project):
    project.write({"a::b/test_a.py": PASSING}, test_b=PASSING)
    assert "a::b/test_a.py: pytest reads '::'" in project.run().expect(2).stderr
