"""The groups, block lists and target determination of a checkout that has no run_test.py."""

import json
import shlex

import pytest
from harness import PASSING
from standin import fake_torch, planned

ORDINARY = {
    "test_nn", "test_torch", "test_jit", "test_jit_legacy", "test_jit_autocast", "test_mps",
    "test_autograd", "test_quantization", "distributed/test_store", "dynamo/test_einops",
    "dynamo/test_misc", "inductor/test_fp8", "export/test_export", "functorch/test_aotdispatch",
    "functorch/test_vmap", "distributions/test_constraints", "cpp_extensions/test_x",
}  # fmt: skip
GATED = {"onnx/test_x", "test_xpu", "cpython/v2_7/test_set", "jit/test_part"}


@pytest.fixture
def tree(tree):
    tree.write({f"test/{name}.py": PASSING for name in ORDINARY | GATED})
    return tree.write({"build/bin/test_api": b"", "build/bin/Makefile": b""})


def chosen(tree, line="", **variables):
    return set(planned(tree.run("--dry-run", *shlex.split(line), **variables)))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--verbose --upload-artifacts-while-running", ORDINARY),
        ("--jit --exclude-jit-executor", {"test_jit", "test_jit_autocast"}),
        ("-core -x test_torch", {"test_nn", "test_autograd"}),
        ("--core --functorch", set()),
        ("--functorch --exclude-aot-dispatch-tests", {"functorch/test_vmap"}),
        ("--distributed-tests -i distributed/test_store.py", {"distributed/test_store"}),
        ("--einops", {"dynamo/test_einops"}),
        ("--include-dynamo-core-tests", {"dynamo/test_einops", "dynamo/test_misc"}),
        ("--include-inductor-core-tests --dynamo", {"inductor/test_fp8"}),
        ("--onnx", {"onnx/test_x"}),
        ("--openreg -i test_nn", {"test_openreg"}),
        ("--cpp -i cpp/test_api -k 'not CUDA' -dist=loadfile", {"cpp/test_api"}),
        ("--xpu", ORDINARY - {"test_autograd"} | {"test_xpu"}),
        ("-x test_jit", ORDINARY - {"test_jit"}),
        ("-i test_cpp_extensions_aot_ninja", {"test_cpp_extensions_aot_ninja"}),
        ("--keep --verb -i test_nn.py -i test_torch -- -k name", {"test_nn", "test_torch"}),
        ("test/onnx/test_x.py doctests", {"onnx/test_x", "doctests"}),
        (
            "--exclude-distributed-tests --exclude-inductor-tests --exclude-torch-export-tests "
            "--exclude-quantization-tests",
            ORDINARY
            - {"distributed/test_store", "inductor/test_fp8"}
            - {"export/test_export", "test_quantization"},
        ),
    ],
)
def test_options(tree, line, expected):
    assert chosen(tree, line) == expected


def test_a_named_file_is_never_dropped_in_silence(tree):
    for line, reason in {
        "-i onnx/test_x": "Excluding onnx/test_x as it needs --onnx",
        "-i test_nn --jit": "Excluding test_nn as it is not in the group of --jit",
        "-i test_jit --mps": "Excluding test_jit as --mps replaces it",
    }.items():
        assert reason in tree.run("--dry-run", *line.split()).expect(0).stderr
    assert "use -i test_jit" in tree.run("-i", "jit/test_part").expect(2).stderr


def test_variables(tree):
    assert chosen(tree, TESTS_TO_INCLUDE="test_nn onnx/test_x") == {"test_nn"}
    assert chosen(tree, "-i test_nn test_jit", TESTS_TO_INCLUDE="test_nn test_torch") == {"test_nn"}
    assert chosen(tree, PYTORCH_TEST_WITH_ROCM="1") == ORDINARY - {"test_jit_legacy"}
    assert chosen(tree, PYTORCH_TEST_WITH_SLOW_GRADCHECK="1") == {"test_nn", "test_autograd"}
    assert all(planned(tree.run("--dry-run", TEST_CONFIG="distributed")).values())
    assert list(tree.run(TESTS_TO_INCLUDE="test_typo").expect(1).errors) == ["test/test_typo.py"]


def test_the_build_of_torch_drops_files(tree):
    assert chosen(tree) == ORDINARY
    tree.write(fake_torch(backends=(), cuda="13.0"))
    assert ORDINARY - chosen(tree) == {"distributed/test_store", "distributions/test_constraints"}
    tree.write(fake_torch(hip="7.0", lapack=False))
    assert ORDINARY - chosen(tree) == {"test_jit_legacy", "distributions/test_constraints"}


def test_wrong_words(tree, project):
    for line, complaint in {
        "--exclude-": "could be --exclude-aot-dispatch-tests or",
        "--dynamo --inductor": "exclude each other",
        "--pytest-xdist-workers 65": "at most 64",
        "--hw-classification GPU": "unknown value 'GPU'; did you mean",
        "--profile plain test/test_nn.py --dynamo": "unrecognized arguments: --dynamo",
    }.items():
        assert complaint in tree.run(*line.split()).expect(2).stderr


def test_shards_and_slices_cover_the_selection_once(tree):
    shards = [chosen(tree, f"--shard {index} 3") for index in (1, 2, 3)]
    assert sorted(name for shard in shards for name in shard) == sorted(ORDINARY)
    tree.write({"test/test_mps.py": "\n".join(f"def test_{n}(): pass" for n in range(20))})
    run = tree.run("-i", "test_mps", "--pytest-xdist-workers", "3").expect(0)
    assert (len(run.files), len(run.by_id)) == (3, 20)


def test_target_determination(tree):
    classes = "\n".join(f"class Test{x}:\n    def test_it(self): pass" for x in "AB")
    scores = [
        [{"test_file": "test_torch"}, 0.9],
        [{"test_file": "test_jit", "included": ["TestA"]}, 0.5],
        [{"test_file": "test_jit", "excluded": ["TestA"]}, -1],
    ]
    path = ".additional_ci_files/td_results.json"
    four = ("-i", "test_jit", "test_mps", "test_nn", "test_torch")
    assert "is off, since there is no" in tree.run("--dry-run", "--enable-td").stderr
    tree.write({"test/test_jit.py": classes, path: json.dumps({"_test_scores": scores})})
    assert tree.run(*four, "-j1").expect(0).files[-2:] == ["test/test_torch.py", "test/test_nn.py"]
    in_ci = {"CI": "1", "PR_NUMBER": "7", "GITHUB_WORKFLOW": "pull"}
    assert set(tree.run(*four, **in_ci).expect(0).by_id) == {
        "test/test_torch.py::test_it",
        "test/test_jit.py::TestA::test_it",
    }
    (exclusions,) = tree.path.glob("test/test-reports/td_exclusions-*.json")
    assert json.loads(exclusions.read_text())["included"] == [run for run, _ in scores[:2]]
    for off in ({"NO_TD": "1"}, {"GITHUB_WORKFLOW": "slow"}, {"PR_NUMBER": ""}):
        assert chosen(tree, **in_ci | off) == ORDINARY
    tree.write({path: '{"_test_scores": [["test_nn", 1]]}'})
    assert "td_results.json: entry 1 of" in tree.run("--dry-run").expect(2).stderr
