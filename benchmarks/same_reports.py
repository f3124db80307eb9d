"""Runs some files under a checkout's `run_test.py` and under this runner, as CI does.

    python benchmarks/same_reports.py TREE

It prints the exit codes and compares the JUnit cases. It adds four files to TREE while it runs,
empties `test/test-reports`, and writes empty slow and disabled lists, so nothing is downloaded.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

RUNNER = Path(__file__).resolve().parent.parent / "run_tests.py"
FILE = """import os
from torch.testing._internal.common_utils import TestCase, run_tests
class TestIt(TestCase):
    def test_a(self): pass
    def test_b(self): {}
    def test_c(self): pass
if __name__ == "__main__":
    run_tests()
"""
MADE_UP = {
    "test_zz_failing": "self.fail()",
    "test_zz_crashing": "os.abort()",
    "test_zz_flaky": "os.path.exists('zz_seen') or self.fail(open('zz_seen', 'w').close())",
    "test_zz_passing": "self.skipTest('no')",
}
REAL = (
    ["test_type_info"],
    ["test_ci_sanity_check_fail"],
    ["distributed/algorithms/quantization/test_quantization"],
    ["distributed/test_distributed_spawn", "-k", "test_all_reduce_sum and not cuda"],
    ["distributed/test_pg_wrapper", "-k", "Gloo and hang"],
    ["distributed/test_store", "-k", "HashStoreTest"],
)


def run(script, words, test):
    shutil.rmtree(test / "test-reports", ignore_errors=True)
    (test / "zz_seen").unlink(missing_ok=True)
    start = time.monotonic()
    command = [sys.executable, script, "--keep-going", "-i", *words]
    done = subprocess.run(
        command, cwd=test.parent, env={**os.environ, "CI": "1"}, capture_output=True
    )
    cases = set()
    for path in test.glob("test-reports/*/*/*.xml"):
        for case in filter(lambda case: case.get("name"), ElementTree.parse(path).iter("testcase")):
            tags = {child.tag for child in case} - {"system-out", "system-err"}
            names = map(case.get, ("file", "classname", "name"))
            cases.add((*path.parts[-3:-1], *names, " ".join(sorted(tags))))
    return done.returncode, cases, time.monotonic() - start


def main(tree):
    test = Path(tree, "test").resolve()
    for kind in ("slow", "disabled"):
        (test / f".pytorch-{kind}-tests.json").write_text("{}")
    try:
        for name, body in MADE_UP.items():
            (test / f"{name}.py").write_text(FILE.format(body))
        for words in (*([name] for name in MADE_UP), *REAL):
            theirs, ours = (run(script, words, test) for script in ("test/run_test.py", RUNNER))
            print(
                f"{' '.join(words)}: exit {theirs[0]} and {ours[0]}, {len(theirs[1] & ours[1])} "
                f"cases the same, {theirs[2]:.0f} s and {ours[2]:.0f} s",
                flush=True,
            )
            for side, cases in (("theirs", theirs[1] - ours[1]), ("ours", ours[1] - theirs[1])):
                print(*(f"  only {side}: {case}\n" for case in sorted(cases)), sep="", end="")
    finally:
        for name in (*(f"{name}.py" for name in MADE_UP), "zz_seen"):
            (test / name).unlink(missing_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
