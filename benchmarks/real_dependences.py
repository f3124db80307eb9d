"""A bare `bisect` on order-dependent tests of real projects, with each answer checked by pytest.

real_dependences.py CASES.json [PROJECT...]

Each case has "project", "test", "kind" (victim or brittle), "pythonpath", and the "dir" of a git
checkout that this script may clean. Start it with a Python that has the projects' dependencies.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter

from common import PYTEST, RUNNER

BUDGET = "120"


def in_a_fresh_tree(case, command):
    for words in (["clean", "-fdxq"], ["checkout", "-q", "."]):
        subprocess.run(["git", *words], cwd=case["dir"], check=True)
    with tempfile.TemporaryDirectory() as home:
        variables = {**os.environ, "PYTHONPATH": case["pythonpath"], "HOME": home, "TMPDIR": home}
        options = {"cwd": case["dir"], "env": variables, "capture_output": True, "text": True}
        return subprocess.run(command, **options)


def is_confirmed(case, found):
    words = ["-p", "no:cacheprovider", "-rp", "-q", *found["order"], case["test"]]
    has_passed = f"PASSED {case['test']}\n" in in_a_fresh_tree(case, [*PYTEST, *words]).stdout
    return bool(found["culprits"]) and has_passed is (case["kind"] == "brittle")


def main(path, *projects):
    counts = Counter()
    with open(path) as file:
        cases = [case for case in json.load(file) if case["project"] in projects or not projects]
    for case in cases:
        start, words = time.perf_counter(), ["bisect", case["test"], "--json", "--budget", BUDGET]
        done = in_a_fresh_tree(case, [*RUNNER, *words])
        seconds, found = time.perf_counter() - start, json.loads(done.stdout or "null")
        changes = ["git", "status", "--porcelain", "--untracked-files=no"]
        counts["left a tracked file changed"] += bool(
            subprocess.check_output(changes, cwd=case["dir"])
        )
        is_right = bool(found) and is_confirmed(case, found)
        counts.update(cases=1, culprits=is_right, proved=is_right and found["proved"])
        answer = f"{found['verdict']} {found['state']}" if found else done.stderr[-300:]
        mark = "MISSED" if not is_right else "proved" if found["proved"] else "UNPROVED"
        print(f"{mark:<8} {seconds:4.0f} s  {case['project']} {case['test']}: {answer}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
