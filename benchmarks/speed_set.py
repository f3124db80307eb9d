"""Times 23 short PyTorch files under run_test.py, pytest, pytest-xdist and this runner.

Run it with the Python that the tree's tests need: python benchmarks/speed_set.py PYTORCH_TREE
"""

import argparse
import sys
from pathlib import Path

from common import PYTEST, RUNNER, alternate, compare, run_for_outcomes, timed

FILES = """
    test_type_info test_complex test_functional_optim test_pytree test_namedtuple_return_api
    test_comparison_utils test_itt test_futures test_logging test_show_pickle test_per_overload_api
    test_native_functions test_vulkan test_set_default_mobile_cpu_allocator test_monitor
    test_subclass test_stateless test_module_tracker test_numpy_interop nn/test_dropout
    nn/test_lazy_modules nn/test_pruning nn/test_packed_sequence
""".split()  # noqa: SIM905


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--skip-upstream", action="store_true", help="it takes minutes a round")
    args = parser.parse_args()
    tree = args.tree.resolve()

    print("Outcomes, forked against cold")
    forked = run_for_outcomes(["-i", *FILES], tree)
    is_same = compare(forked, run_for_outcomes(["--no-fork", "-i", *FILES], tree))

    def ours():
        return timed([*RUNNER, "--keep-going", "-i", *FILES], tree)

    def ours_without_memory():
        for memory in (tree / ".testrunner", tree / "test" / ".testrunner"):
            (memory / "history.sqlite").unlink(missing_ok=True)
        return ours()

    pytest = [*PYTEST, "-q", *(f"{name}.py" for name in FILES)]
    xdist = [*pytest, "-n", "2", "--dist", "loadfile"]
    upstream = [sys.executable, "test/run_test.py", "--keep-going", "-i", *FILES]
    peers = {
        "pytest": lambda: timed(pytest, tree / "test"),
        "pytest -n 2 --dist loadfile": lambda: timed(xdist, tree / "test"),
    }
    if not args.skip_upstream:
        peers["run_test.py"] = lambda: timed(upstream, tree)
    runs = {"testrunner, first run": ours_without_memory, "testrunner, durations known": ours}
    print(f"Wall time, median of {args.rounds}")
    medians = alternate({**peers, **runs}, args.rounds)
    for peer in peers:
        for run in runs:
            print(f"{run}: {medians[peer] / medians[run]:.2f} times the speed of {peer}")
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())
