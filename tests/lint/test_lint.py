import json
import os
import re
import sys
import textwrap

import pytest
import yaml
from harness import CHECKOUT

from testrunner.lint.linter import Linter

HEADER = """\
import contextlib, logging, os, sys, unittest, warnings
from unittest import mock
import numpy as np
import pytest
import torch
"""

# A comment gives the code that its line must get. No other line may get one.
SAMPLES = {
    "aliases": """
        from os import environ as env
        from torch import set_default_dtype as use
        from torch._inductor import config
        import torch.backends.cudnn as dnn
        log = logging.getLogger("mine")

        def test_it():
            use(torch.float64)  # GS001
            env["A"] = "1"  # GS001
            env.setdefault("B", "1")  # GS001
            dnn.benchmark = True  # GS001
            config.triton.cudagraphs = True  # GS001
            backend = torch.backends.cuda.matmul
            backend.allow_tf32 = True  # GS001
            log.setLevel(10)  # GS001
            np.seterr(all="raise")  # GS001
            sys.modules["stub"] = None  # GS001
            torch.nn.functional.gelu = print  # GS005
            setattr(os, "getcwd", print)  # GS005
        """,
    "shadows_and_queries": """
        def test_it(os, tmp_path):
            os.environ["A"] = "1"
            torch = mock.Mock()
            torch.set_default_dtype(1)
            path = list(sys.path)
            path.append("x")

        def test_asking():
            torch.backends.cuda.preferred_linalg_library()
            torch._dynamo.config.get_config_copy()
            torch.manual_seed(0)
            warnings.simplefilter("error")
            with pytest.raises(TypeError):
                torch.set_default_dtype(torch.int8)
        """,
    "with": """
        @contextlib.contextmanager
        def on_one_core():
            old = torch.get_num_threads()
            try:
                yield
            finally:
                torch.set_num_threads(old)

        @torch.set_grad_enabled(False)
        def test_it():
            with torch.autograd.set_detect_anomaly(True), mock.patch.dict(os.environ):
                os.environ["A"] = "1"
                torch.set_default_device("meta")  # GS001
            with on_one_core():
                torch.set_num_threads(1)
                torch.set_flush_denormal(True)  # GS001
            with torch._dynamo.config.patch(verbose=True):
                torch._dynamo.config.verbose = False
                torch._dynamo.config.suppress_errors = True  # GS001
            with torch.autocast("cpu", dtype=torch.bfloat16):
                torch.set_default_dtype(torch.float64)  # GS001

        def test_later():
            mode = torch.set_grad_enabled(False)
            with mode:
                pass
            os.environ["B"] = "1"  # GS001
        """,
    "finally": """
        def test_safe():
            old = torch.get_default_dtype()
            torch.set_default_dtype(torch.float64)
            try:
                os.environ["A"] = os.environ["B"] = "1"  # GS001
            finally:
                torch.set_default_dtype(old)
                del os.environ["A"]

        def test_after_the_finally():
            try:
                os.chdir("a")
            finally:
                os.chdir("..")
            os.chdir("b")  # GS001

        def test_unsafe():
            old = torch.get_num_threads()
            torch.set_num_threads(1)  # GS002
            assert work()
            torch.set_num_threads(old)
        """,
    "cleanups": """
        class TestIt(unittest.TestCase):
            def keep_directory(self):
                self.addCleanup(os.chdir, os.getcwd())

            def test_direct(self):
                self.addCleanup(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float64)
                os.environ["A"] = "1"
                self.addCleanup(os.environ.pop, "A")
                os.environ["B"] = "1"  # GS001
                sys.path.insert(0, "x")
                self.addCleanup(lambda: sys.path.remove("x"))
                self.keep_directory()
                os.chdir("/")
                warnings.simplefilter("error")  # GS001

            def test_handles(self):
                handle = torch.nn.modules.module.register_module_forward_hook(print)
                self.addCleanup(handle.remove)
                patcher = mock.patch("os.getcwd")
                patcher.start()
                self.addCleanup(patcher.stop)
                self.enterContext(mock.patch.dict(os.environ))
                os.environ["C"] = "1"

            def test_never_ended(self):
                mock.patch.object(os, "getcwd").start()  # GS004
                torch.no_grad().__enter__()  # GS004
                torch.nn.modules.module.register_module_forward_hook(print)  # GS001
        """,
    "teardowns": """
        def setUpModule():
            sys.path.append("x")
            logging.disable(50)  # GS001

        def tearDownModule():
            sys.path.remove("x")

        class Base(unittest.TestCase):
            def tearDown(self):
                torch.set_grad_enabled(True)
                torch._dynamo.config.load_config(self.saved)

        class Mixin:
            def test_mixed_in(self):
                torch.set_grad_enabled(False)

        class TestIt(Mixin, Base):
            @classmethod
            def setUpClass(cls):
                torch.set_num_threads(1)
                torch.use_deterministic_algorithms(True)  # GS001

            @classmethod
            def tearDownClass(cls):
                torch.set_num_threads(2)

            def test_it(self):
                torch.set_grad_enabled(False)
                torch._dynamo.config.verbose = True
                torch.cuda.set_device(0)
                torch.set_num_threads(3)  # GS001

        class TestOther(unittest.TestCase):
            def setUp(self):
                torch.set_grad_enabled(False)  # GS001
        """,
    "fixtures": """
        @pytest.fixture
        def double():
            torch.set_default_dtype(torch.float64)
            os.environ["A"] = "1"  # GS001
            yield
            torch.set_default_dtype(torch.float32)

        @pytest.fixture
        def model(double):
            return 1

        def test_with(model, monkeypatch):
            torch.set_default_dtype(torch.float16)
            monkeypatch.setenv("B", "1")
            os.environ["B"] = "2"

        def test_without():
            torch.set_default_dtype(torch.float16)  # GS001
        """,
    "helpers": """
        def careless():
            torch.set_grad_enabled(False)  # GS001
            careless()

        def looked_after():
            torch.set_num_threads(1)

        def in_a_child():
            os.environ["RANK"] = "0"

        def test_it():
            careless()
            spawn(in_a_child)
            try:
                looked_after()
            finally:
                torch.set_num_threads(2)

        def test_again():
            careless()
        """,
    "import": """
        torch.set_default_dtype(torch.float64)  # GS003
        sys.path.insert(0, "tools")
        import tool
        sys.path.remove("tools")
        torch.library.define("ns::op", "() -> ()")

        class TestIt:
            os.environ["A"] = "1"  # GS003

        if __name__ == "__main__":
            torch.set_num_threads(1)
        """,
    "noqa": """
        def test_it():
            os.environ["A"] = "1"  # noqa
            os.environ["B"] = "1"  # NOQA: E501, gs001
            os.environ["C"] = "1"  # noqa: E501  # GS001
            torch.set_num_threads(
                1
            )  # noqa: GS001
        """,
}
LEAKY = "import os\n\ndef test_it():\n    os.environ['A'] = '1'\n"


def findings(run):
    return [re.match(r"(.*):(\d+):(\d+): (\w+) (.*)", line).groups() for line in run.lines]


@pytest.mark.parametrize("name", SAMPLES)
def test_exactly_the_marked_lines_are_found(project, name):
    source = HEADER + textwrap.dedent(SAMPLES[name])
    lines = enumerate(source.splitlines(), 1)
    marked = [(n, line[-5:]) for n, line in lines if re.search(r"# GS\d+$", line)]
    run = project.write(test_a=source).run("lint").expect(1 if marked else 0)
    assert [(int(line), code) for _, line, _, code, _ in findings(run)] == marked


@pytest.mark.quick
@pytest.mark.skipif(sys.version_info < (3, 11), reason="`except*` is new in Python 3.11")
def test_a_finally_after_except_star_restores(tmp_path):
    source = """
        def test_it():
            os.environ["A"] = "1"
            try: pass
            except* OSError: pass
            finally: del os.environ["A"]
    """
    (path := tmp_path / "test_a.py").write_text(HEADER + textwrap.dedent(source))
    assert Linter(pytest.fail).findings(path, is_named=True) == []


def test_a_finding_has_its_place_and_the_scoped_alternative(project):
    project.write({"tests/test_a.py": "import torch\ndef test_é(): torch.set_grad_enabled(False)"})
    ((file, line, column, _, message),) = findings(project.run("lint").expect(1))
    assert (file, line, column) == ("tests/test_a.py", "2", "15")
    assert "with torch.no_grad()" in message


def test_a_conftest_adds_state_and_fixtures(project):
    project.write(
        conftest="""
        import os, mylib, pytest, testrunner
        os.environ["SHARED"] = "1"
        testrunner.register_state(
            "mode", mylib.mode, mylib.set_mode, setters=["mylib.set_mode"], advice="use mode()"
        )
        @pytest.fixture(autouse=True)
        def directory():
            old = os.getcwd()
            yield
            os.chdir(old)
        """,
        test_a="import os, mylib\ndef test_it():\n  os.chdir('/')\n  mylib.set_mode(1)",
        mylib="import os\nos.environ['NOT_A_TEST'] = '1'",
    )
    ((file, line, _, _, message),) = findings(project.run("lint").expect(1))
    assert (file, line) == ("test_a.py", "4")
    assert message.endswith("use mode()")


def test_a_baseline_survives_moved_lines_and_lets_nothing_new_through(project):
    project.write({"testrunner.yaml": "lint_baseline: known.json"}, test_a=LEAKY, test_b=LEAKY)
    assert "known.json" in project.run("lint").expect(2).stderr
    project.run("lint", "--update-baseline").expect(0)
    project.write(test_a="# moved\n" + LEAKY)
    assert "2 in the baseline" in project.run("lint").expect(0).stderr
    project.write(test_a=LEAKY + "    os.environ['B'] = '1'")
    assert [f[:2] for f in findings(project.run("lint").expect(1))] == [("test_a.py", "5")]

    project.write(test_a="")
    project.run("lint", "test_a.py", "--update-baseline").expect(0)
    assert json.loads(project.read("known.json")) == {
        "schema": 1,
        "findings": {"test_b.py": ["GS001 test_it: os.environ['A']"]},
    }


def test_annotations_keep_the_users_text_as_text(project):
    project.write({"a,b/test_a.py": LEAKY.replace("'A'", "'100%'")})
    (line,) = project.run("lint", "--format", "github").expect(1).lines
    assert line.startswith("::error file=a%2Cb/test_a.py,line=4,col=5,title=GS001::")
    assert "'100%25'" in line


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\xef\xbb\xbf" + LEAKY.replace("\n", "\r\n").encode(), "4:5: GS001"),
        (b"# coding: latin-1\n# \xe9\n" + LEAKY.encode(), "6:5: GS001"),
        (b"x = 1\ndef (:\n", "2:5: GS000"),
        (b"\n\n\n# \xff\n", "4:1: GS000"),
        (b"\0", "1:1: GS000"),
        (b"x = " + b"1 + " * 50_000 + b"1", "1:1: GS000"),
    ],
    ids=["windows", "latin-1", "syntax", "bytes", "nul", "deep"],
)
def test_files_as_people_save_them(project, content, expected):
    run = project.write({"test_a.py": content}).run("lint").expect(1)
    assert run.stdout.startswith(f"test_a.py:{expected}")


def test_a_missing_path_is_an_error(project):
    assert "nowhere.py" in project.run("lint", "nowhere.py").expect(2).stderr


def test_the_pre_commit_hook_runs_the_command_on_test_files(project):
    (hook,) = yaml.safe_load((CHECKOUT / ".pre-commit-hooks.yaml").read_text())
    names = ["test_a.py", "a/b_test.py", "a/conftest.py", "a/library.py", "contest_a.py"]
    chosen = [name for name in names if re.search(hook["files"], name)]
    assert chosen == names[:3]
    project.write(dict.fromkeys(names, LEAKY))
    run = project.run(*hook["entry"].split()[1:], *chosen).expect(1)
    assert [finding[0] for finding in findings(run)] == chosen


def test_lint_does_not_wait_on_a_named_pipe(project):
    project.write(test_a="def test_it(): pass")
    os.mkfifo(project.path / "test_pipe.py")
    project.run("lint").expect(0)
    assert "not a regular file" in project.run("lint", "test_pipe.py").expect(1).stdout
