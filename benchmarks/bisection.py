"""Times `bisect` beside detect-test-pollution, and counts the verdicts on coin flips.

bisection.py cases DIR   each directory in DIR has a suite, and an expected.json with its
                         "victim" and "culprits"; the suites that import torch are also summed apart
bisection.py large       one file of 1,000 torch tests
bisection.py coins       400 tests that each fail half the time
bisection.py rare        50 searches each for victims that fail 1 time in 2, 4 and 6 when polluted
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import RUNNER

PEER = [sys.executable, "-c", "from detect_test_pollution import main; main()"]
PEER_LIMIT = 120
COINS = """
import os
import pytest

@pytest.mark.parametrize("n", range(20))
def test_coin(n):
    assert os.urandom(1)[0] % 2
"""
RARE_VICTIM = "def test_victim():\n    assert not SEEN or random.SystemRandom().randrange({})\n"
SEARCHES = 50


def attempt(command, suite):
    """Seconds and output, in a fresh copy of the suite."""
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(suite, directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
        Path(directory).chmod(0o700)
        start = time.perf_counter()
        done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        return time.perf_counter() - start, done.stdout


def race(suite, victim, culprits):
    """Our seconds and the peer's, each None without the right answer."""
    ours, output = attempt(
        [*RUNNER, "bisect", victim, "-j", "auto", "--json", "--test-timeout", "10"], suite
    )
    found = json.loads(output)
    limited = ["timeout", str(PEER_LIMIT), *PEER]
    peer, output = attempt([*limited, "--failing-test", victim, "--tests", "."], suite)
    ours = ours if found["culprits"] == culprits else None
    peer = peer if f"the polluting test is: {culprits[0]}\n" in output else None
    shown = ["unsolved" if seconds is None else f"{seconds:.1f} s" for seconds in (ours, peer)]
    print(f"  {suite.name:<26} {shown[0]:>9} {shown[1]:>9}  {found['probes']} probes", flush=True)
    return ours, peer


def summarise(times):
    both = [(ours, peer) for ours, peer in times if ours and peer]
    ours, peer = map(sum, zip(*both, strict=True))
    print(f"Both solve {len(both)}: {ours:.0f} s against {peer:.0f} s, {peer / ours:.1f} times")


def cases(directory):
    expected = {p.parent: json.loads(p.read_text()) for p in directory.glob("*/expected.json")}
    # The peer cannot solve the others: it names one test, and has no timeout.
    single = {
        suite: case
        for suite, case in sorted(expected.items())
        if case["kind"] == "victim"
        and "failure_mode" not in case
        and ["::" in culprit for culprit in case["culprits"]] == [True]
    }
    times = {suite: race(suite, case["victim"], case["culprits"]) for suite, case in single.items()}
    summarise(times.values())
    print("Of the suites that import torch")
    summarise(times[suite] for suite in times if imports_torch(suite))


def imports_torch(suite):
    return any("import torch" in file.read_text() for file in suite.glob("*.py"))


def large(scratch):
    """The second kind of state is one that no record shows."""
    for name, change, check in (
        ("registered", "torch.set_default_dtype(torch.float64)", "torch.ones(1).itemsize == 4"),
        ("unseen", "WEIGHTS.add_(1)", "WEIGHTS.item() == 0"),
    ):
        bodies = ["assert torch.ones(4).sum() == 4"] * 1000
        bodies[617], bodies[999] = change, f"assert {check}"
        tests = "".join(f"def test_{n:03}():\n    {body}\n" for n, body in enumerate(bodies))
        (scratch / name).mkdir()
        (scratch / name / "test_a.py").write_text(
            f"import torch\nWEIGHTS = torch.zeros(1)\n{tests}"
        )
        summarise([race(scratch / name, "test_a.py::test_999", ["test_a.py::test_617"])])


def coins(scratch):
    for number in range(20):
        (scratch / f"test_{number}.py").write_text(COINS)
    command = [*RUNNER, "-j", "auto", "--report-dir", "report", "--retry-budget", "0"]
    command += ["--on-flaky", "warn"]  # Or only the first ten failures would be judged.
    subprocess.run(command, cwd=scratch, capture_output=True)
    tests = json.loads((scratch / "report" / "results.json").read_text())["tests"]
    print(dict(Counter(test["verdict"] for test in tests if test["outcome"] == "failed")))


def rare(scratch):
    for once_in in (2, 4, 6):
        answers, total = Counter(), 0
        for search in range(SEARCHES):
            bodies = ["pass"] * 12
            bodies[polluter := search % len(bodies)] = "SEEN.append(1)"
            tests = "".join(f"def test_{n}():\n    {body}\n" for n, body in enumerate(bodies))
            source = f"import random\nSEEN = []\n{tests}{RARE_VICTIM.format(once_in)}"
            (scratch / "test_a.py").write_text(source)
            command = [*RUNNER, "bisect", "test_a.py::test_victim", "--json"]
            seconds, output = attempt(command, scratch)
            found, total = json.loads(output), total + seconds
            if found["culprits"] == [f"test_a.py::test_{polluter}"]:
                answers["solved"] += 1
            elif found["culprits"]:
                answers["innocent named"] += 1
            else:
                answers[found["verdict"] or "never failed"] += 1
        print(f"1 in {once_in}: {dict(answers)}, {total / SEARCHES:.1f} s each", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=("cases", "large", "coins", "rare"))
    parser.add_argument("directory", nargs="?", type=Path)
    args = parser.parse_args()
    if args.kind == "cases" and not args.directory:
        parser.error("cases needs a directory")
    with tempfile.TemporaryDirectory() as scratch:
        kinds = {"cases": cases, "large": large, "coins": coins, "rare": rare}
        kinds[args.kind](args.directory or Path(scratch))
