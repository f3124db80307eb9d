"""All that a version of PyTorch's `run_test.py` knows about files, as data."""

from dataclasses import fields
from enum import Enum

from testrunner.settings import yaml_values
from testrunner.support.records import frozen

# Names of files, in which `*` is any text. One that begins with `!` makes an exception.
Names = tuple[str, ...]


class ScriptFeature(str, Enum):
    """A way in which versions of `run_test.py` differ."""

    EXCLUDE_BY_PREFIX = "exclude_by_prefix"
    TD_IN_SOME_CONFIGS = "td_in_some_configs"
    PERIODIC_MARKER = "periodic_marker"
    MPS_CLASSES_ONLY = "mps_classes_only"
    TORCHCI_REPORTS = "torchci_reports"
    BACKENDS_PER_TEST = "backends_per_test"
    TWO_OR_THREE_RANKS = "two_or_three_ranks"
    INIT_LABELS = "init_labels"
    UCC = "ucc"
    REPEAT_DISTRIBUTED = "repeat_distributed"
    SETUP_PY = "setup_py"
    DOCTEST_WARNINGS = "doctest_warnings"
    DOCTEST_DISTRIBUTED = "doctest_distributed"


@frozen
class CheckoutLists:
    blocked_prefixes: Names = ()
    blocked: Names = ()
    extra: Names = ()
    serial: Names = ()
    no_reruns: Names = ()

    # The groups that options take or leave out.
    aot_dispatch: Names = ()
    core: Names = ()
    cpp: Names = ()
    cpython: Names = ()
    distributed: Names = ()
    dynamo: Names = ()
    einops: Names = ()
    export: Names = ()
    functorch: Names = ()
    inductor: Names = ()
    jit: Names = ()
    jit_executor: Names = ()
    mps: Names = ()
    mps_only: Names = ()
    onnx: Names = ()
    openreg: Names = ()
    quantization: Names = ()
    xpu_only: Names = ()

    not_on_cuda_builds: Names = ()
    not_on_python_3_12: Names = ()
    not_on_rocm: Names = ()
    not_on_rocm_gfx1100: Names = ()
    not_on_s390x: Names = ()
    not_on_windows: Names = ()
    not_on_windows_arm: Names = ()
    not_on_windows_sm89: Names = ()
    not_on_windows_sm120: Names = ()
    not_on_xpu: Names = ()
    not_without_lapack: Names = ()
    not_with_slow_gradcheck: Names = ()

    process_per_test: Names = ()
    shared_classes: Names = ()  # Each is `file::Class`.
    each_backend: Names = ()
    unknown_handlers: Names = ()

    habits: Names = ()  # Its `ScriptFeature`s, under the key that users have stored.
    slow_list_url: Names = ()
    disabled_list_url: Names = ()

    def has(self, feature: ScriptFeature) -> bool:
        return feature in self.habits


def read_checkout_lists(node: yaml_values.Value) -> tuple[dict[str, Names]]:
    """Reads one layer. Each key that it has replaces that of the layers before."""
    feature = yaml_values.one_of(tuple(feature.value for feature in ScriptFeature))
    readers: dict[str, yaml_values.Reader] = {
        f.name: yaml_values.texts for f in fields(CheckoutLists)
    }
    readers["habits"] = lambda value: tuple(map(feature, value.elements()))
    return (node.read_keys(readers),)
