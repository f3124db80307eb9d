"""`audit`. The files are never imported, so their imports need not work."""

import csv
import json

import pytest
from harness import CHECKOUT, PASSING

SUGGESTIONS = {
    "generic": "def test_it(self): assert 'cuda' != name  # x.cuda()",
    "device-generic": "def test_it(self, device): pass",
    "device-specific:cuda": "def test_it(self): helper()",
    "device-specific:xpu": "def test_it(self): torch.ones(1, device='xpu')",
    "multi-device-generic": "def test_it(self): mp.spawn(rank)",
    "multi-device-specific:cuda": "@skip_if_lt_x_gpu(2)\n    def test_it(self): pass",
}
JOBS = """
    ci:
      jobs:
        - {config: pull, device: cpu, triggers: [pull, push]}
        - {config: trunk, device: cpu}
"""


def audit(project, *words):
    classes = json.loads(project.run("audit", "--json", *words).expect(0).stdout)["classes"]
    return {entry["name"]: entry for entry in classes}


def test_suggestions_and_their_evidence(project):
    classes = [
        f"class Test{n}(TestCase):\n    {body}" for n, body in enumerate(SUGGESTIONS.values())
    ]
    others = """
        class TestFake(TestCase):
            def setUp(self): dist.init_process_group(store=FakeStore())
            def test_it(self): pass
        class TestMixed(TestCase):
            def test_a(self): pass
            @unittest.skipIf(not TEST_CUDA, "")
            def test_b(self): pass
        class TestSeeds(TestCase):
            def test_it(self):
                if torch.cuda.is_available():
                    torch.cuda.manual_seed_all(0)
    """
    project.write(test_a="\n".join(["def helper(): x.cuda()", *classes]), test_b=others)
    found = audit(project)
    assert [found[f"Test{n}"]["suggestion"] for n in range(len(classes))] == list(SUGGESTIONS)
    assert found["Test2"]["evidence"] == ["uses cuda: .cuda("]
    assert found["TestFake"]["evidence"] == ["needs only a fake process group: FakeStore("]
    assert found["TestFake"]["suggestion"] == found["TestSeeds"]["suggestion"] == "generic"
    assert found["TestMixed"]["status"] == "mixed"


def test_contradictions(project):
    project.write(
        test_a="""
            class TestUses:
                ci_hardware = "generic"
                def test_it(self): x.cuda()
            class TestIdle:
                ci_hardware = "device-specific:cuda"
                def test_it(self): pass
            class TestFine:
                hw_classification = HardwareClassification.ACCELERATOR
                @onlyCUDA
                def test_it(self, device): x.cuda()
        """
    )
    statuses = [entry["status"] for entry in audit(project).values()]
    assert statuses == ["contradicted", "contradicted", "classified"]


def test_the_matrix_agrees_with_what_the_jobs_select(project):
    project.write(
        {"testrunner.yaml": JOBS, "times.json": '{"test_a": {"TestPull": 700, "TestTrunk": 1}}'},
        base="class Base:\n    ci_frequency = 'trunk'\n    def test_inherited(self): pass",
        test_a="""
            from base import Base
            ci_hardware = "generic"
            class TestPull:
                def test_it(self): pass
            class TestTrunk(Base):
                def test_it(self): pass
            class TestChip:
                ci_hardware = "device-specific:chip"
                def test_it(self): pass
        """,
    )
    found = audit(project, "--test-times", "times.json")
    for config in ("pull", "trunk"):
        counts = (entry["jobs"].get(f"{config}-cpu", 0) for entry in found.values())
        assert sum(counts) == len(project.listed("--config", config))
    assert [entry["in_no_job"] for entry in found.values()] == [0, 0, 1]
    twice = found["TestPull"]
    assert (twice["twice"], twice["wasted_seconds"]) == (["pull-cpu", "trunk-cpu"], 700)
    assert [entry["slow_seconds"] for entry in found.values()] == [700, None, None]


def test_a_class_that_its_umbrella_file_forgets(tree):
    classes = "".join(f"class Test{x}(TestCase):\n    def test_it(self): pass\n" for x in "AB")
    tree.write({"test/jit/test_x.py": classes, "test/test_jit.py": "from jit.test_x import TestA"})
    assert [entry["in_no_job"] for entry in audit(tree).values()] == [0, 1]


def test_the_baseline_only_shrinks(project):
    old, new = (f"class Test{name}:\n    def test_it(self): pass\n" for name in ("Old", "New"))
    words = ("audit", "--check", "--baseline", "known.json")
    assert (
        "test_a.py:1: TestOld: unclassified"
        in project.write(test_a=old).run(*words[:2]).expect(1).stderr
    )
    project.run(*words, "--update-baseline").expect(0)
    project.write(test_a=old + new).run(*words, "--update-baseline").expect(1)
    assert list(json.loads(project.read("known.json"))["classes"]) == ["test_a.py::TestOld"]
    assert "are mended" in project.run(*words, "--fix").expect(0).stderr
    project.run(*words, "--update-baseline").expect(0)
    project.write(test_a=old).run(*words).expect(1)


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_fix_only_adds_lines(project, start, newline):
    after = '''import unittest
from unittest import TestCase
class TestA(TestCase):
\t"""Döc."""
+
+\tci_hardware = "generic"
+
\tdef test_it(self): pass
class TestB(
    TestCase,
):  # why
+    ci_hardware = "generic"
+
    # About the test.
    @unittest.expectedFailure
    def test_it(self): pass
class TestOnlyWords(TestCase):
    def test_it(self): x.cuda()
class TestBase(TestCase):
    def test_it(self): pass
class TestDerived(TestBase):
    def test_more(self): x.cuda()'''.splitlines()
    before = [line for line in after if not line.startswith("+")]
    project.write({"test_a.py": (start + newline.join(before)).encode()})
    for _ in range(2):
        project.run("audit", "--fix").expect(0)
        expected = start + newline.join(line.removeprefix("+") for line in after)
        assert (project.path / "test_a.py").read_bytes() == expected.encode()


def test_the_tracking_sheet(project):
    project.write(
        {
            ".github/CODEOWNERS": "* @all\n/nn/ @nn  # the layers\nnn/*_c.py",
            "nn/test_b.py": f"ci_hardware = 'generic'\n{PASSING}",
            "nn/test_c.py": PASSING,
        },
        test_a=f'# Owner(s): ["=cmd|<b>", "module: x"]\n{PASSING}',
    )
    project.run("audit", "--csv", "out/sheet.csv", "--markdown", "sheet.md").expect(0)
    rows = csv.DictReader(project.read("out/sheet.csv").splitlines())
    assert [(row["file"], row["status"], row["owner"]) for row in rows] == [
        ("nn/test_b.py", "classified", "'@nn"),
        ("nn/test_c.py", "suggested", ""),
        ("test_a.py", "suggested", "'=cmd|<b>, module: x"),
    ]
    assert "| =cmd\\|&lt;b&gt; | 1 | 0 | 0% |" in project.read("sheet.md")
    assert "| \\@nn | 1 | 1 | 100% |" in project.read("sheet.md")


def test_reports_show_what_never_ran(project):
    jobs = "ci: {jobs: [{config: pull, device: cpu}]}"
    source = """
        import pytest
        class TestSkips:
            @pytest.mark.parametrize("n", [1, 2])
            def test_it(self, n):
                if n == 2: pytest.skip("too large")
        class TestNightly:
            ci_frequency = "periodic"
            def test_it(self): pass
    """
    project.write({"testrunner.yaml": jobs}, test_a=source, test_b=PASSING)
    for index in (1, 2):
        project.run("--config", "pull", "--shard", index, 2, "--report-dir", f"shards/{index}")
    project.run("merge", "shards").expect(0)
    assert "no evidence for a label" in project.run("audit", "--from", "shards").stderr
    done = project.run("audit", "--from", project.report).expect(0)
    assert (
        "Tests skipped in every job that took them: 1\n"
        "  test_a.py::TestSkips::test_it[2]: too large\n\n"
        "Tests left out of every job: 1\n"
        "  test_a.py::TestNightly::test_it: it is in no report (unclassified)\n"
    ) in done.stdout
    assert "this is no report directory" in project.run("audit", "--from", "gone").expect(2).stderr


MEASURED = """
    import subprocess, sys, time, torch
    def tensor(): return torch.ones(1).to("tinychip" if hasattr(torch, "tinychip") else "cpu")
    class TestQuick:
        def test_it(self): assert torch.ones(1) == 1
    class TestSlow:
        def test_it(self): time.sleep(0.5)
    class TestUses:
        def test_host(self): pass
        def test_card(self): tensor()
    class TestSetsUp:
        def setup_class(cls): cls.kept = tensor()
        def test_it(self): pass
    class TestWaitsForAProgram:
        def test_it(self): subprocess.run([sys.executable, "-c", ""])
    class TestLeavesAProgram:
        def test_it(self): self.child = subprocess.Popen([sys.executable, "-c", ""])
"""


def test_what_a_card_s_report_shows_ranks_and_labels_the_classes(project):
    backend = {"tinychip": {"import": str(CHECKOUT / "examples" / "tinychip.py")}}
    project.write({"testrunner.yaml": json.dumps({"backends": backend})}, test_a=MEASURED)
    project.run("--device", "tinychip", "--report-dir", "../runs/card").expect(0)
    found = json.loads(project.run("audit", "--json", "--fix", "--from", "../runs").stdout)
    (job,), classes = found["device_time"].values()
    assert job["seconds"] > job["wasted_seconds"] >= 0.5 and job["doubtful_seconds"]
    assert classes[0]["id"] == "test_a.py::TestSlow" and "ci_hardware" not in project.read(
        "test_a.py"
    )
    counts = {each["id"].partition("::")[2]: each["tests_on_host"] for each in classes}
    assert counts == {"TestSlow": 1, "TestQuick": 1, "TestUses": 1}

    project.run("--device", "cpu", "--report-dir", "../runs/cpu").expect(0)
    found = json.loads(project.run("audit", "--json", "--fix", "--from", "../runs").stdout)
    generic = [each["name"] for each in found["classes"] if each["kind"] == "generic"]
    assert generic == ["TestQuick", "TestSlow"]


def test_files_that_cannot_be_read_are_named(project):
    latin = "# coding: latin-1\nclass TestGr\xf6\xdfe:\n    def test_it(self): pass\n"
    project.write(
        {"test_a.py": latin.encode("latin-1"), "test_b.py": b"x = '\xff'"}, test_c="\ndef"
    )
    done = project.run("audit", "--json", "--fix", "--check").expect(1)
    assert "test_c.py: unreadable: line 1" in done.stderr
    found = json.loads(done.stdout)
    assert [(c["name"], c["kind"]) for c in found["classes"]] == [("TestGr\xf6\xdfe", "generic")]
    assert [each["file"] for each in found["unreadable"]] == ["test_b.py", "test_c.py"]
    assert found["unreadable"][1]["cause"] == "line 1: invalid syntax"
    known = {"test_b.py": ["unreadable"], "test_c.py::TestHidden": ["twice"]}
    project.write({"known.json": json.dumps({"schema": 1, "classes": known})})
    done = project.run("audit", "--baseline", "known.json", "--update-baseline").expect(1)
    assert "test_b.py: unreadable" not in done.stderr
    assert json.loads(project.read("known.json"))["classes"] == known
