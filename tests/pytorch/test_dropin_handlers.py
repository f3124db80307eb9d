"""The entries that run_test.py starts in a special way."""

import subprocess
import sys

import pytest
from standin import INI, cases, fake_torch, light

SPAWN = "test/distributed/test_distributed_spawn.py"
NOTE = "open('../notes', 'a').write(f'{%s}\\n')"
GLOO = """
    import os, unittest
    import torch, torch.distributed as dist

    def rank(number):
        store = f"file://{os.environ['TEMP_DIR']}/store"
        size = int(os.environ["WORLD_SIZE"])
        dist.init_process_group("gloo", init_method=store, rank=number, world_size=size)
        dist.all_reduce(total := torch.ones(1))
        dist.destroy_process_group()
        assert total == 3

    if os.environ["BACKEND"] == "gloo":
        class TestIt(unittest.TestCase):
            def test_sum(self):
                assert sorted(os.listdir(os.environ["TEMP_DIR"])) == ["barrier", "test_dir"]
                torch.multiprocessing.spawn(rank, nprocs=int(os.environ["WORLD_SIZE"]))

    if __name__ == "__main__":
        unittest.main()
"""
MPIEXEC = f"""#!{sys.executable}
import os, subprocess, sys
_, first, count, *command = sys.argv
if first != "-n" or command[0].startswith("-"):
    sys.exit(2)
ranks = [
    subprocess.Popen(command, env={{**os.environ, "PMI_RANK": str(n)}}) for n in range(int(count))
]
sys.exit(max([rank.wait() for rank in ranks]))
"""
SETUP = """
    import os, setuptools
    open("../../builds", "a").write(os.environ.get("USE_NINJA", "-"))
    setuptools.setup(name="extension", version="1", py_modules=["extension"])
"""
GOOGLE_TEST = """
    #include <gtest/gtest.h>
    TEST(Math, Adds) { EXPECT_EQ(1 + 1, 2); }
    TEST(Math, Wrong) { EXPECT_EQ(1 + 1, 3); }
    TEST(Math, OnCUDA) { abort(); }
"""


def notes(tree):
    return tree.read("notes").splitlines()


def test_gloo_for_real(project):
    project.write({"pytest.ini": INI, "test/pytest_shard_custom.py": "", SPAWN: GLOO})
    run = project.run("--distributed-tests", CI="1").expect(0)
    assert run.outcomes == {"TestIt::test_sum[gloo]": "passed"}
    ((_, file, *case),) = cases(project, "dist-gloo-init-file")
    assert (f"test/{file}", case) == (SPAWN, ["TestIt", "test_sum", []])


def test_each_backend_has_its_own_outcome(tree):
    note = NOTE % 'os.environ["BACKEND"] + os.environ["WORLD_SIZE"]'
    source = light(test_it=f"{note}; assert os.environ['BACKEND'] != 'nccl'")
    tree.write({SPAWN: source, **fake_torch(("nccl", "gloo", "ucc"), gpus=4, cuda="13")})
    run = tree.run("--keep-going").expect(1)
    assert (sorted(set(notes(tree))), run.verdicts) == (
        ["gloo4", "nccl4", "test1"],
        {"TestIt::test_it[nccl]": "consistent"},
    )
    again = tree.path.parent / "again"
    assert tree.run("repro", run.report, "--no-retry", "--report-dir", again).expect(1)
    only = {"TestIt::test_it[nccl]": "failed"}
    assert tree.run("--lf", "--no-retry").outcomes == only
    assert tree.run(f"{SPAWN}::TestIt::test_it[nccl]", "--no-retry").outcomes == only
    assert "no test matches" in tree.run(f"{SPAWN}::TestIt::test_typo").expect(2).stderr


def test_every_mpi_rank_counts(tree):
    body = (
        NOTE % 'os.getenv("PMI_RANK")' + "; assert os.getenv('PMI_RANK', '') != os.environ['BAD']"
    )
    tree.write({SPAWN: light(test_it=body), "bin/mpiexec": MPIEXEC, **fake_torch(("mpi",))})
    (tree.path / "bin/mpiexec").chmod(0o755)
    tree.variables["PATH"] = str(tree.path / "bin")
    assert tree.run(BAD="9").expect(0).outcomes["TestIt::test_it[mpi]"] == "passed"
    assert sorted(notes(tree)) == ["0", "1", "2", "None"]
    assert list(tree.run(BAD="2").expect(1).errors) == [SPAWN]


def test_a_process_for_each_test(tree):
    source = light(test_a=NOTE % "os.getpid()", test_b=NOTE % "os.getpid()")
    shared = source.replace("TestIt", "LocalRankTest")
    tree.write({"test/test_cuda_primary_ctx.py": source, "test/test_other.py": source})
    tree.write({"test/distributed/test_c10d_common.py": shared})
    for words, processes in (
        (["-i", "test_cuda_primary_ctx"], 2),
        (["-i", "distributed/test_c10d_common"], 1),
        (["-i", "test_other", "--", "--subprocess"], 2),
    ):
        tree.write({"notes": b""}).run(*words).expect(0)
        assert len(set(notes(tree))) == processes


def test_the_sanity_check_must_fail(tree):
    # As in PyTorch's file, a second test skips itself, and so goes on in a new worker.
    source = light(test_it="assert not os.getenv('CI')", test_slow="self.skipTest('slow')")
    tree.write({"test/test_ci_sanity_check_fail.py": source})
    assert "FAILED" not in tree.run(CI="1").expect(0).text
    assert not list(tree.path.glob("test/test-reports/**/test_ci*"))
    assert "none of it failed" in tree.run().expect(1).stdout


@pytest.fixture
def extensions(tree):
    return tree.write(
        {
            "test/cpp_extensions/setup.py": SETUP,
            "test/cpp_extensions/extension.py": "ANSWER = 42",
            "test/test_cpp_extensions_aot.py": "import extension\n"
            + light(test_it="assert os.environ['USE_NINJA'] == '0'", test_bad="self.fail()"),
            "test/test_autoload.py": "import extension\n"
            + light(test_it=NOTE % 'os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"]'),
        }
    )


def test_extensions_are_built_once_for_a_run_and_its_retries(extensions):
    extensions.write({"testrunner.yaml": "checkout_lists: {habits: setup_py}"})
    assert extensions.listed("-i", "test_autoload_enable") == []
    run = extensions.run("-i", "test_cpp_extensions_aot_no_ninja", CI="1").expect(1)
    assert (run.verdicts, extensions.read("builds")) == ({"TestIt::test_bad": "consistent"}, "0")
    assert cases(extensions)[1][1:4] == ("test_cpp_extensions_aot_no_ninja.py", "TestIt", "test_it")
    extensions.run("test_cpp_extensions_aot_no_ninja::TestIt::test_it").expect(0)
    run = extensions.run("-i", "test_cpp_extensions_aot_ninja", PATH="").expect(1)
    assert "`ninja --version`" in run.errors["test_cpp_extensions_aot_ninja"]
    extensions.run("-i", "test_autoload_enable", "test_autoload_disable").expect(0)
    assert sorted(notes(extensions)) == ["0", "1"]


def test_openreg_is_installed_with_pip(tree):
    top = "test/cpp_extensions/open_registration_extension/torch_openreg"
    tree.write(
        {
            f"{top}/setup.py": SETUP,
            f"{top}/extension.py": "",
            f"{top}/tests/test_ops.py": "import extension\n" + light(test_it="pass"),
        }
    )
    run = tree.run("--openreg", PIP_NO_INDEX="1").expect(0)
    assert run.by_id == {"test_openreg::test_ops.py::TestIt::test_it": "passed"}
    tree.write({f"{top}/setup.py": "raise SystemExit('no compiler')"})
    assert "no compiler" in tree.run("--openreg", PIP_NO_INDEX="1").expect(1).errors["test_openreg"]


def test_doctests(tree):
    examples = {"good": ">>> nn.ONE\n1", "bad": ">>> F.TWO\n3", "loud": ">>> warnings.warn('hm')"}
    module = "".join(
        f'def {name}():\n    """\n    Example:\n        '
        + text.replace("\n", "\n        ")
        + '\n    """\n'
        for name, text in examples.items()
    )
    files = {"nn/__init__": "ONE = 1", "nn/functional": "TWO = 2", "_vendor/x": module, "a": module}
    tree.write({f"site/torch/{name}.py": text for name, text in files.items()})
    with open(tree.path / "site/torch/__init__.py", "a") as file:
        file.write("mps = N(is_available=bool)")
    assert tree.run("-i", "doctests").expect(1).by_id == {
        "doctests::test_example[torch.a.good:0]": "passed",
        "doctests::test_example[torch.a.bad:0]": "failed",
        "doctests::test_example[torch.a.loud:0]": "failed",
    }
    assert len(tree.run("-i", "doctests", "--xdoctest-command", "good").expect(0).by_id) == 1
    assert len(tree.run("-i", "doctests", "--xdoctest-command", "list").expect(0).by_id) == 3


@pytest.mark.needs_compiler
def test_a_googletest_binary(tree):
    tree.write({"api.cpp": GOOGLE_TEST, "build/bin/not_a_test": "#!/bin/sh"})
    build = ["g++", "api.cpp", "-lgtest", "-lgtest_main", "-pthread", "-o", "build/bin/test_api"]
    if subprocess.run(build, cwd=tree.path).returncode:
        pytest.skip("needs GoogleTest")
    words = ("--cpp", "-i", "cpp/test_api", "-k", "not CUDA")
    run = tree.run(*words, "--keep-going", CI="1").expect(1)
    assert run.by_id == {"cpp/test_api::Math.Adds": "passed", "cpp/test_api::Math.Wrong": "failed"}
    assert [(*case[1:4], set(case[4])) for case in cases(tree)] == [
        (None, "test_api", "Math.Adds", set()),
        (None, "test_api", "Math.Wrong", {"failure", "rerun"}),
    ]
    assert len(tree.run(*words, "-dist=loadfile").files) == 1
    assert "finds no tests" in tree.run("--cpp", "-i", "cpp/not_a_test").expect(1).stdout
