"""A forked worker gives the results of a cold process."""
# ruff: noqa: E501

import json

import pytest
from harness import PASSING

# The process that loaded a module is the one that has it without reading it from disk.
IS_PRELOADED = """
    import sys

    loaded = []
    sys.addaudithook(lambda event, args: event == "exec" and loaded.append(args[0].co_filename))

    def was_preloaded(module):
        return module.__file__ not in loaded
"""
DESCRIBES_ITSELF = """
    import gc, json, os, random, signal, sys, threading, warnings
    had_torch = "torch" in sys.modules
    thresholds_at_import = gc.get_threshold()
    import numpy, torch

    def test():
        facts = {
            "had torch": had_torch,
            "has dynamo": "torch._dynamo" in sys.modules,
            "random": [random.random(), numpy.random.rand(), torch.rand(1).item(), hash("a")],
            "path": [entry for entry in sys.path if "testrunner-" not in entry],
            "variables": sorted(os.environ),
            "filters": repr(warnings.filters),
            "threads": [torch.get_num_threads(), threading.active_count()],
            "signals": [repr(signal.getsignal(n)) for n in (signal.SIGINT, signal.SIGCHLD)],
            "cwd": os.getcwd(),
            "collector": [gc.isenabled(), gc.get_threshold(), thresholds_at_import],
        }
        with open(os.path.basename(__file__)[:-3] + ".json", "w") as file:
            json.dump(facts, file)
"""
PLUGIN = {
    "site/plugin-1.dist-info/METADATA": "Name: plugin\nVersion: 1",
    "site/plugin-1.dist-info/RECORD": "plugin.py,,",
    "site/plugin-1.dist-info/entry_points.txt": "[pytest11]\nplugin = plugin",
}


from_a_server = pytest.mark.usefixtures("checkout")


@pytest.fixture
def checkout(project):
    """Each of its files has a session of its own, from a fork server."""
    project.write(pytest_shard_custom="")


@from_a_server
def test_a_worker_sees_the_same_process_either_way(project):
    as_script = f"{DESCRIBES_ITSELF}    if __name__ == '__main__': __import__('unittest').main()"
    project.write(test_a=DESCRIBES_ITSELF, test_b=as_script)
    seen = []
    for mode in (("--seed", 0), ("--seed", 0, "--no-fork"), ("--seed", 1)):
        project.run("-j", "2", *mode).expect(0)
        seen.append([json.loads(project.read(f"test_{name}.json")) for name in "ab"])
    forked, cold, reseeded = seen
    assert forked == cold
    for one, other in zip(forked[0]["random"][:3], forked[1]["random"], strict=False):
        assert one != other, "two files share a generator's state"
    assert all(map(lambda a, b: a != b, forked[0]["random"], reseeded[0]["random"]))


@from_a_server
def test_only_what_a_file_imports_is_preloaded(project):
    project.write(
        probe=IS_PRELOADED,
        model="import torch",
        test_direct="import probe, torch\ndef test(): assert probe.was_preloaded(torch)",
        test_indirect="import probe, model\ndef test(): assert probe.was_preloaded(model.torch)",
        test_plain="import sys\ndef test(): assert not {'torch', 'numpy'} & set(sys.modules)",
        test_fooling='"""\nimport torch\n"""\nimport sys\ndef test(): assert "numpy" not in sys.modules',
    )
    assert len(project.run().expect(0).by_id) == 4


@from_a_server
def test_a_variable_set_before_the_import_takes_effect(project):
    source = """
        import os
        os.environ["TORCH_SHOW_CPP_STACKTRACES"] = os.environ["OMP_NUM_THREADS"] = "1"
        import torch
        def test(): assert torch.get_num_threads() == 1
    """
    run = project.write(test_a=source).run(OMP_NUM_THREADS="2").expect(0)
    assert "test_a.py changes OMP_NUM_THREADS, TORCH_SHOW_CPP_STACKTRACES before" in run.stdout


@from_a_server
def test_a_variable_that_the_conftest_sets_gets_a_server_of_its_own(project):
    source = "import probe, heavy\ndef test(): assert heavy.MODE == 'fast' and probe.was_preloaded(heavy)"
    project.write(
        {
            "testrunner.yaml": "preload: heavy",
            "site/heavy.py": "import os; MODE = os.getenv('MODE')",
        },
        probe=IS_PRELOADED,
        conftest="import os; os.environ['MODE'] = 'fast'",
        test_a="import heavy\ndef test(): assert heavy.MODE == 'fast'",
        test_b=source,
        test_c=source,
    )
    assert len(project.run("-j", "1", PYTHONPATH=str(project.path / "site")).expect(0).by_id) == 3


@from_a_server
def test_a_stub_beside_the_tests_beats_the_preloaded_module(project):
    project.write(numpy="STUB = True", test_a="import numpy\ndef test(): assert numpy.STUB")
    assert project.run().expect(0).outcomes == {"test": "passed"}


@from_a_server
def test_a_warning_at_import_is_still_an_error_if_the_project_says_so(project, mode):
    project.write(
        {
            "testrunner.yaml": "preload: heavy",
            "pytest.ini": "[pytest]\nfilterwarnings = error",
            "site/heavy.py": "import warnings; warnings.warn('old and tired')",
        },
        test_a=f"import heavy\n{PASSING}",
    )
    run = project.run(*mode, PYTHONPATH=str(project.path / "site")).expect(1)
    assert "old and tired" in run.errors["test_a.py"]


@from_a_server
def test_openmp_used_in_the_server_does_not_hang_the_worker(project):
    work = "import torch\ntotal = torch.ones(4_000_000).exp().sum()"
    project.write(
        {"testrunner.yaml": "preload: heavy", "site/heavy.py": work},
        probe=IS_PRELOADED,
        test_a="""
            import probe, torch, heavy
            def test():
                assert probe.was_preloaded(heavy) and torch.get_num_threads() == 2
                assert torch.ones(4_000_000).exp().sum() == heavy.total
        """,
    )
    variables = {"PYTHONPATH": str(project.path / "site"), "OMP_NUM_THREADS": "2"}
    run = project.run("--test-timeout", "30", **variables).expect(0)
    assert run.outcomes == {"test": "passed"}


@from_a_server
def test_a_plugin_with_a_thread_makes_workers_cold(project):
    plugin = """
        import threading, time
        thread = threading.Thread(target=time.sleep, args=[600], name="uploader", daemon=True)
        thread.start()
    """
    source = "import plugin\ndef test(): assert plugin.thread.is_alive()"
    project.write({**PLUGIN, "site/plugin.py": plugin}, test_a=source)
    run = project.run(PYTHONPATH=str(project.path / "site")).expect(0)
    assert "workers start cold" in run.stdout and "uploader" in run.stdout
    assert run.results["units"][0]["forked"] is False


@from_a_server
def test_installed_plugins_are_imported_once_also_where_the_ini_file_blocks_one(project):
    plugin = """
        print(file=open("imports", "a"))
        def pytest_load_initial_conftests(): print(file=open("sessions", "a"))
    """
    ini = "[pytest]\naddopts = -p no:warnings"
    project.write({**PLUGIN, "site/plugin.py": plugin, "pytest.ini": ini})
    project.write(test_a=PASSING, test_b=PASSING, test_c=PASSING)
    project.run(PYTHONPATH=str(project.path / "site")).expect(0)
    assert (len(project.read("imports")), len(project.read("sessions"))) == (1, 3)


@from_a_server
def test_a_preload_that_crashes_falls_back(project):
    project.write(
        {"testrunner.yaml": "preload: heavy", "site/heavy.py": "import os; os.abort()"},
        test_a=f"import heavy\n{PASSING}",
        test_b=PASSING,
    )
    run = project.run("--keep-going", PYTHONPATH=str(project.path / "site")).expect(1)
    assert "heavy is not preloaded" in run.stdout
    assert (list(run.errors), list(run.by_id)) == (["test_a.py"], ["test_b.py::test_it"])


def test_installed_plugins_work_and_can_be_turned_off(project, mode):
    plugin = "import pytest\n@pytest.fixture\ndef gift(): return 1"
    project.write(
        {**PLUGIN, "site/plugin.py": plugin, "pytest.ini": "[pytest]\nfilterwarnings = error"},
        test_a="def test(gift, cache): assert gift",
    )
    site = {"PYTHONPATH": str(project.path / "site")}
    assert project.run(*mode, **site).outcomes == {"test": "passed"}
    assert project.run("-p", "no:plugin", *mode, **site).outcomes == {"test": "failed"}
    assert project.run("-p", "no:cacheprovider", *mode, **site).outcomes == {"test": "failed"}


def test_a_worker_shuts_down_in_full(project, mode):
    source = """
        import atexit, threading, time
        atexit.register(lambda: open("atexit", "w").write("ran"))
        unclosed = open("unclosed", "w")
        def test():
            unclosed.write("flushed")
            threading.Timer(0.3, lambda: open("thread", "w").write("joined")).start()
    """
    project.write(test_a=source).run(*mode).expect(0)
    assert [project.read(n) for n in ("atexit", "unclosed", "thread")] == [
        "ran",
        "flushed",
        "joined",
    ]


@from_a_server
def test_a_native_destructor_that_needs_the_gil_has_it_at_a_forks_exit(project):
    source = """
        import ctypes
        def test_it():
            ctypes.CDLL(None)["__cxa_atexit"](ctypes.pythonapi.PyThreadState_Get, None, None)
    """
    assert not project.write(test_a=source, test_b=source).run().expect(0).errors


def test_children_of_a_test_work_and_keep_their_exit_codes(project, mode):
    source = """
        import ctypes, multiprocessing, os, pytest, testrunner

        def child(): ctypes.CDLL(None).exit(7)

        @pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
        def test_child(method):
            process = multiprocessing.get_context(method).Process(target=child)
            process.start()
            process.join()
            assert process.exitcode == 7

        def test_nested_pytest(tmp_path):
            (tmp_path / "test_inner.py").write_text("def test(): assert False")
            assert pytest.main([str(tmp_path)]) == 1
    """
    assert len(project.write(test_a=source).run(*mode).expect(0).by_id) == 4


@from_a_server
def test_an_import_that_starts_the_device_is_not_preloaded(project):
    driver = """
        import os
        started_in = None
        def is_available():
            global started_in
            if os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK") != "1":
                init()
        def init():
            global started_in
            started_in = os.getpid()
        def _is_in_bad_fork(): return started_in not in (None, os.getpid())
    """
    check = "def test(): assert not torch.cuda._is_in_bad_fork()"
    project.write(
        {
            "testrunner.yaml": "preload: eager",
            "site/torch/__init__.py": "from . import cuda; cuda.is_available()",
            "site/torch/cuda.py": driver,
            "site/eager.py": "import torch; torch.cuda.init()",
        },
        probe=IS_PRELOADED,
        test_a=f"import probe, torch, eager\n{check} and probe.was_preloaded(torch)",
    )
    run = project.run(PYTHONPATH=str(project.path / "site")).expect(0)
    assert "eager is not preloaded" in run.stdout and "initialised torch.cuda" in run.stdout
