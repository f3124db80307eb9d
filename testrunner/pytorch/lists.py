"""A checkout's lists: the profile's, then those in its own scripts, then its settings'."""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from testrunner.pytorch.expressions import Script, addition, exceptions, prefixes
from testrunner.settings.checkout_lists import CheckoutLists, Names, ScriptFeature
from testrunner.support.source_text import assignments, read_source
from testrunner.support.wording import matches_any

Found = dict[str, Names]

# Entries whose handler goes by their name.
DOCTESTS = "doctests"
SANITY_CHECK = "test_ci_sanity_check_fail"
OPENREG = "test_openreg"
EXTENSIONS = ("test_cpp_extensions_aot_ninja", "test_cpp_extensions_aot_no_ninja")
AUTOLOAD = ("test_autoload_enable", "test_autoload_disable")
NAMED_HANDLERS = (DOCTESTS, SANITY_CHECK, OPENREG, *EXTENSIONS, *AUTOLOAD)

_DISCOVERY_KEYWORDS = {
    "blocklisted_patterns": "blocked_prefixes",
    "blocklisted_tests": "blocked",
    "extra_tests": "extra",
}
_VARIABLES = {
    "AOT_DISPATCH_TESTS": "aot_dispatch",
    "CORE_TEST_LIST": "core",
    "CPP_TESTS": "cpp",
    "CPYTHON_TESTS": "cpython",
    "DISTRIBUTED_TESTS": "distributed",
    "DYNAMO_CORE_TESTS": "dynamo",
    "FUNCTORCH_TESTS": "functorch",
    "INDUCTOR_TESTS": "inductor",
    "JIT_EXECUTOR_TESTS": "jit_executor",
    "MPS_TESTS": "mps",
    "ONNX_TESTS": "onnx",
    "QUANTIZATION_TESTS": "quantization",
    "TORCH_EXPORT_TESTS": "export",
    "XPU_TEST": "xpu_only",
    "TESTS_NOT_USING_GRADCHECK": "not_with_slow_gradcheck",
}
_BLOCK_LISTS = {
    "ROCM_BLOCKLIST": "not_on_rocm",
    "S390X_BLOCKLIST": "not_on_s390x",
    "TESTS_REQUIRING_LAPACK": "not_without_lapack",
    "WINDOWS_BLOCKLIST": "not_on_windows",
    "XPU_BLOCKLIST": "not_on_xpu",
}
# Lists that have no name, by the condition of the `if` that holds them.
_CONDITIONS = {
    "not_on_cuda_builds": r"torch\.version\.cuda is not None",
    "not_on_python_3_12": r"version_info >= \(3, 12\)",
    "not_on_rocm_gfx1100": r"gfx1100",
    "not_on_windows_arm": r"x64",
    "not_on_windows_sm89": r"(?i)sm_?89|\(8, 9\)",
    "not_on_windows_sm120": r"(?i)sm_?120|\(12, 0\)",
}
_SERIAL = ("CI_SERIAL_LIST", "JIT_EXECUTOR_TESTS", "ONNX_SERIAL_LIST", "RUN_PARALLEL_BLOCKLIST")
_SIGNS = {
    ScriptFeature.EXCLUDE_BY_PREFIX: r"exclude_tests\(\s*options\.exclude,\s*selected_tests,?\s*\)",
    ScriptFeature.TD_IN_SOME_CONFIGS: r'TEST_CONFIG == "nogpu_AVX512"',
    ScriptFeature.PERIODIC_MARKER: r'== "periodic"',
    ScriptFeature.MPS_CLASSES_ONLY: r"PYTORCH_TESTING_DEVICE_ONLY_FOR",
    ScriptFeature.TORCHCI_REPORTS: r"--save-torchci-reports",
    ScriptFeature.TWO_OR_THREE_RANKS: r"device_count\(\) == 2",
    ScriptFeature.INIT_LABELS: r"-init-",
    ScriptFeature.UCC: r"is_ucc_available",
    ScriptFeature.REPEAT_DISTRIBUTED: r"15 if is_distributed_test",
    ScriptFeature.SETUP_PY: r'"setup.py", "install"',
    ScriptFeature.DOCTEST_WARNINGS: r"n_warned",
    ScriptFeature.DOCTEST_DISTRIBUTED: r"TORCH_DOCTEST_DISTRIBUTED",
}
_URLS = {"slow_list_url": "slow-tests", "disabled_list_url": "disabled-tests"}


def checkout_lists(root: Path, layers: Sequence[Found]) -> tuple[CheckoutLists, set[str]]:
    """`layers` are those of the settings. Also returns the keys that only the profile has."""
    profile, *own = layers
    stated = _from_scripts(root, profile)
    for layer in own:
        stated.update(layer)
    return CheckoutLists(**{**profile, **stated}), profile.keys() - stated.keys()


def is_listed(name: str, names: Names) -> bool:
    exact, patterns, excepted = _sorted(names)
    return (name in exact or matches_any(name, patterns)) and not matches_any(name, excepted)


@cache
def _sorted(names: Names) -> tuple[frozenset[str], list[str], list[str]]:
    """Most are plain names, and each of a thousand files is looked up in each list."""
    taken = [name for name in names if not name.startswith("!")]
    excepted = [name[1:] for name in names if name.startswith("!")]
    return frozenset(taken), [name for name in taken if "*" in name], excepted


def _from_scripts(root: Path, profile: Found) -> Found:
    tools = root.parent / "tools"
    discovery = Script(str(tools / "testing" / "discover_tests.py"))
    script = Script(str(root / "run_test.py"))
    script.values = {**discovery.values, **script.values}  # It imports that one's constants.
    found = {
        **_discovery(discovery),
        **_named_lists(script),
        **_handlers(script, profile),
    }
    downloader = read_source(str(tools / "stats" / "import_test_stats.py"))
    for key, stem in _URLS.items():
        if url := re.search(rf'"(https?://[^"{{]*/{stem}[\w-]*\.json[^"]*)"', downloader):
            found[key] = (url[1],)
    # Only of the whole script can it be said that it lacks something.
    if "def get_selected_tests(" in script.source:
        found.update(_from_functions(script))
    return found


def _discovery(script: Script) -> Found:
    found = {
        _DISCOVERY_KEYWORDS[node.arg]: script.names(node.value)
        for node in ast.walk(script.tree)
        if isinstance(node, ast.keyword) and node.arg in _DISCOVERY_KEYWORDS
    }
    return {**dict.fromkeys(_DISCOVERY_KEYWORDS.values(), ()), **found} if found else {}


def _named_lists(script: Script) -> Found:
    found: Found = {}
    for variable, key in {**_VARIABLES, **_BLOCK_LISTS}.items():
        if (names := script.variable(variable)) is not None:
            found[key] = prefixes(names) if variable in _BLOCK_LISTS else names
    if "not_on_s390x" in found:
        found["not_on_s390x"] += ("distributed*",)
    if kept := script.variable("TESTS_USING_GRADCHECK"):
        found["not_with_slow_gradcheck"] = ("*", *exceptions(kept))
    if serial := tuple(name for variable in _SERIAL for name in script.variable(variable) or ()):
        found["serial"] = tuple(dict.fromkeys(serial))
    return found


def _handlers(script: Script, profile: Found) -> Found:
    table = script.values.get("CUSTOM_HANDLERS", [None])[0]
    if not isinstance(table, ast.Dict):
        return {}
    found: Found = dict.fromkeys(("process_per_test", "each_backend", "unknown_handlers"), ())
    shared: Names = ()
    for key, handler in zip(table.keys, table.values, strict=True):
        for name in set(script.names(key)).difference(NAMED_HANDLERS):
            text, usual = ast.unparse(handler), (k for k in found if name in profile.get(k, ()))
            kind = "process_per_test" if "subprocess" in text else next(usual, "unknown_handlers")
            found["each_backend" if text == "test_distributed" else kind] += (name,)
            known = (x.partition("::") for x in profile.get("shared_classes", ()))
            classes = (c for file, _, c in known if file == name and f'"{c}"' in script.source)
            shared += tuple(f"{name}::{owner}" for owner in classes)
    return {**found, "shared_classes": shared}


def _from_functions(script: Script) -> Found:
    source = script.source
    features = [feature for feature, sign in _SIGNS.items() if re.search(sign, source)]
    if "--subprocess" in ast.unparse(script.function("test_distributed")):
        features.append(ScriptFeature.BACKENDS_PER_TEST)
    found: Found = {key: () for variable, key in _BLOCK_LISTS.items() if variable not in source}
    found.update((key, ()) for key, sign in _CONDITIONS.items() if not re.search(sign, source))
    found["habits"] = tuple(feature.value for feature in features)
    found["no_reruns"] = script.variable("PYTEST_SKIP_RETRIES") or ()
    found["no_reruns"] += ("distributed*",) * ("--reruns=0" in source)
    for branch in _branches(script):
        condition = ast.unparse(branch.test)
        for key in (key for key, sign in _CONDITIONS.items() if re.search(sign, condition)):
            if names := _added(script, branch.body):
                found[key] = prefixes(names) if "rocm" in key or "windows" in key else names
        if condition == "options.mps":
            values = (value for statement in branch.body for _, value in assignments(statement))
            if names := script.names(next(values, None)):
                found.update(mps=names, mps_only=_added(script, branch.orelse))
    return found


def _branches(script: Script) -> Iterator[ast.If]:
    for top in (
        *(n for n in script.tree.body if isinstance(n, ast.If)),
        script.function("get_selected_tests"),
    ):
        yield from (node for node in ast.walk(top) if isinstance(node, ast.If))


def _added(script: Script, body: list[ast.stmt]) -> Names:
    return tuple(
        name for _, value in filter(None, map(addition, body)) for name in script.names(value)
    )
