"""Each kind of state, leaked by one test and looked at by the next."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PRELUDE = """
import colorsys, decimal, gc, io, logging, mimetypes, multiprocessing
import os, random, signal, socket, sys, tempfile
from unittest import mock
import numpy as np
import torch, torch._dynamo, torch._inductor.config
import torch.distributed as dist
from torch.utils import _pytree, _python_dispatch
import helper, options

B = torch.backends
TABLE = {"a": [1]}
class Holder:
    value = 1
class Dispatch(_python_dispatch.TorchDispatchMode):
    def __torch_dispatch__(self, f, types, args=(), kwargs=None): return f(*args, **kwargs or {})
class Function(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, f, types, args=(), kwargs=None): return f(*args, **kwargs or {})
def own(*args): return None
"""

# A word of the leak's name: what leaks it, and an expression that tells whether it is still there.
LEAKS = {
    "default_dtype": ("torch.set_default_dtype(torch.float64)", "torch.ones(1).dtype"),
    "default_device": ("torch.set_default_device('meta')", "torch.ones(1).device"),
    "is_grad_enabled": ("torch.set_grad_enabled(False)", "torch.is_grad_enabled()"),
    "anomaly": ("torch.autograd.set_detect_anomaly(True)", "torch.is_anomaly_enabled()"),
    "deterministic_algorithms": (
        "torch.use_deterministic_algorithms(True, warn_only=True)",
        "torch.get_deterministic_debug_mode(), torch._inductor.config.deterministic",
    ),
    "dual level": (
        "torch.autograd.forward_ad.enter_dual_level()",
        "torch.autograd.forward_ad._current_level",
    ),
    "num_threads": ("torch.set_num_threads(3)", "torch.get_num_threads()"),
    "autocast_enabled": (
        "torch.autocast('cpu').__enter__()",
        "(torch.ones(1, 1) @ torch.ones(1, 1)).dtype",
    ),
    "dispatch mode": ("Dispatch().__enter__()", "_python_dispatch.is_in_torch_dispatch_mode()"),
    "function mode": ("Function().__enter__()", "torch._C._len_torch_function_stack()"),
    "saved tensor": (
        "torch.autograd.graph.saved_tensors_hooks(own, own).__enter__()",
        "torch._C._autograd._top_saved_tensors_default_hooks(True)",
    ),
    "print options": ("torch.set_printoptions(precision=1)", "str(torch.ones(1) / 3)"),
    "precision": ("B.cuda.matmul.allow_tf32 = True", "torch.get_float32_matmul_precision()"),
    "tf32": ("B.mkldnn.conv.fp32_precision = 'bf16'", "B.mkldnn.conv.fp32_precision"),
    "fp16_reduced": (
        "B.cuda.matmul.allow_fp16_reduced_precision_reduction = False",
        "B.cuda.matmul.allow_fp16_reduced_precision_reduction",
    ),
    "cudnn.benchmark": ("B.cudnn.benchmark = True", "B.cudnn.benchmark"),
    "flash": ("B.cuda.enable_flash_sdp(False)", "B.cuda.flash_sdp_enabled()"),
    "forward_hooks": (
        "torch.nn.modules.module.register_module_forward_hook(lambda *a: 5)",
        "torch.nn.Identity()(1)",
    ),
    "SUPPORTED_NODES": (
        "_pytree.register_pytree_node(Holder, lambda h: ([1, 2], None), own)",
        "len(_pytree.tree_leaves(Holder()))",
    ),
    "safe global": (
        "torch.serialization.add_safe_globals([Holder])",
        "Holder in torch.serialization.get_safe_globals()",
    ),
    "_dynamo.config.verbose": (
        "torch._dynamo.config.verbose = True",
        "torch._dynamo.config.verbose",
    ),
    "triton.cudagraphs": (
        "torch._inductor.config.triton.cudagraphs = True",
        "torch._inductor.config.triton.cudagraphs",
    ),
    "stance": ("torch.compiler.set_stance('force_eager')", "torch._dynamo.eval_frame._stance"),
    "process group": (
        "dist.init_process_group('fake', rank=0, world_size=1, store=dist.HashStore())",
        "dist.is_initialized()",
    ),
    "endian": (
        "torch.serialization.set_default_load_endianness(torch.serialization.LoadEndianness.BIG)",
        "torch.serialization.get_default_load_endianness()",
    ),
    "validate_args": (
        "torch.distributions.Distribution.set_default_validate_args(False)",
        "torch.distributions.Distribution._validate_args",
    ),
    "fp16_accumulation": (
        "B.cuda.matmul.allow_fp16_accumulation = True",
        "B.cuda.matmul.allow_fp16_accumulation",
    ),
    "profiling_mode": (
        "torch._C._jit_set_profiling_mode(False)",
        "[was := torch._C._jit_set_profiling_mode(True), torch._C._jit_set_profiling_mode(was)][0]",
    ),
    "opt_einsum": ("B.opt_einsum.strategy = 'greedy'", "B.opt_einsum.strategy"),
    "set_logs": (
        "torch._logging._internal.log_state.enable_artifact('graph')",
        "torch._logging._internal.log_state.is_artifact_enabled('graph')",
    ),
    "with_kwargs": (
        "torch.nn.modules.module.register_module_forward_hook(own, with_kwargs=True)",
        "len(torch.nn.modules.module._global_forward_hooks_with_kwargs)",
    ),
    "options.speed": ("options.speed = 2", "options.speed"),
    "environ['NEW']": ("os.environ['NEW'] = '1'", "os.environ.get('NEW')"),
    "environ['PATH']": ("del os.environ['PATH']", "os.environ.get('PATH')"),
    "getcwd": ("os.chdir('/')", "os.getcwd()"),
    "sys.path": ("sys.path.insert(0, 'x')", "list(sys.path)"),
    "sys.modules['stub']": ("sys.modules['stub'] = mock.Mock()", "'stub' in sys.modules"),
    "recursionlimit": ("sys.setrecursionlimit(5000)", "sys.getrecursionlimit()"),
    "gc.isenabled": ("gc.disable()", "gc.isenabled()"),
    "decimal": ("decimal.getcontext().prec = 3", "decimal.Decimal(1) / 3"),
    "SIGUSR1": ("signal.signal(signal.SIGUSR1, own)", "signal.getsignal(signal.SIGUSR1)"),
    "'mine').level": ("logging.getLogger('mine').setLevel(5)", "logging.getLogger('mine').level"),
    "handlers": (
        "logging.getLogger('mine').addHandler(logging.NullHandler())",
        "list(logging.getLogger('mine').handlers)",
    ),
    "geterr": ("np.seterr(all='raise')", "np.geterr()"),
    "mock.patch of": ("mock.patch('os.cpu_count', own).start()", "os.cpu_count()"),
    "functional.gelu": ("torch.nn.functional.gelu = own", "torch.nn.functional.gelu"),
    "Linear.forward": ("setattr(torch.nn.Linear, 'for' + 'ward', own)", "torch.nn.Linear.forward"),
    "Heir.register": ("helper.Heir.register = own", "helper.Heir.register"),
    "helper.client": ("helper.client = mock.Mock()", "type(helper.client)"),
    "helper.log.info": ("helper.log.info = mock.Mock()", "type(helper.log.info)"),
    "colorsys.rgb_to_hls": ("import colorsys as c; c.rgb_to_hls = own", "colorsys.rgb_to_hls"),
}
# These are no settings and no patches.
OBJECTS = {
    "TABLE['a']": ("TABLE['a'].append(2)", "str(TABLE)"),
    "Holder.value": ("Holder.value = 2", "Holder.value"),
    "helper.PLUGINS": ("helper.register(own)", "list(helper.PLUGINS)"),
    "helper.LIMIT": ("helper.LIMIT, _ = 0, 0", "helper.LIMIT"),
    "Tensor.extra": ("torch.Tensor.extra = own", "hasattr(torch.Tensor, 'extra')"),
    "mimetypes.suffix_map": ("mimetypes.suffix_map['.a'] = '.b'", "len(mimetypes.suffix_map)"),
}
HELPER = """
import logging
PLUGINS, LIMIT, log = [], 1, logging.getLogger("helper")
def register(plugin): PLUGINS.append(plugin)
class Base: register = register
class Heir(Base): pass
client = Base()
"""
# No list has this one.
OPTIONS = """
import sys
from torch.utils._config_module import install_config_module
speed = 1
install_config_module(sys.modules[__name__])
"""


@pytest.fixture
def project(project):
    return project.write(options=OPTIONS)


def leaking(kinds, stays=False):
    source = PRELUDE + "import torch.testing._internal.distributed.fake_pg\n"
    for number, (change, probe) in enumerate(kinds.values()):
        source += (
            f"def probe_{number}(): return {probe}\n"
            f"BEFORE_{number} = probe_{number}()\n"
            f"def test_leak_{number}():\n    {change}\n"
            f"    assert probe_{number}() != BEFORE_{number}\n"
            f"def test_after_{number}(): assert (probe_{number}() != BEFORE_{number}) is {stays}\n"
        )
    return source


WATCHING = {"testrunner.yaml": "watch_objects: true"}


@pytest.mark.parametrize("words", [(), ("-j", "2"), ("--isolation", "class")], ids=" ".join)
def test_by_default_other_objects_are_neither_reported_nor_restored(project, words):
    project.write(test_a=leaking(OBJECTS, stays=True), helper=HELPER)
    assert not project.run(*words).expect(0).leaks


def test_named_state_and_patches_are_restored_by_default(project):
    run = project.write(test_a=leaking(LEAKS), helper=HELPER).run().expect(0)
    assert set(run.leaks) == {f"test_leak_{number}" for number in range(len(LEAKS))}


def test_restore_state_reports_only_what_it_lists(project):
    project.write({"testrunner.yaml": "restore_state: [helper.PLUGINS]"}, helper=HELPER)
    test = "import helper\ndef test_it(): helper.register(1); helper.LIMIT = 2"
    assert project.write(test_a=test).run().expect(0).leaked == {"test_it": ["helper.PLUGINS"]}


def test_a_patch_on_a_module_that_the_same_test_has_imported_is_restored(project):
    source = """
        from unittest import mock
        def test_patches():
            import helper
            helper.register = helper.client.send = helper.log.info = mock.Mock()
        def test_patches_again():
            import helper
            assert not isinstance(helper.register, mock.Mock)
            assert not isinstance(helper.log.info, mock.Mock)
            helper.Base.register = mock.Mock()
        def test_finds():
            import helper
            assert not isinstance(helper.Base.register, mock.Mock)
    """
    project.write(test_a=source, helper=HELPER).run().expect(0)


@pytest.mark.parametrize("words", [(), ("-j", "2"), ("--on-leak", "fail")], ids=" ".join)
def test_a_module_that_a_test_imports_and_unloads_is_freed(project, words):
    source = """
        import gc, sys, weakref
        def test_it():
            import helper
            module, client = weakref.ref(helper), weakref.ref(helper.client)
            del helper, sys.modules["helper"]
            gc.collect()
            assert module() is None and client() is None
    """
    project.write({"testrunner.yaml": 'allowed_leaks: ["import *"]'})
    project.write(test_a=source, helper=HELPER).run(*words).expect(0)


def test_by_default_what_a_global_container_holds_can_be_freed(project):
    source = """
        import weakref, shop
        def test_it():
            reference = weakref.ref(shop.POOL.pop())
            assert reference() is None
    """
    project.write(shop="class Thing: pass\nPOOL = [Thing()]", test_a=source).run().expect(0)


def test_other_objects_are_reported_and_left_on_request(project):
    run = (
        project.write(WATCHING)
        .write(test_a=leaking(OBJECTS, stays=True), helper=HELPER)
        .run()
        .expect(0)
    )
    for (leak,), word in zip(run.leaks.values(), OBJECTS, strict=True):
        assert word in leak["state"] and not leak["restored"]


def test_every_kind_of_state_is_restored_and_charged_to_its_test(project):
    kinds = {**LEAKS, **OBJECTS}
    project.write({"testrunner.yaml": 'restore_state: ["*"]'}, helper=HELPER)
    run = project.write(test_a=leaking(kinds)).run().expect(0)
    leaks = run.leaks
    for number, word in enumerate(kinds):
        own = leaks.pop(f"test_leak_{number}", [])
        assert any(word in leak["state"] for leak in own), (word, own)
        assert all(leak["restored"] and leak["before"] != leak["after"] for leak in own)
    assert not leaks
    by_place = {state for site in run.results["leaks"] for state in site["states"]}
    assert by_place == {state for states in run.leaked.values() for state in states}
    assert "note:" not in run.stdout
    assert len(run.lines) < 12, "the summary must stay short"


def test_each_state_takes_its_own_value_back():
    script = Path(__file__).parents[1] / "round_trip.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "torch default tensor type" not in done.stdout


def test_ordinary_movement_is_a_clue_and_no_leak(project):
    project.write(
        test_a="""
        import functools, random, warnings
        import numpy as np, torch

        CACHE = {}
        @functools.lru_cache
        def square(x): return x * x

        def draw(): return random.random(), np.random.rand(), torch.rand(1).item()

        def cube(x):
            if x not in CACHE: CACHE[x] = x * square(x)
            return CACHE[x]
        def test_draws(): draw()
        def test_caches(): cube(2)
        def test_filters(): warnings.simplefilter("error")
        def test_compiles(): torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
        def test_compiles_again(): torch.compile(lambda x: x + 2, backend="eager")(torch.ones(1))
        """
    )
    run = project.run("--on-leak", "fail").expect(0)
    assert not run.leaks
    clues = {test["id"].partition("::")[2]: test["clues"] for test in run.results["tests"]}
    assert "test_a.CACHE" in clues["test_caches"]


def test_a_forgotten_patch_is_restored_whatever_the_words_and_directories(project):
    source = """
        # FORMATS["csv"] = None
        import shop
        def test_loads(): shop.load(); vars(shop)["load"] = lambda: None
        def test_finds(): assert shop.FORMATS and shop.load.__name__ == "load"
        """
    project.write(
        {"test/shop.py": "FORMATS = {}\ndef load(): FORMATS['csv'] = ','.join"}
        | {"test/test_a.py": source}
    )
    assert project.run("--root", ".", cwd="test").expect(0).leaked == {"test_loads": ["shop.load"]}


def test_what_a_framework_puts_on_a_test_class_is_no_leak(project):
    project.write(
        {
            "site-packages/frame.py": """
                import unittest
                class Case(unittest.TestCase):
                    def setUp(self): type(self).client = object()
                """
        },
        test_a="""
        import frame
        class TestIt(frame.Case):
            def test_1(self): self.client = self.client
            def test_2(self): assert self.client
        """,
    )
    project.run("--on-leak", "fail", PYTHONPATH=str(project.path / "site-packages")).expect(0)


def test_what_the_project_does_for_itself_is_no_leak(project):
    project.write(
        shop="""
        import collections, functools, sys, types
        class Loaded(types.ModuleType): pass
        class Graph:
            __made = 0
            def __init__(self): self._recent = collections.deque([0], maxlen=1)
            @functools.cached_property
            def edges(self): return {}
            def visit(self, node):
                Graph.__made += 1
                self._recent.append(node)
                sys.modules[f"node{node}"] = Loaded("node")
                return self.edges
        GRAPH = Graph()
        """,
        checks="""
        class Checks:
            @classmethod
            def setup_class(cls): Checks.subject = None
            subject = 0
            def test_inherited(self): pass
        """,
        test_a="""
        import checks, shop
        def test_visits(): shop.GRAPH.visit(1); shop.Graph().edges[1] = 2
        class TestIt(checks.Checks): pass
        """,
    )
    assert not project.run("--on-leak", "fail").expect(0).leaks


def test_what_a_wider_scope_sets_up_stays_for_its_tests_and_no_longer(project):
    project.write(
        test_a="""
        import os, unittest
        import pytest

        os.environ["IMPORT"] = "1"
        def present(): return {n for n in ("IMPORT", "MODULE", "CLASS", "LATE") if n in os.environ}
        def setUpModule(): os.environ["MODULE"] = "1"

        @pytest.fixture(scope="module")
        def late():
            os.environ["LATE"] = "1"
            yield
            del os.environ["LATE"]

        class TestFirst(unittest.TestCase):
            @classmethod
            def setUpClass(cls): os.environ["CLASS"] = "1"
            def test_a(self): del os.environ["CLASS"]
            def test_b(self): assert present() == {"IMPORT", "MODULE", "CLASS"}

        def test_after_the_class(late): assert present() == {"IMPORT", "MODULE", "LATE"}
        def test_after_the_fixture(): assert "LATE" in present()
        """
    )
    assert project.run().expect(0).leaked == {
        "TestFirst::test_a": ["os.environ['CLASS']"],
        "TestFirst": ["os.environ['CLASS']"],
        "": ["os.environ['MODULE']"],
    }


def test_state_is_checked_after_every_outcome(project):
    project.write(
        test_a="""
        import os, pytest
        def leak(): assert "A" not in os.environ; os.environ["A"] = "1"
        def test_skip(): leak(); pytest.skip()
        def test_xfail(): leak(); pytest.xfail()
        def test_fail(): leak(); assert False
        def test_last(): assert "A" not in os.environ
        """
    )
    run = project.run().expect(1)
    assert list(run.leaked) == ["test_skip", "test_xfail", "test_fail"]
    assert list(run.outcomes.values()) == ["skipped", "xfailed", "failed", "passed"]


POLLUTED = """
import os
def test_polluter(): os.environ["MODE"] = "fast"
def test_victim(): assert "MODE" not in os.environ
"""


def test_a_leak_says_who_what_and_how_to_fix_it(project, mode):
    run = project.write(test_a=POLLUTED).run(*mode).expect(0)
    assert "test_a.py:2: os.environ['MODE']: (unset) -> <str of 4>" in run.stdout
    assert "To fix: before that line, add: monkeypatch.setitem(os.environ, 'MODE'" in run.stdout
    assert "os.environ['MODE']" in (run.report / "junit.xml").read_text()


def test_no_reset_still_records(project):
    run = project.write(test_a=POLLUTED).run("--no-reset").expect(1)
    assert run.outcomes["test_victim"] == "failed"
    assert [leak["restored"] for leak in run.leaks["test_polluter"]] == [False]


def test_on_leak_decides_what_is_shown_and_what_fails(project):
    project.write(test_a=POLLUTED)
    assert "leak" not in project.run("--on-leak", "ignore").expect(0).stdout.split("Report:")[0]
    run = project.run("--on-leak", "fail").expect(1)
    assert run.outcomes == {"test_polluter": "failed", "test_victim": "passed"}
    project.write({"testrunner.yaml": 'on_leak: fail\nallowed_leaks: ["os.environ[\'MO*"]'})
    assert project.run().expect(0).leaks["test_polluter"][0]["allowed"]


def test_a_baseline_lets_only_known_leaks_through(project):
    leaky_class = """
        import os
        class TestIt:
            @classmethod
            def setup_class(cls): os.environ["CLASS"] = "1"
            def test_it(self): pass
        """
    project.write(test_a=POLLUTED, test_b=leaky_class)
    gate = ("--on-leak", "fail", "--leak-baseline", "known.json")
    assert "known.json" in project.run(*gate).expect(2).stderr
    project.run(*gate, "--update-leak-baseline").expect(0)
    project.run(*gate).expect(0)
    project.write(test_a=POLLUTED.replace('"fast"', 'os.environ["NEW"] = "1"'))
    assert "leaked os.environ['NEW']" in project.run(*gate).expect(1).stdout

    project.write(test_a="def test_polluter(): pass")
    project.run("test_a.py", *gate, "--update-leak-baseline").expect(0)
    known = {"test_b.py::TestIt": ["os.environ['CLASS']"]}
    assert json.loads(project.read("known.json")) == {"schema": 1, "leaks": known}


def test_state_that_tests_share_on_purpose_is_kept(project):
    project.write(
        {"testrunner.yaml": "keep_state: [os.environ*]"}, test_a=POLLUTED.replace("not ", "")
    )
    assert not project.run().expect(0).leaks


def test_a_secret_never_reaches_a_report(project):
    project.write(test_a="import os\ndef test_it(): os.environ['COPY'] = os.environ.pop('CI_PASS')")
    run = project.run("-v", CI_PASS="hunter2hunter2").expect(0)
    assert len(run.leaks["test_it"]) == 2
    assert "hunter2" not in run.text + json.dumps(run.events)


def test_what_cannot_be_restored_is_reported(project):
    project.write(
        plugin="",
        test_a="""
        import threading, time
        def idle(): time.sleep(60)
        def test_thread(): threading.Thread(target=idle, daemon=True).start()
        def test_import(): import plugin
        def test_library_import(): import colorsys
        """,
    )
    run = project.run().expect(0)
    assert run.leaked == {"test_thread": ["thread running idle"], "test_import": ["import plugin"]}
    assert not any(leak["restored"] for leaks in run.leaks.values() for leak in leaks)


@pytest.mark.parametrize("poison", ["LOCK.acquire()", "KEEP.__enter__()"])
def test_poisonous_state_restarts_the_worker(project, poison):
    project.write(
        WATCHING if "LOCK" in poison else {},
        test_a=f"""
        import threading, torch
        LOCK, KEEP = threading.Lock(), torch.inference_mode()
        def test_poison(): {poison}
        def test_next(): assert not LOCK.locked() and not torch.is_inference_mode_enabled()
        """,
    )
    run = project.run().expect(0)
    assert run.files == ["test_a.py"] * 2
    assert "test_poison leaked" in run.stdout


REGISTRATION = """
import testrunner, backend
testrunner.register_state("backend mode", backend.get, backend.put, advice="use backend.mode()")
testrunner.register_state("unreadable", lambda: 1 / 0)
testrunner.register_state("stuck", backend.get, lambda value: 1 / 0)
"""


@pytest.mark.parametrize("place", ["conftest", "entry point"])
def test_a_project_adds_state_and_its_faults_fail_no_test(project, place):
    installed = {
        "site/states.py": REGISTRATION,
        "site/x-1.dist-info/METADATA": "Name: x\nVersion: 1",
        "site/x-1.dist-info/entry_points.txt": "[testrunner.state]\nx = states",
    }
    project.write(
        {"conftest.py": REGISTRATION} if place == "conftest" else installed,
        backend="import ctypes\n_c = ctypes.c_int()\ndef get(): return _c.value\n"
        "def put(v): _c.value = v",
        test_a="from backend import *\ndef test_a(): put(1)\ndef test_b(): assert not get()",
    )
    run = project.run(PYTHONPATH=str(project.path / "site")).expect(0)
    assert run.leaked == {"test_a": ["backend mode"]}
    assert "use backend.mode()" in run.stdout
    assert "the reader of unreadable raised ZeroDivisionError" in run.stdout


def test_a_restorer_that_raises_leaves_the_leak_unrestored(project):
    project.write(
        conftest="import os, testrunner\n"
        "testrunner.register_state('flag', lambda: os.path.exists('f'), lambda _: 1 / 0)",
        test_a="def test_it(): open('f', 'w').close()",
    )
    run = project.run().expect(0)
    assert [leak["restored"] for leak in run.leaks["test_it"]] == [False]
    assert "the restorer of flag raised" in run.stdout


def test_reading_state_imports_nothing(project):
    project.write(
        test_a="""
        import sys, torch
        def test_first(): torch.set_default_dtype(torch.float64)
        def test_it(): assert not {"torch._dynamo", "torch._inductor"} & set(sys.modules)
        """,
        test_b="import sys\ndef test_a(): pass\ndef test_b(): assert 'torch' not in sys.modules",
    )
    assert list(project.run("test_a.py").expect(0).leaked) == ["test_first"]
    project.run("test_b.py").expect(0)


def test_a_check_in_a_wider_teardown_sees_what_the_tests_did(project):
    project.write(
        test_a="""
        ERRORS = []
        def teardown_module(): assert not ERRORS
        def test_it(): ERRORS.append("bad")
        """
    )
    assert project.run().expect(1).outcomes == {"test_it": "failed"}


def test_a_wider_teardown_sees_a_timer_and_what_is_left_on_torchs_stacks(project):
    project.write(
        test_a="""
        import pytest, signal, torch
        from torch.autograd.graph import saved_tensors_hooks

        def seen():
            depth = torch.autocast_increment_nesting() - 1
            torch.autocast_decrement_nesting()
            hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
            return signal.getitimer(signal.ITIMER_REAL)[0] > 0, depth, hooks[0]

        @pytest.fixture(scope="module", autouse=True)
        def outer():
            with saved_tensors_hooks(abs, abs):
                yield

        @pytest.fixture(scope="class")
        def guard():
            yield
            assert seen() == (True, 1, len)

        class TestLeaks:
            def test_leaks(self, guard):
                signal.alarm(100)
                torch.autocast("cpu").__enter__()
                saved_tensors_hooks(len, len).__enter__()

        def test_after(): assert seen() == (False, 0, abs)
        """
    )
    assert set(project.run().expect(0).outcomes.values()) == {"passed"}


def test_a_teardown_that_swaps_in_an_empty_table_has_cleaned_up(project):
    project.write(
        test_a="""
        import collections, pytest, torch
        from torch import nn

        def teardown_function():
            nn.modules.module._global_forward_hooks = collections.OrderedDict()

        @pytest.mark.parametrize("n", range(3))
        def test_it(n):
            assert nn.Identity()(1) == 1
            nn.modules.module.register_module_forward_hook(lambda *args: 5)
        """
    )
    assert not project.run().expect(0).leaks


def test_watching_does_not_keep_a_global_alive(project):
    project.write(
        test_a="""
        import weakref
        class Thing: pass
        thing = Thing()
        def test_it():
            global thing
            reference = weakref.ref(thing)
            del thing
            assert reference() is None
        """
    )
    project.run().expect(0)


def test_what_a_hook_does_between_tests_is_no_tests_leak(project):
    project.write(
        conftest="""
        import os
        def pytest_runtest_logfinish(): os.environ["SEEN"] = os.environ.get("SEEN", "") + "."
        """,
        test_a="""
        import os, pytest
        @pytest.mark.parametrize("n", range(3))
        def test_it(n): assert len(os.environ.get("SEEN", "")) == n
        """,
    )
    assert not project.run().expect(0).leaks


def test_a_global_that_a_library_generates_for_a_tests_function_stays(project):
    project.write(
        lazy="""
        import functools
        def compiled(function):
            name = f"generated_{id(function)}"
            prepare = functools.cache(lambda: globals().update({name: function}))
            return lambda: prepare() or globals()[name]()
        """,
        test_a="""
        import lazy
        helper = lazy.compiled(lambda: 1)
        def test_first(): assert helper()
        def test_second(): assert helper()
        """,
    )
    assert not project.run().expect(0).leaks
