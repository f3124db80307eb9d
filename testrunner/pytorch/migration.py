"""Turns the answer of `run_test.py` into `checkout_lists`, so that a checkout can drop it."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from testrunner.protocol.with_script import REPORT_SOURCE, Answer
from testrunner.pytorch import checkout, lists, published
from testrunner.settings.checkout_lists import CheckoutLists, Names, ScriptFeature

_GROUPS = {
    "AOT_DISPATCH_TESTS": "aot_dispatch",
    "CORE_TEST_LIST": "core",
    "CPYTHON_TESTS": "cpython",
    "DISTRIBUTED_TESTS": "distributed",
    "DYNAMO_CORE_TESTS": "dynamo",
    "FUNCTORCH_TESTS": "functorch",
    "INDUCTOR_TESTS": "inductor",
    "JIT_EXECUTOR_TESTS": "jit_executor",
    "ONNX_TESTS": "onnx",
    "QUANTIZATION_TESTS": "quantization",
    "TORCH_EXPORT_TESTS": "export",
    "XPU_TEST": "xpu_only",
    "--mps": "mps",
}
_BLOCK_LISTS = {
    "ROCM_BLOCKLIST": "not_on_rocm",
    "S390X_BLOCKLIST": "not_on_s390x",
    "TESTS_REQUIRING_LAPACK": "not_without_lapack",
    "WINDOWS_BLOCKLIST": "not_on_windows",
    "XPU_BLOCKLIST": "not_on_xpu",
}


def as_lists(answer: Answer, shipped: CheckoutLists, root: Path) -> CheckoutLists:
    """The shipped lists stand in where the script has no value to give."""
    values, tests = answer.values, answer.tests
    found = {key: lists.prefixes(values.get(name, ())) for name, key in _BLOCK_LISTS.items()}
    if "S390X_BLOCKLIST" in values:
        found["not_on_s390x"] += ("distributed*",)
    for name in _GROUPS.keys() & values.keys():
        found[_GROUPS[name]] = _as_patterns(values[name], getattr(shipped, _GROUPS[name]), tests)
    found["mps_only"] = tuple(n for n in values.get("--mps", ()) if n not in answer.selected)
    found["openreg"] = tuple(name for name in shipped.openreg if name not in answer.selected)
    found["not_with_slow_gradcheck"] = values.get("TESTS_NOT_USING_GRADCHECK", ())
    if kept := values.get("TESTS_USING_GRADCHECK"):
        found["not_with_slow_gradcheck"] = ("*", *(f"!{name}" for name in kept))
    found["serial"] = tuple(name for name in answer.serial if "distributed" not in name)
    for kind in ("slow", "disabled"):
        found[f"{kind}_list_url"] = published.urls_of(kind, answer.urls)
    found["habits"] = (*answer.habits, *_features(answer))
    found.update(_discovery(answer, shipped, root))
    found.update(_starts(answer, shipped, root))
    return replace(shipped, **found)


def _as_patterns(members: Collection[str], shipped: Names, tests: Names) -> Names:
    """Uses the shipped patterns that fit, so that a file which is added later finds its group."""
    patterns = [p for p in shipped if "*" in p and any(lists.is_listed(m, (p,)) for m in members)]
    matched = {name for name in tests if lists.is_listed(name, tuple(patterns))}
    exceptions = (f"!{name}" for name in sorted(matched.difference(members)))
    return (*patterns, *(name for name in members if name not in matched), *exceptions)


def _discovery(answer: Answer, shipped: CheckoutLists, root: Path) -> dict[str, Names]:
    files, tests = checkout.test_files(root), set(answer.tests)
    prefixes = tuple(p for p in shipped.blocked_prefixes if not any(t.startswith(p) for t in tests))
    blocked = [name for name in sorted(files - tests) if not name.startswith(prefixes)]
    blocked += [n for n in shipped.blocked if n.startswith(checkout.CPP) and n not in tests]
    extra = (name for name in sorted(tests - files) if not name.startswith(checkout.CPP))
    return {"blocked_prefixes": prefixes, "blocked": tuple(blocked), "extra": tuple(extra)}


def _starts(answer: Answer, shipped: CheckoutLists, root: Path) -> dict[str, Names]:
    last = {name: passes[-1] for name, passes in answer.passes.items() if name != lists.DOCTESTS}
    without_reruns = [name for name, start in last.items() if not start.has_reruns]
    return {
        "each_backend": tuple(name for name, start in last.items() if start.backend),
        "process_per_test": tuple(n for n, s in last.items() if s.isolates and not s.backend),
        "shared_classes": tuple(f"{n}::{c}" for n, s in last.items() for c in s.shared_classes),
        "no_reruns": _as_patterns(without_reruns, shipped.no_reruns, tuple(last)),
        "unknown_handlers": tuple(
            name
            for name in answer.handled
            if name not in checkout.SOURCES or not (root / checkout.SOURCES[name]).exists()
        ),
    }


def _features(answer: Answer) -> Iterator[str]:
    starts = [start for passes in answer.passes.values() for start in passes]
    backends = [start for start in starts if start.backend]
    if any(start.isolates for start in backends):
        yield ScriptFeature.BACKENDS_PER_TEST.value
    if any("-init-" in start.variables.get(REPORT_SOURCE, "") for start in backends):
        yield ScriptFeature.INIT_LABELS.value
    if any(start.backend == "ucc" for start in backends):
        yield ScriptFeature.UCC.value
    if any("TORCH_DOCTEST_DISTRIBUTED" in start.variables for start in starts):
        yield ScriptFeature.DOCTEST_DISTRIBUTED.value
