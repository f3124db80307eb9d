"""Which label the evidence allows for the class `TestIt` of `test_a.py`."""

import itertools

import pytest

from testrunner import events
from testrunner.audit.census import Census
from testrunner.audit.codebase import Codebase
from testrunner.audit.labels import Labeller
from testrunner.audit.runs import Runs
from testrunner.ci.jobs import single
from testrunner.discovery.suite import Suite
from testrunner.metadata import Frequency
from testrunner.model.results import DeviceUse, ExitCode, Outcome, Result, Status
from testrunner.reporting.event_log import EventLog
from testrunner.selection import Job, LeftOut

pytestmark = pytest.mark.quick

CPU, CUDA, XPU = (Job(device=device) for device in ("cpu", "cuda", "xpu"))
CARDS = Job(device="cuda", device_count=4, hardware=("multi-device-specific",))
HEAD = "import os, sys, unittest, pytest, torch\nHAS = torch.cuda.is_available()\n"
HELPERS = """
    import torch, unittest
    def absent(): return not torch.cuda.is_available()
    def where(): return "cpu" if absent() else "cuda"
    def double(x): return x * 2
    gate = unittest.skipIf(absent(), "")
"""


def source(body="pass", top="", on_test="", on_class="", more="", base="unittest.TestCase"):
    test = f"    {on_test}\n    def test_it(self):\n        {body}\n    {more}"
    return f"{HEAD}{top}\n{on_class}\nclass TestIt({base}):\n{test}\n"


def plain(*args, **parts):
    """Without torch."""
    return source(*args, **parts).replace(HEAD, "import unittest, pytest\n")


@pytest.fixture
def rule(project, tmp_path):
    def rule(test_a, jobs=(CPU, CUDA, CARDS), reports=(), are_stated=True, **files):
        project.write(test_a=test_a, **{"helpers": HELPERS, **files})
        suite = Suite(project.path, project.path, (project.path / "test_a.py",))
        code = Codebase(suite)
        entries = Census(suite, code, ()).entries(suite.files, ())
        labeller = Labeller(code, list(map(single, jobs)), Runs(reports), are_stated)
        return labeller.rule(next(entry for entry in entries if entry.name == "TestIt"))

    return rule


@pytest.fixture
def report(tmp_path):
    numbers = itertools.count()

    def report(job, *more, shard=(1, 1), use="none", **outcomes):
        (directory := tmp_path / f"report-{next(numbers)}").mkdir()
        log = EventLog(directory / "events.jsonl")
        log(events.RunStarted(job, shard, "", {}, 1, 0, "", "", (), "", events.Recipe()))
        for name, outcome in outcomes.items():
            result = Result(
                f"test_a.py::TestIt::{name}", Outcome(outcome), device_use=DeviceUse(use)
            )
            log(events.TestFinished(1, "test_a.py", result))
        for event in (*more, events.RunFinished(Status.PASSED, ExitCode.PASSED, 0.0)):
            log(event)
        return str(directory)

    return report


def kind(decision):
    return decision.label and str(decision.label.hardware)


SELF_CONTAINED = {
    "arithmetic": plain("assert math.sqrt(4) == 2", "import math"),
    "a comment": plain("pass  # skip x.cuda()"),
    "a plain helper": plain("double(2)", "from sums import double"),
    "a script": plain() + "if __name__ == '__main__':\n    unittest.main()",
    "plain fixtures": plain(
        top="@pytest.fixture\ndef two(tmp_path): return 2",
        more="@pytest.mark.parametrize('n', [1])\n    def test_more(self, n, two, capsys): pass",
        base="",
    ),
    "PyTorch's harness": plain(
        top="from torch.testing._internal.common_utils import TestCase", base="TestCase"
    ),
}
NEEDS_MEASURING = {
    "torch": source(),
    "a helper that imports it": plain("double(2)", "from helpers import double"),
    "an import in the test": plain("from helpers import where; where()"),
    "an unknown library": plain(top="import odd"),
    "the environment": plain("x.to(os.environ['WHERE'])", "import os"),
    "a file": plain("x.to(open('where').read())"),
    "a skip": plain(on_test="@unittest.skipIf(f(), '')"),
    "a project's mark": plain(on_test="@pytest.mark.heavy"),
    "a plugin's fixture": plain(more="def test_more(self, odd): pass"),
}
# No report makes up for these.
DOUBTFUL = {
    "added tests": source() + "setattr(TestIt, 'test_b', f)",
    "a subclass": source() + "class TestB(TestIt):\n    def test_b(self): x.cuda()",
    "a second definition": source() + source(),
    "a computed label": source(top="class B: ci_hardware = f()", base="B"),
    "a stream": source("torch.cuda.Stream()"),
    "a branch for a card": source("if torch.cuda.is_available(): f()"),
    "a test that no report has": source(more="def test_new(self): pass"),
}
DOUBTFUL_BY_ANOTHER_FILE = {
    "a subclass": {"test_b": "from test_a import TestIt as B\nclass TestB(B): pass"},
    "a subclass by its module": {"test_b": "import test_a\nclass TestB(test_a.TestIt): pass"},
    "a subclass by two stars": {
        "between": "from test_a import *",
        "test_b": "from between import *\nclass TestB(TestIt): pass",
    },
    "a subclass by a string": {"test_b": "m = importlib.import_module('test_a')"},
    "a file that runs it too": {"test_b": "from test_a import *"},
    "a file that cannot be parsed": {"test_b": "from test_a import"},
}
SKIPS_ON_THE_CPU = source("if absent(): self.skipTest('')", "from helpers import absent")


@pytest.fixture
def unused(report):
    """The class has passed everywhere, and has not used the card."""
    return [report(job, test_it="passed") for job in (CPU, CUDA)]


@pytest.fixture
def only_on_cuda(report):
    return [report(CPU, test_it="skipped"), report(CUDA, test_it="passed", use="some")]


@pytest.mark.parametrize("name", SELF_CONTAINED)
def test_a_file_that_cannot_reach_a_device_needs_no_report(rule, name):
    decision = rule(SELF_CONTAINED[name], sums="def double(x): return x * 2")
    assert kind(decision) == "generic", decision.reason


@pytest.mark.parametrize("name", NEEDS_MEASURING)
def test_any_other_does(rule, name):
    assert rule(NEEDS_MEASURING[name]).reason.startswith("no report shows it on a card, and ")


@pytest.mark.parametrize("file", ["conftest", "__init__"])
def test_so_does_one_below_a_file_that_can(rule, file):
    assert f"{file}.py imports torch" in rule(plain(), **{file: "import torch"}).reason


def test_a_report_overrules_the_source(rule, report):
    assert "did not pass" in rule(plain(), reports=[report(CPU, test_it="skipped")]).reason
    assert not rule(plain(), reports=[report(CUDA, test_it="passed", use="some")]).label


def test_a_class_that_has_not_used_the_card_and_passes_on_the_cpu_is_generic(rule, unused):
    text = source("super(TestIt, self).f()") + "instantiate_parametrized_tests(TestIt)"
    assert kind(rule(text, reports=unused)) == "generic"
    assert "passing on the CPU" in rule(text, reports=unused[1:]).reason
    assert "no report shows it on a card" in rule(text, reports=unused[:1]).reason


@pytest.mark.parametrize(
    ("use", "words"),
    [("some", "has used the card"), ("processes", "started a process"), ("unknown", "not counted")],
)
def test_any_card_that_it_may_have_used_is_a_doubt(rule, report, unused, use, words):
    assert words in rule(source(), reports=[*unused, report(XPU, test_it="passed", use=use)]).reason


def test_every_test_of_the_card_has_to_pass_on_the_cpu(rule, report):
    on_card = report(CUDA, test_it_a="passed", test_it_b="passed")
    for on_cpu in ({"test_it_b": "skipped"}, {"test_it_b": "failed"}, {}):
        assert not rule(
            source(), reports=[on_card, report(CPU, test_it_a="passed", **on_cpu)]
        ).label


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubt_leaves_the_class(rule, unused, name):
    decision = rule(DOUBTFUL[name], reports=unused)
    assert kind(decision) != "generic" and decision.reason


@pytest.mark.parametrize("name", DOUBTFUL_BY_ANOTHER_FILE)
def test_a_doubt_from_a_file_that_is_not_audited(rule, unused, name):
    assert not rule(source(), reports=unused, **DOUBTFUL_BY_ANOTHER_FILE[name]).label


def test_each_stated_job_that_it_leaves_has_to_be_measured(rule, unused):
    jobs = (CPU, CUDA, XPU)
    assert "out of all tests on xpu" in rule(source(), jobs, unused).reason
    assert kind(rule(source(), jobs, unused, are_stated=False)) == "generic"


def test_some_job_must_run_the_label(rule, only_on_cuda):
    assert "would be in no job" in rule(plain(), jobs=[CUDA]).reason
    assert "would be in no job" in rule(SKIPS_ON_THE_CPU, [CPU], only_on_cuda).reason
    narrowed = Job("old", "cpu", 2, hardware=("unclassified",))
    assert "out of old on cpu" in rule(plain(), jobs=[CPU, narrowed]).reason


def test_only_a_whole_run_on_a_named_device_is_evidence(rule, report, unused):
    for job, other in ((CPU, unused[1]), (CUDA, unused[0])):
        for weak in (
            report(Job(), test_it="passed"),
            report(job, shard=(1, 2), test_it="passed"),
            report(job, events.UnitSelected(1, {LeftOut.DESELECTED: 1}, ()), test_it="passed"),
            report(job, events.UnitFinished(1, events.MERGE, error="missing"), test_it="passed"),
        ):
            assert not rule(source(), reports=[weak, other]).label


def test_reports_show_which_cards_a_class_needs(rule, report):
    text, on_cuda = SKIPS_ON_THE_CPU, report(CUDA, test_it="passed")
    both = [report(CPU, test_it="skipped"), on_cuda]
    assert kind(rule(text, reports=both)) == "device-specific:cuda"
    assert not rule(text, reports=[report(CPU, test_it="failed"), on_cuda]).label
    assert "out of all tests on xpu" in rule(text, (CPU, CUDA, XPU), both).reason
    everywhere = [*both, report(XPU, test_it="passed")]
    assert kind(rule(text, (CPU, CUDA, XPU), everywhere)) == "device-specific:cuda,xpu"
    periodic = Job("periodic", "cuda", frequencies=(Frequency.PERIODIC_DAILY,))
    assert not rule(text, reports=[both[0], report(periodic, test_it="passed")]).label


def test_reports_show_that_a_class_needs_several_cards(rule, report):
    text = source(on_class="@unittest.skipUnless(HAS, '')", on_test="@pytest.mark.multigpu")
    reports = [
        report(CARDS, test_it="passed"),
        *(report(j, test_it="skipped") for j in (CPU, CUDA)),
    ]
    assert kind(rule(text, reports=reports)) == "multi-device-specific:cuda"
    assert not rule(text, reports=[*reports, report(CUDA, test_it="passed")]).label


def test_reports_show_that_a_class_takes_any_device(rule, report):
    text = source("torch.ones(1, device=testrunner.current_device())", "import testrunner")
    reports = [report(job, test_it="passed") for job in (CPU, CUDA)]
    assert kind(rule(text, reports=reports)) == "device-generic"
    assert not rule(text, reports=reports[:1]).label


KINDS = "import enum\nKind = enum.Enum('Kind', 'GENERIC CPU')"


def labelled_by(statement, value):
    return f"{statement}\nclass TestOld:\n    hw_classification = {value}"


@pytest.mark.parametrize(
    ("statement", "value"),
    [
        ("from kinds import Kind", "Kind.{}"),
        ("from .kinds import Kind as K", "K.{}"),
        ("from . import kinds", "kinds.Kind.{}"),
        ("import kinds", "kinds.Kind.{}"),
        ("from torch.testing._internal.common_utils import Kind", "Kind.{}"),
        ("", '"{}"'),
    ],
)
def test_the_checkouts_spelling(rule, unused, statement, value):
    others = {
        "reports": unused,
        "kinds": KINDS,
        "test_b": labelled_by(statement, value.format("CPU")),
    }
    label = rule(source(), **others).label
    assert label.statement == f"hw_classification = {value.format('GENERIC')}"
    assert label.needs == statement
    assert rule(source(top=statement), **others).label.needs == ""


def test_no_label_is_written_that_pytorchs_linter_refuses(rule, unused, only_on_cuda):
    statement = "from torch.testing._internal.common_utils import HardwareClassification"
    old = labelled_by(statement, "HardwareClassification.CPU")
    assert rule(plain(), test_b=old).label.statement.endswith("HardwareClassification.GENERIC")
    parametrized = source(on_test='@parametrize("device", [])').replace("(self)", "(self, device)")
    for text, reports, words in (
        (SKIPS_ON_THE_CPU, only_on_cuda, 'globals(), only_for="cuda")'),
        (source("torch.cuda.empty_cache()"), unused, "refuses torch.cuda.empty_cache()"),
        (parametrized, unused, "takes no device parameter"),
    ):
        decision = rule(text, reports=reports, test_b=old)
        assert not decision.label and words in decision.reason


def test_a_label_that_the_spelling_cannot_hold(rule, unused, only_on_cuda):
    old = labelled_by("from kinds import Kind", "Kind.CPU")
    for text, reports in (
        (SKIPS_ON_THE_CPU, only_on_cuda),
        (source(top="Kind = 1"), unused),
        (source() + old, unused),
    ):
        decision = rule(text, reports=reports, kinds=KINDS, test_b=old)
        assert "no hw_classification shows how" in decision.reason
