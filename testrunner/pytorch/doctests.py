"""The `doctests` entry: a test for each example in the installed torch's docstrings.

A worker collects this module through a stub, which calls `tests` with the run's choices.
"""

import os
import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pytest

_PREAMBLE = (
    "from torch import nn",
    "import torch.nn.functional as F",
    "import torch",
    "import warnings",
)
# xdoctest splits at a backslash and an n.
_CONFIG = {"global_exec": r"\n".join(_PREAMBLE), "options": "+IGNORE_WHITESPACE", "colored": False}


def tests(command: str, warnings_fail: bool, has_features: bool) -> Any:
    torch = import_module("torch")
    excluded = ["torch._vendor.*"]
    features = {"ONNX": all(map(find_spec, ("onnx", "onnxruntime", "onnxscript")))}
    if has_features:
        features.update(MPS=torch.mps.is_available(), DISTRIBUTED=torch.distributed.is_available())
    os.environ.update((f"TORCH_DOCTEST_{name}", "1") for name in features if features[name])
    if not features["ONNX"]:
        excluded.append("torch.onnx.*")

    package = os.path.dirname(torch.__file__ or "")
    with warnings.catch_warnings(record=True) as unreadable:
        parse = import_module("xdoctest.core").parse_doctestables
        # Upstream asks for static analysis of Google's style, in a place where xdoctest ignores it.
        examples = list(parse(package, exclude=excluded, style="auto", analysis="auto"))
    complaints = [str(w.message) for w in unreadable if "doctest" in str(w.message).lower()]
    if complaints and warnings_fail:
        pytest.fail("\n\n".join(complaints), pytrace=False)
    if command not in ("all", "list"):
        examples = [example for example in examples if command in example.valid_testnames]
        if not examples:
            pytest.fail(f"--xdoctest-command: there is no doctest {command!r}", pytrace=False)

    @pytest.mark.parametrize("example", examples, ids=_name)
    def test_example(example: Any) -> None:
        if command == "list":
            pytest.skip("only listed")
        if command == "all" and example.is_disabled():
            pytest.skip("disabled in its docstring")
        example.mode = "native"
        example.config.update(_CONFIG)
        summary = example.run(verbose=0, on_error="return")
        if summary["failed"]:
            pytest.fail("\n".join(example.repr_failure()), pytrace=False)
        if warnings_fail and example.warn_list:
            texts = (f"{w.category.__name__}: {w.message}" for w in example.warn_list)
            pytest.fail("\n".join(texts), pytrace=False)
        if summary["skipped"]:
            pytest.skip("all of it is skipped")

    return test_example


def _name(example: Any) -> str:
    return f"{example.modname}.{example.callname}:{example.num}"
