"""`diff`, on the reports of real runs."""

import json
import shutil

import pytest
from harness import FAILING, PASSING

CLASS = """
    import pytest
    class TestNN:
        def test_stays(self): pass
        def test_moves(self): pass
        def test_mislabelled(self): pass
        def test_skips(self): pass
        def test_deleted(self): pass
        def test_breaks(self): pass
"""
SPLIT = """
    import pytest
    class TestNN:
        def test_stays(self): pass
        def test_breaks(self): assert 1 == 2
        def test_new(self): pass
    class TestNNDeviceCPU:
        def test_moves_cpu(self): pass
        def test_skips_cpu(self): pytest.skip("no <b>card</b> | here")
    class TestOnCards:
        ci_hardware = "device-specific:cuda"
        def test_mislabelled(self): pass
"""
TIERS = """
    class TestQuick:
        def test_quick(self): pass
    class TestSlow:
        ci_frequency = "trunk"
        def test_slow(self): pass
"""
KINDS = ("lost", "newly_skipped", "moved", "added", "newly_failing")


def record(project, place, *args, **variables):
    project.report = project.path.parent / place
    return project.run(*args, **variables)


def changes(project, code, *args):
    found = json.loads(
        project.run("diff", "../base", "../new", "--json", *args).expect(code).stdout
    )
    assert list(found) == ["schema", *KINDS] and found["schema"] == 1
    named = {kind: [entry["id"].rpartition("::")[2] for entry in found[kind]] for kind in KINDS}
    return {kind: names for kind, names in named.items() if names}


def complaint(project, *args):
    return project.run("diff", "../base", "../new", *args).expect(2).stderr


def test_each_kind_of_change(project):
    record(project.write(test_nn=CLASS), "base", "--config", "trunk")
    record(project.write(test_nn=SPLIT), "new", "--config", "trunk")
    assert changes(project, 1) == {
        "lost": ["test_deleted", "test_mislabelled"],
        "newly_skipped": ["test_skips"],
        "moved": ["test_moves"],
        "added": ["test_new"],
        "newly_failing": ["test_breaks"],
    }
    text = project.run("diff", "../base", "../new", "--markdown", "../diff.md").expect(1).stdout
    assert "no job takes TestOnCards (device-specific:cuda" in text
    assert "in every job: no <b>card</b> | here" in text and "to TestNNDeviceCPU" in text
    assert "FAILED: 3 tests that ran before run in no job" in text
    assert "no &lt;b&gt;card&lt;/b&gt; \\| here" in project.read("../diff.md")

    project.run("report", "../new", "--base", "../base", "--html", "../page.html").expect(0)
    section = project.read("../page.html").partition('<section id="changes">')[2]
    assert "TestNN::test_deleted" in section and "no &lt;b&gt;card" in section


def test_a_loss_that_is_meant_can_be_accepted(project):
    record(project.write(test_nn=CLASS, test_old=PASSING, test_b=PASSING), "base")
    (project.path / "test_old.py").unlink()
    record(project.write(test_nn=CLASS.replace("def test_deleted", "def _deleted")), "new")
    assert changes(project, 1, "--accept", "test_old.py") == {"lost": ["test_deleted", "test_it"]}
    project.write({"testrunner.yaml": "accepted_losses: ['test_nn.py::*::test_deleted', test_b]"})
    run = project.run("diff", "../base", "../new", "--accept", "test_old.py").expect(0)
    assert "apart from 2 accepted" in run.stdout and run.stderr.endswith("losses: test_b\n")


@pytest.mark.parametrize(
    ("source", "kind", "reason"),
    [
        ("import pytest; pytest.importorskip('absent')", "newly_skipped", "its file is skipped"),
        ("import absent", "lost", "its file has an error: ModuleNotFoundError"),
        (f"import pytest\n@pytest.mark.xfail(run=False)\n{PASSING}", "newly_skipped", "NOTRUN"),
    ],
)
def test_other_ways_for_a_test_not_to_run(project, source, kind, reason):
    record(project.write(test_a=PASSING, test_b=PASSING), "base")
    record(project.write(test_a=source), "new")
    assert changes(project, 1) == {kind: ["test_it"]}
    assert reason in project.run("diff", "../base", "../new").stdout


def test_a_test_that_another_job_runs_is_not_lost(project):
    skips = "import os, pytest\ndef test_it():\n    if os.getenv('SKIP'): pytest.skip('not here')"
    project.write(test_a=TIERS, test_b=skips, test_c=FAILING)
    for config in ("pull", "trunk"):
        record(project, f"base/{config}", "--config", config)
    project.write(test_a=TIERS.replace("TestQuick:", "TestQuick:\n        ci_frequency = 'trunk'"))
    record(project, "new/pull", "--config", "pull", SKIP="1")
    record(project, "new/trunk", "--config", "trunk")
    assert changes(project, 0) == {"newly_skipped": ["test_it"], "moved": ["test_quick"]}
    shutil.rmtree(project.report)
    assert changes(project, 1)["lost"] == ["test_quick", "test_slow"]


def test_a_pull_request_is_held_only_to_what_its_jobs_would_have_run(project):
    record(project.write(test_a=TIERS, test_b=PASSING), "base", "--config", "trunk")
    record(project, "new", "--config", "pull")
    assert changes(project, 1)["lost"] == ["test_slow"]
    assert changes(project, 0, "--fewer-jobs") == {}
    record(project.write(test_b=""), "new", "--config", "pull")
    assert changes(project, 1, "--fewer-jobs") == {"lost": ["test_it"]}


def test_a_pull_request_is_not_held_to_what_needs_more_devices_than_its_jobs_have(project):
    several = """
        class TestSeveral:
            ci_min_devices = 2
            def test_several(self): pass
    """
    skips = "import os, pytest\ndef test_skips():\n    if os.getenv('ONE'): pytest.skip()"
    project.write(test_a=several, test_b=skips, test_c=PASSING)
    record(project, "base/trunk", "--config", "trunk", "--device", "cpu", "--device-count", 2)
    record(project.write(test_c=""), "new", "--config", "pull", "--device", "cpu", ONE="1")
    assert changes(project, 1, "--fewer-jobs")["lost"] == ["test_it"]
    record(project, "base/pull", "--config", "pull", "--device", "cpu", ONE="1")
    assert changes(project, 0, "--fewer-jobs", "--accept", "test_c.py") == {"lost": ["test_it"]}


def test_shards_and_their_merge_count_once_and_a_missing_one_is_an_error(project):
    record(project.write(test_a=PASSING, test_b=PASSING), "base")
    record(project, "new/1", "--shard", 1, 2)
    assert "shard 2 of 2 of all tests is missing" in complaint(project)
    record(project, "new/merged", "merge", "../new/1").expect(1)
    assert "is no whole job: shard 2 of 2 is missing" in complaint(project)
    record(project, "new/2", "--shard", 2, 2)
    record(project, "new/merged", "merge", "../new/1", "../new/2").expect(0)
    assert changes(project, 0) == {}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-k", "test_a"], "../base is whole, and ../new is narrowed by -k test_a"),
        (["test_a.py"], "is narrowed by test_a.py"),
        (["--exclude", "test_b"], "is narrowed by --exclude=test_b"),
        (["--deselect", "test_b.py"], "is narrowed by --deselect"),
        (["--lf"], "took only some of its tests"),
        (["-x"], "was stopped before its end"),
    ],
)
def test_a_narrowed_run_is_an_error_and_no_loss(project, flags, words):
    record(project.write(test_a=FAILING, test_b=PASSING), "base")
    record(project, "new", *flags)
    assert words in complaint(project)
    project.run("diff", "../new", "../base").expect(2)


def test_runs_that_are_narrowed_alike_are_compared(project):
    project.write({"tests/test_a.py": CLASS, "tests/test_b.py": PASSING})
    record(project, "base", "tests")
    (project.path / "tests/test_b.py").unlink()
    record(project, "new", "tests")
    assert changes(project, 1) == {"lost": ["test_it"]}


def test_what_is_no_whole_report_is_named(project):
    record(project.write(test_a=PASSING), "base")
    assert "../new: there is no such directory" in complaint(project)
    shutil.copytree(project.report, new := project.path.parent / "new")
    lines = (new / "events.jsonl").read_text().splitlines(keepends=True)
    (new / "events.jsonl").write_text("".join(lines[:-1]))
    assert "../new is unfinished" in complaint(project)
    (new / "events.jsonl").write_text("".join([lines[0], "[]\n", *lines[1:]]))
    assert "events.jsonl:2: this is no event" in complaint(project)
