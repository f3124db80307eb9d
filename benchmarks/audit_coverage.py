"""Labels classes of a PyTorch checkout from measurement, and checks that no test leaves the jobs.

    python benchmarks/audit_coverage.py TREE [NAME...]

It works on a copy. The NAMEs are a sample of files. They run in a CPU job, and in a CUDA job on the
tests' fake driver, on which whatever uses the card fails. Then `audit --fix` gets both reports, the
jobs run again, and `diff` compares the two rounds.
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections import Counter
from pathlib import Path

from common import RUNNER

DRIVERS = Path(__file__).resolve().parent.parent / "tests" / "drivers.py"
SAMPLE = """
    test_type_info test_complex test_functional_optim test_pytree test_comparison_utils test_itt
    test_futures test_logging test_per_overload_api test_native_functions test_vulkan test_monitor
    test_subclass test_stateless test_module_tracker test_numpy_interop test_autocast test_package
    test_cuda_sanitizer test_cuda_trace test_cuda_primary_ctx test_fx_passes test_bundled_inputs
    nn/test_dropout nn/test_lazy_modules nn/test_module_hooks nn/test_pruning dynamo/test_sources
    dynamo/test_base_output dynamo/test_cudagraphs dynamo/test_comptime
    distributed/test_fake_pg distributed/test_nccl distributed/test_launcher
    distributed/checkpoint/test_traverse distributed/checkpoint/test_nested_dict
    distributed/checkpoint/test_planner distributed/checkpoint/test_dedup_tensors
    distributed/pipelining/test_microbatch distributed/_composable/test_contract
"""


def run_jobs(tree, place, names, driver):
    for device, variables in (("cpu", {}), ("cuda", {"PYTHONPATH": str(driver)})):
        job = ("--config", "pull", "--device", device, "--keep-going", "--no-retry")
        command = [*RUNNER, *job, "--report-dir", place / device, "-i", *names]
        done = subprocess.run(
            command, cwd=tree, env={**os.environ, **variables}, capture_output=True, text=True
        )
        print(f"  {device}: {(done.stdout or done.stderr).splitlines()[-1]}", flush=True)


def answer(tree, *words):
    done = subprocess.run([*RUNNER, *words, "--json"], cwd=tree, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def main(original, *names):
    names = names or SAMPLE.split()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tree = shutil.copytree(original, scratch / "tree", symlinks=True)
        (driver := scratch / "driver").mkdir()
        (driver / "sitecustomize.py").write_text(textwrap.dedent(runpy.run_path(DRIVERS)["CARDS"]))
        run_jobs(tree, scratch / "base", names, driver)

        found = answer(tree, "audit", "--from", scratch / "base")
        ran = {f"test/{name}.py" for name in names}
        classes = [c for c in found["classes"] if c["runs_through"] in ran]
        unclassified = [c for c in classes if "unclassified" in c["kind"]]
        labels = Counter(c["suggestion"] for c in unclassified if c["status"] == "confident")
        print(f"{len(names)} files have {len(unclassified)} unclassified classes: {dict(labels)}")
        print(*found["device_time"]["jobs"], sep="\n", flush=True)
        answer(tree, "audit", "--fix", "--from", scratch / "base")

        run_jobs(tree, scratch / "new", names, driver)
        changes = answer(tree, "diff", scratch / "base", scratch / "new")
    del changes["schema"]
    print({kind: len(entries) for kind, entries in changes.items()})
    return bool(changes["lost"] or changes["newly_skipped"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
