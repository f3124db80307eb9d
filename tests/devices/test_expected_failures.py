"""The list of expected failures: what it matches, and what an update makes of it."""

import json
import random
import re
import sys

import pytest
from harness import FAILING, PASSING

from testrunner.errors import UsageError
from testrunner.settings.expected_failures import ExpectedFailures, Machine
from testrunner.support.torch_errors import missing_operator
from testrunner.support.wording import matches

LISTED = ("--expected-failures", "known.json")
UPDATE = (*LISTED, "--update-expected-failures")
SYSTEM = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")
OPS = """
    import pytest
    @pytest.mark.parametrize("dtype", ["int8", "int64", "half"])
    def test_add(dtype): assert dtype == "half"
    def test_wedges(): open("ran", "w")
    def test_mended(): pass
"""


def listing(table, **more):
    return {"known.json": json.dumps({"schema": 2, "expected_failures": table, **more})}


def read(project):
    return json.loads(project.read("known.json"))


def test_patterns_substrings_and_tests_that_must_not_run(project):
    wedges = {"contains": "wedge", "action": "skip", "reason": "a reset", "link": "bugs/7"}
    table = {"test_*.py": [{"pattern": "test_add[int*]", "reason": "no kernel"}, wedges]}
    project.write(listing(table), test_a=OPS, test_b=PASSING)
    run = project.run(*LISTED).expect(0)
    assert [run.outcomes[f"test_add[{d}]"] for d in ("int8", "half")] == ["xfailed", "passed"]
    assert run.tests["test_add[int8]"]["listed_for"] == "no kernel"
    assert run.tests["test_wedges"]["message"].endswith("a reset bugs/7")
    assert not (project.path / "ran").exists()
    run = project.run(*LISTED, "--only-expected-failures").expect(0)
    assert sorted(run.outcomes.values()) == ["xfailed", "xfailed", "xpassed"]


def test_shuffle_expects_the_listed_failures_too(project):
    project.write(listing({"test_a.py": [{"pattern": "test_add[int*]"}]}), test_a=OPS)
    run = project.run("shuffle", *LISTED, "--orders", 1).expect(0)
    assert (run.outcomes["test_add[int8]"], run.verdicts) == ("xfailed", {})


def test_an_update_keeps_notes_names_dead_entries_and_leaves_a_green_job(project):
    mine = {"test": "test_add[int8]", "reason": "größer", "owner": "kernels"}
    entries = [mine, "test_mended", "test_renamed", "test_wedges", {"contains": "half"}]
    project.write(
        listing({"test_a.py": entries, "test_gone.py": ["test_it"]}, team="ours"),
        test_a=OPS,
        test_hangs="import time\ndef test_it(): time.sleep(60)",
        test_raises="raise NotImplementedError('no constants yet')",
        test_dies="import os; os._exit(3)",
    )
    run = project.run(*UPDATE, "--test-timeout", 2, "-k", "not wedges").expect(0)
    dead = "no test matches:\n  test_a.py::test_renamed\n  test_gone.py::test_it\n"
    assert dead in run.stdout and "nothing failed:\n  test_a.py::*half*" in run.stdout
    after = read(project)
    table = after["expected_failures"]
    assert after["team"] == "ours" and "größer" in project.read("known.json")
    assert table["test_a.py"][:4] == [mine, *entries[2:]]
    assert table["test_a.py"][4]["test"] == "test_add[int64]"
    assert table["test_hangs.py"][0]["action"] == "skip"
    assert table["test_raises.py"] == [
        {"import": True, "reason": "NotImplementedError: no constants yet"}
    ]
    assert project.run(*LISTED).expect(0).by_id["test_hangs.py::test_it"] == "skipped"
    project.write(test_raises=FAILING)
    assert project.run(*LISTED, "test_raises.py").expect(1).outcomes == {"test_it": "failed"}
    project.run(*UPDATE, "test_raises.py").expect(0)
    assert [entry["test"] for entry in read(project)["expected_failures"]["test_raises.py"]] == [
        "test_it"
    ]


@pytest.mark.parametrize("block", ["", "if __name__ == '__main__': pass"])
def test_a_file_that_must_not_run_is_not_imported(tree, block):
    tree.write(listing({"*/test_a.py": [{"import": True, "action": "skip"}]}))
    tree.write({"test/test_a.py": f"raise SystemExit(9)\n{block}", "test/test_b.py": PASSING})
    assert list(tree.run(*LISTED).expect(0).by_id) == ["test/test_b.py::test_it"]


def test_an_update_changes_only_the_last_layer_that_holds_here(project):
    other = {"chip": "Paper", "expected_failures": {"test_a.py": ["test_add[int64]"]}}
    base = {"test_a.py": ["test_mended", "test_add[int8]"]}
    project.write(listing(base, layers=[{"system": SYSTEM}, other]), test_a=OPS)
    project.run(*UPDATE).expect(0)
    after = read(project)
    assert (after["expected_failures"], after["layers"][1]) == (base, other)
    own = after["layers"][0]["expected_failures"]["test_a.py"]
    assert [(e["test"], e.get("action")) for e in own] == [
        ("test_add[int64]", None),
        ("test_mended", "run"),
    ]
    assert project.run(*LISTED).expect(0).outcomes["test_mended"] == "passed"


def test_an_update_from_a_merged_report(project):
    project.write(test_a=FAILING, test_b="1 / 0")
    for shard in "12":
        project.run("--shard", shard, 2, "--report-dir", f"shards/{shard}").expect(1)
    project.run("merge", "shards").expect(1)
    project.run("report", project.report, *UPDATE).expect(0)
    assert set(read(project)["expected_failures"]) == {"test_a.py", "test_b.py"}
    for shard in "12":
        project.run("--shard", shard, 2, "--report-dir", f"shards/{shard}", *LISTED).expect(0)
    project.run("merge", "shards").expect(0)


def opened(tmp_path, text, chip="", system="linux"):
    (tmp_path / "known.json").write_bytes(text.encode())
    return ExpectedFailures(str(tmp_path / "known.json"), Machine(chip, system), False)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("chip", "system", "action"),
    [("", "linux", "xfail"), ("Paper A770 Pro", "linux", None), ("A770", "win32", "skip")],
)
def test_later_layers_win(tmp_path, chip, system, action):
    layers = [
        {"chip": "a770", "expected_failures": {"f.py": [{"test": "t", "action": "run"}]}},
        {"system": "Windows", "expected_failures": {"*": [{"pattern": "*", "action": "Skip"}]}},
    ]
    text = "\ufeff" + listing({".\\f.py": ["t"]}, layers=layers)["known.json"] + "\r\n"
    entry = opened(tmp_path, text, chip, system).expectations.of_test("f.py::t")
    assert (entry and entry.action) == action


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('3, "expected_failures": {}', "schema 3 is newer"),
        ('1, "expected_failures": {"f": [{"test": "t"}]}', 'needs "schema": 2'),
        ('2, "expected_failures": {"f": [], "f": []}', "'f' is given twice"),
        ('2, "expected_failures": {"f": ["t", {"reason": "x"}]}', "entry 2 for 'f': it needs just"),
        ('2, "expected_failures": {"f": [{"contains": ""}]}', "it needs just one"),
        ('2, "expected_failures": {"f": [{"test": "t", "acton": "skip"}]}', "mean 'action'"),
        ('2, "expected_failures": {"f": [{"test": "t", "action": "skp"}]}', "mean 'skip'"),
        ('2, "expected_failures": {"f": [{"test": 1}]}', "'test' must be a string"),
        ('2, "expected_failures": {}, "layers": [{}]', "layer 1: it needs"),
        ('2, "expected_failures": {}, "layers": [{"system": "win"}]', "unknown system"),
    ],
)
def test_a_wrong_list_is_refused(tmp_path, text, cause):
    with pytest.raises(UsageError, match=rf"known\.json.*{re.escape(cause)}"):
        opened(tmp_path, f'{{"schema": {text}}}')


@pytest.mark.quick
def test_patterns_match_as_regular_expressions_would():
    draw = random.Random(0)
    for _ in range(3000):
        text, pattern = ("".join(draw.choices(x, k=draw.randrange(7))) for x in ("a[", "a[*"))
        expression = ".*".join(map(re.escape, pattern.split("*")))
        assert matches(text, pattern) == bool(re.fullmatch(expression, text)), (text, pattern)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "operator"),
    [
        ("E   NotImplementedError: Could not run 'aten::a.out' with arguments from the 'XPU' "
         "backend.\n\nException: Caused by sample input", "aten::a.out"),
        ("NotImplementedError: The operator 'aten::b' is not currently implemented for the MPS",
         "aten::b"),
        ("RuntimeError: \"c_xpu\" not implemented for 'Half'", "c_xpu for Half"),
        ("    raise Error(\"The operator 'aten::b' is not implemented\")\nKeyError: 1", ""),
    ],
)  # fmt: skip
def test_the_missing_operator_is_read_from_the_exception(text, operator):
    assert missing_operator(text) == operator


def test_an_update_from_a_subdirectory_keeps_the_entries_of_the_others(project):
    fails = "def test_it(): assert False"
    project.write({"testrunner.yaml": "jobs: 1", "a/test_a.py": fails, "b/test_b.py": fails})
    update = ("--expected-failures", project.path / "known.json", "--update-expected-failures")
    project.run(*update).expect(0)
    before = project.read("known.json")
    project.run(*update, cwd="a").expect(0)
    assert "b/test_b.py" in before and project.read("known.json") == before
