"""Checks that `audit --fix` takes no passing test out of a PyTorch checkout's CPU job.

    python benchmarks/audit_coverage.py TREE [--with-report] [NAME...]

It works on a copy. The NAMEs are a sample of files, which run before and after the fix; with
`--with-report`, the fix gets the first run as evidence. Every class that was labelled anywhere in
the tree then runs on the CPU: no generic one may skip, and none for a card may pass.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import groupby
from pathlib import Path

from common import RUNNER

JOB = ("--config", "release", "--device", "cpu")
SAMPLE = """
    test_type_info test_complex test_functional_optim test_pytree test_comparison_utils test_itt
    test_futures test_logging test_per_overload_api test_native_functions test_vulkan test_monitor
    test_subclass test_stateless test_module_tracker test_numpy_interop test_autocast test_package
    test_cuda_sanitizer test_cuda_trace test_cuda_primary_ctx test_fx_passes test_bundled_inputs
    nn/test_dropout nn/test_lazy_modules nn/test_module_hooks nn/test_pruning dynamo/test_sources
    dynamo/test_base_output dynamo/test_cudagraphs dynamo/test_comptime
    distributed/test_c10d_spawn_gloo distributed/test_data_parallel distributed/test_fake_pg
    distributed/test_nccl distributed/test_launcher distributed/test_multi_threaded_pg
    distributed/checkpoint/test_traverse distributed/checkpoint/test_nested_dict
    distributed/checkpoint/test_planner distributed/checkpoint/test_utils
    distributed/checkpoint/test_dedup_tensors distributed/fsdp/test_utils
    distributed/fsdp/test_fsdp_fx distributed/fsdp/test_checkpoint_wrapper
    distributed/_shard/sharded_tensor/test_logger distributed/_tensor/test_common_rules
    distributed/_tensor/test_api distributed/elastic/utils/util_test
    distributed/pipelining/test_microbatch distributed/_composable/test_contract
    distributed/_composable/test_checkpoint
"""


def audit(tree, *words):
    done = subprocess.run(
        [*RUNNER, "audit", "--json", *words], cwd=tree, stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout)["classes"]


def run(tree, report, *words):
    options = ("--keep-going", "--no-retry", "-j", "1", "--report-dir", report)
    subprocess.run([*RUNNER, *options, *words], cwd=tree, capture_output=True)
    tests = json.loads(Path(report, "results.json").read_text())["tests"]
    return {test["id"]: test["outcome"] for test in tests}


def shown(title, outcomes):
    failed = [test for test in outcomes if outcomes[test] == "failed"]
    print(f"{title}: {dict(Counter(outcomes.values()))}", *failed, sep="\n  failed: ", flush=True)
    return outcomes


def run_classes(tree, report, classes):
    """With no job, so nothing is left out; file by file, since one without tests ends a run."""
    ids = [f"{entry['runs_through']}::{entry['name']}" for entry in classes]
    outcomes = {}
    for _, group in groupby(sorted(ids), key=lambda name: name.partition("::")[0]):
        outcomes.update(run(tree, report, "--no-fork", *group))
    shown(report.name, outcomes)
    started = {"::".join(test.split("::")[:2]) for test in outcomes}
    print(f"  {len(started)} of {len(ids)} classes; not started: {sorted(set(ids) - started)}")
    return outcomes


def main(original, *words):
    names = [word for word in words if word != "--with-report"] or SAMPLE.split()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tree = shutil.copytree(original, scratch / "tree", symlinks=True)
        before = shown("before", run(tree, scratch / "before", *JOB, "-i", *names))
        evidence = ("--from", scratch / "before") if "--with-report" in words else ()
        unclassified = {c["id"] for c in audit(tree) if "unclassified" in c["kind"]}
        classes = [c for c in audit(tree, "--fix", *evidence) if c["id"] in unclassified]
        print(f"labels: {dict(Counter(entry['kind'] for entry in classes))}", flush=True)
        after = shown("after", run(tree, scratch / "after", *JOB, "-i", *names))
        generic = [entry for entry in classes if entry["kind"] == "generic"]
        for_cards = [entry for entry in classes if "specific" in entry["kind"]]
        of_generic = run_classes(tree, scratch / "generic", generic)
        of_cards = run_classes(tree, scratch / "for cards", for_cards)
    wrong = {
        "lost": [t for t in before if before[t] == "passed" and after.get(t) != "passed"],
        "generic, but skipped": [t for t in of_generic if of_generic[t] == "skipped"],
        "for a card, but not skipped": [t for t in of_cards if of_cards[t] != "skipped"],
    }
    for title, tests in wrong.items():
        print("\n  ".join([f"{title}: {len(tests)}", *tests]))
    return any(wrong.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
