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
from testrunner.model import ExitCode, Outcome, Result, Status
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


@pytest.fixture
def rule(project, tmp_path):
    def rule(test_a, jobs=(CPU, CUDA, CARDS), reports=(), **files):
        project.write(test_a=test_a, **{"helpers": HELPERS, **files})
        suite = Suite(project.path, project.path, (project.path / "test_a.py",))
        code = Codebase(suite)
        entries = Census(suite, code, ()).entries(suite.files, ())
        labeller = Labeller(code, list(map(single, jobs)), Runs(reports))
        return labeller.rule(next(entry for entry in entries if entry.name == "TestIt"))

    return rule


@pytest.fixture
def report(tmp_path):
    numbers = itertools.count()

    def report(job, *more, shard=(1, 1), **outcomes):
        (directory := tmp_path / f"report-{next(numbers)}").mkdir()
        log = EventLog(directory / "events.jsonl")
        log(events.RunStarted(job, shard, "", {}, 1, 0, "", "", (), "", events.Recipe()))
        for name, outcome in outcomes.items():
            result = Result(f"test_a.py::TestIt::{name}", Outcome(outcome))
            log(events.TestFinished(1, "test_a.py", result))
        for event in (*more, events.RunFinished(Status.PASSED, ExitCode.PASSED, 0.0)):
            log(event)
        return str(directory)

    return report


def kind(ruling):
    return ruling.label and str(ruling.label.hardware)


GENERIC = {
    "tensors": source("assert torch.nn.functional.relu(torch.ones(2)).to('cpu').sum() == 2"),
    "a comment": source("'''No cuda.'''  # x.cuda()"),
    "a plain helper": source("double(2)", "from helpers import double"),
    "a plain helper from a star": source("double(2)", "from helpers import *"),
    "a gated neighbour": source(top="@unittest.skipUnless(HAS, '')\nclass TestB: pass"),
    "a parameter with a gate's name": source(more="def f(self, HAS): return HAS"),
    "a script": source() + "if __name__ == '__main__':\n    unittest.main()",
    "plain fixtures": source(
        top="@pytest.fixture\ndef two(tmp_path): return 2",
        more="@pytest.mark.parametrize('n', [1])\n    def test_more(self, n, two, capsys): pass",
        base="",
    ),
    "PyTorch's harness": source(
        top="from torch.testing._internal.common_utils import TestCase", base="TestCase"
    ),
}
SETS_DEFAULT = "torch.set_default_device(where())"
DOUBTFUL = {
    "a default": source("torch.ones(1).to(D)", "D = 'cuda' if HAS else 'cpu'"),
    "a default argument": source(more="def f(self, HAS=HAS): return HAS"),
    "an imported default": source("x.to(helpers.where())", "import helpers"),
    "a renamed import": source("x.to(w())", "from helpers import where as w"),
    "a star": source("x.to(where())", "from helpers import *"),
    "an import in the test": source("from helpers import where; where()"),
    "a card's number": source("torch.ones(1).to(0)"),
    "a place from a file": source("torch.ones(1).to(open('where').read())"),
    "a renamed part of torch": source("d = torch.distributed; d.init_process_group()"),
    "a job's device": source("torch.ones(1).chip()"),
    "a skip in the body": source("if absent(): self.skipTest('')", "from helpers import absent"),
    "a silent return": source("if not HAS: return"),
    "a set-up": source(more="def setUp(self): assert HAS"),
    "one gated test": source(more="@unittest.skipUnless(HAS, '')\n    def test_b(self): pass"),
    "a guarded helper": source("self.f()", more="def f(self): x.is_cuda and torch.cuda.init()"),
    "a base": source(top="class Base:\n    def setup_class(cls): assert HAS", base="Base"),
    "a metaclass": source(top="class M(type): ok = HAS", base="unittest.TestCase, metaclass=M"),
    "a replaced base": source(top="B = unittest.TestCase\nif not HAS: B = object", base="B"),
    "a conditional import": source("f()", "if HAS:\n    from math import sin as f"),
    "an optional import": source("f(OK)", "try:\n    import odd\n    OK = 1\nexcept: OK = 0"),
    "an unknown library": source("odd.f()", "import odd"),
    "a library that the file needs": source(top="import odd"),
    "the environment": source("x.to(os.environ['WHERE'])"),
    "a program": source("subprocess.run(['probe'])", "import subprocess"),
    "torch's other parts": source("torch.distributed.init_process_group()"),
    "a computed name": source("getattr(torch, name)"),
    "a skipped module": source(top="if not HAS: raise unittest.SkipTest()"),
    "importorskip": source(top="odd = pytest.importorskip('odd')"),
    "a module's set-up": source(top="def setUpModule(): assert HAS"),
    "a global": source("f(D)", "D = 0\ndef pick():\n    global D\n    D = HAS"),
    "a default device": source(top=f"from helpers import where\n{SETS_DEFAULT}"),
    "a stored default device": source(top=f"from helpers import where\nold = {SETS_DEFAULT}"),
    "a gated script": source() + "if __name__ == '__main__':\n    if HAS: unittest.main()",
    "a fixture": source(
        top="@pytest.fixture\ndef a(): return HAS\n@pytest.fixture\ndef b(a): pass",
        more="def test_more(self, b): pass",
    ),
    "a plugin's fixture": source(more="def test_more(self, odd): pass"),
    "a plugin's fixture beside parameters": source(
        more="@pytest.mark.parametrize('n', [1])\n    def test_more(self, n, odd): pass"
    ),
    "an inner class's fixture": source(more="class TestIn:\n        def test_it(self, odd): pass"),
    "a project's mark": source(on_test="@pytest.mark.heavy"),
    "another skip": source(on_test="@unittest.skipIf(sys.platform == 'win32', '')"),
    "added tests": source() + "setattr(TestIt, 'test_b', f)",
    "a subclass": source() + "class TestB(TestIt):\n    def test_b(self): x.cuda()",
    "a second definition": source() + source(),
    "a computed label": source(top="class B: ci_hardware = f()", base="B"),
    "a gate that needs more": source(on_class="@unittest.skipIf(not HAS and os.sep, '')"),
    "a gate against cards": source(on_class="@unittest.skipIf(HAS, '')"),
    "a gate for two devices": source(on_class="@unittest.skipUnless(HAS or X, '')", top="X = f()"),
    "a gate that only has the name": source(
        top="TEST_CUDA = True", on_class="@unittest.skipUnless(TEST_CUDA, 'cuda')"
    ),
    "a gate that is set again": source(top="HAS |= f()", on_class="@unittest.skipUnless(HAS, '')"),
    "a gate that the class hides": source(on_test="HAS = 1\n    @unittest.skipUnless(HAS, '')"),
    "a gate that pytest ignores": source(on_class="@unittest.skipUnless(HAS, '')", base=""),
    "a gate on a faked card": source(
        top="torch.cuda.is_available = lambda: True",
        on_class="@unittest.skipUnless(torch.cuda.is_available(), '')",
    ),
    "a gate and an inherited test": source(
        top="class B:\n    def test_b(self): pass",
        on_test="@unittest.skipUnless(HAS, '')",
        base="B",
    ),
    "a gate and several cards": source(
        on_class="@unittest.skipUnless(HAS, '')", on_test="@pytest.mark.multigpu"
    ),
}
AUTOUSE = "import pytest, helpers\n@pytest.fixture(autouse=True)\ndef a(): helpers.absent()"
DOUBTFUL_BY_ANOTHER_FILE = {
    "an autouse fixture": {"conftest": AUTOUSE},
    "a plugin": {"conftest": "pytest_plugins = ['plugin']", "plugin": AUTOUSE},
    "a hook": {"conftest": "import helpers\ndef pytest_ignore_collect(): return helpers.absent()"},
    "a package": {"__init__": "import helpers\nassert not helpers.absent()"},
    "a subclass": {"test_b": "from test_a import TestIt as B\nclass TestB(B): pass"},
    "a subclass by its module": {"test_b": "import test_a\nclass TestB(test_a.TestIt): pass"},
    "a subclass by two stars": {
        "between": "from test_a import *",
        "test_b": "from between import *\nclass TestB(TestIt): pass",
    },
    "a subclass by a string": {"test_b": "m = importlib.import_module('test_a')"},
    "a file that runs it on a card": {"test_b": f"from test_a import *\n{SETS_DEFAULT}"},
    "a file that cannot be parsed": {"test_b": "from test_a import"},
}
CUDA_ONLY = {
    "on the class": source(on_class="@unittest.skipIf(not HAS or os.sep, '')"),
    "on each test": source(on_test="@unittest.skipUnless(torch.cuda.device_count() > 0, '')"),
    "on the module": source(top="pytestmark = [pytest.mark.skipif(not HAS, reason='')]"),
    "imported": source(top="import helpers", on_test="@helpers.gate"),
}


@pytest.mark.parametrize("name", GENERIC)
def test_a_class_that_cannot_reach_a_device_is_generic(rule, name):
    assert kind(ruling := rule(GENERIC[name])) == "generic", ruling.reason


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubt_leaves_the_class(rule, name):
    ruling = rule(DOUBTFUL[name], jobs=(CPU, CUDA, CARDS, Job(device="chip")))
    assert not ruling.label
    assert ruling.reason


@pytest.mark.parametrize("name", DOUBTFUL_BY_ANOTHER_FILE)
def test_a_doubt_from_a_file_that_is_not_audited(rule, name):
    assert not rule(source(), **DOUBTFUL_BY_ANOTHER_FILE[name]).label


def test_an_imported_module_can_stop_the_file(rule):
    ruling = rule(source(top="import guard"), guard="import helpers\nassert not helpers.absent()")
    assert ruling.reason.startswith("it may use a device (")
    assert ruling.reason.endswith("helpers.py:2)")


@pytest.mark.parametrize("name", CUDA_ONLY)
def test_a_skip_that_holds_without_cuda(rule, name):
    assert kind(ruling := rule(CUDA_ONLY[name])) == "device-specific:cuda", ruling.reason


def test_some_job_must_run_the_label(rule):
    assert "would be in no job" in rule(source(), jobs=[CUDA]).reason
    assert "would be in no job" in rule(CUDA_ONLY["imported"], jobs=[CPU]).reason
    narrowed = Job("old", "cpu", 2, hardware=("unclassified",))
    assert "out of old on cpu" in rule(source(), jobs=[CPU, narrowed]).reason


def test_a_pass_on_the_cpu_settles_a_skip_but_no_device(rule, report):
    passed, skips = [report(CPU, test_it="passed")], DOUBTFUL["another skip"]
    assert kind(rule(skips, reports=passed)) == "generic"
    assert not rule(DOUBTFUL["a silent return"], reports=passed).label
    assert not rule(skips + "    def test_new(self): pass", reports=passed).label
    assert not rule(skips, reports=passed, test_b="from test_a import TestIt").label


def test_only_a_whole_run_on_a_named_device_is_evidence(rule, report):
    for weak in (
        report(Job(), test_it="passed"),
        report(CPU, shard=(1, 2), test_it="passed"),
        report(CPU, events.UnitSelected(1, {LeftOut.DESELECTED: 1}, ()), test_it="passed"),
        report(CPU, events.UnitFinished(1, events.MERGE, error="missing"), test_it="passed"),
        report(CPU, test_it_a="passed", test_it_b="skipped"),
    ):
        assert not rule(DOUBTFUL["another skip"], reports=[weak]).label


def test_a_report_overrules_the_source(rule, report):
    assert "did not pass" in rule(source(), reports=[report(CPU, test_it="skipped")]).reason
    gated = CUDA_ONLY["imported"]
    assert "has passed" in rule(gated, reports=[report(CPU, test_it="passed")]).reason


def test_reports_show_which_cards_a_class_needs(rule, report):
    text, on_cuda = DOUBTFUL["a skip in the body"], report(CUDA, test_it="passed")
    both = [report(CPU, test_it="skipped"), on_cuda]
    assert kind(rule(text, reports=both)) == "device-specific:cuda"
    assert not rule(text, reports=[report(CPU, test_it="failed"), on_cuda]).label
    assert "out of all tests on xpu" in rule(text, (CPU, CUDA, XPU), both).reason
    everywhere = [*both, report(XPU, test_it="passed")]
    assert kind(rule(text, (CPU, CUDA, XPU), everywhere)) == "device-specific:cuda,xpu"
    periodic = Job("periodic", "cuda", frequencies=(Frequency.PERIODIC_DAILY,))
    assert not rule(text, reports=[both[0], report(periodic, test_it="passed")]).label


def test_reports_show_that_a_class_needs_several_cards(rule, report):
    text = DOUBTFUL["a gate and several cards"]
    reports = [report(CARDS, test_it="passed"), report(CUDA, test_it="skipped")]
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
def test_the_checkouts_spelling(rule, statement, value):
    others = {"kinds": KINDS, "test_b": labelled_by(statement, value.format("CPU"))}
    label = rule(source(), **others).label
    assert label.statement == f"hw_classification = {value.format('GENERIC')}"
    assert label.needs == statement
    assert rule(source(top=statement), **others).label.needs == ""


def test_no_label_is_written_that_pytorchs_linter_refuses(rule):
    statement = "from torch.testing._internal.common_utils import HardwareClassification"
    old = labelled_by(statement, "HardwareClassification.CPU")
    assert rule(source(), test_b=old).label.statement.endswith("HardwareClassification.GENERIC")
    ruling = rule(CUDA_ONLY["imported"], test_b=old)
    assert not ruling.label and 'globals(), only_for="cuda")' in ruling.reason


def test_a_label_that_the_spelling_cannot_hold(rule):
    old = labelled_by("from kinds import Kind", "Kind.CPU")
    for text in (CUDA_ONLY["imported"], source(top="Kind = 1"), source() + old):
        assert "no hw_classification shows how" in rule(text, kinds=KINDS, test_b=old).reason
