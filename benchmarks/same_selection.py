"""Compares `--dry-run` with that of a checkout's own `run_test.py`: the files, and the serial ones.

Each line of ARGUMENT_LISTS is tried as at a desk, and as in a pull request's CI, with made-up
results of target determination. There, a line that names its files gets one `TEST_CONFIG` in turn,
and any other line gets each. This writes into the tree, so give it a copy.
"""

import argparse
import importlib
import json
import os
import random
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from common import RUNNER

CONFIGS = (
    "default", "distributed", "dynamo_wrapped", "inductor", "slow", "crossref", "nogpu_AVX512",
    "periodic",
)  # fmt: skip
IN_CI = {"CI": "1", "PR_NUMBER": "7", "GITHUB_WORKFLOW": "pull"}


def planned(output):
    """Whether each file is serial."""
    plan = output.partition("Name: tests to run")[2].partition("Name: excluded")[0]
    serial, _, parallel = plan.partition("Parallel tests")
    name = re.compile(r"^    ([^\s,]+).* \d+/\d+$", re.M)
    return {
        **dict.fromkeys(name.findall(parallel), False),
        **dict.fromkeys(name.findall(serial), True),
    }


def by_the_script(words, variables):
    """In a fork, which saves the import of torch. None if it refuses the line."""
    with tempfile.TemporaryFile("w+") as output:
        if not (pid := os.fork()):
            try:
                os.dup2(output.fileno(), 1)
                os.dup2(output.fileno(), 2)
                os.environ.update(variables)
                sys.argv[:] = [os.path.abspath("test/run_test.py"), "--dry-run", *words]
                sys.path[0] = os.path.abspath("test")
                runpy.run_path(sys.argv[0], run_name="__main__")
                os._exit(0)
            finally:
                os._exit(1)
        has_failed = os.waitpid(pid, 0)[1]
        output.seek(0)
        return None if has_failed else planned(output.read())


def by_the_runner(words, variables):
    command, environment = [*RUNNER, "--dry-run", *words], {**os.environ, **variables}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    return {done.stderr.strip(): False} if done.returncode else planned(done.stderr)


def prepare_for_ci():
    """Fresh copies of the lists keep both from downloading any."""
    for name in (".pytorch-slow-tests.json", ".pytorch-disabled-tests.json"):
        Path("test", name).write_text("{}")
    names = sorted(by_the_script([], {}))
    scores = [[{"test_file": name}, random.Random(name).random()] for name in names]
    Path(".additional_ci_files").mkdir(exist_ok=True)
    results = {"_test_scores": scores, "_original_tests": names}
    Path(".additional_ci_files/td_results.json").write_text(json.dumps(results))


def unsharded(words):
    """The two pack shards differently, but each runs all that it has selected."""
    at = words.index("--shard") if "--shard" in words else len(words)
    return tuple(words[:at] + words[at + 3 :])


def cases(lines):
    for number, words in enumerate(lines):
        yield words, {}
        is_named = "--include" in words or "-i" in words
        for config in [CONFIGS[number % len(CONFIGS)]] if is_named else CONFIGS:
            yield words, {**IN_CI, "TEST_CONFIG": config}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree")
    parser.add_argument("argument_lists", type=Path)
    args = parser.parse_args()
    text = args.argument_lists.read_text()
    lines = list(dict.fromkeys(unsharded(shlex.split(line)) for line in text.splitlines()))
    os.chdir(args.tree)
    importlib.import_module("torch._dynamo")
    source, counts = Path("test/run_test.py").read_text(), Counter()
    with tempfile.TemporaryDirectory() as binaries:
        for name in re.findall(r"cpp/(\w+)", text):
            Path(binaries, name).touch()
        os.environ["CPP_TESTS_DIR"] = binaries
        prepare_for_ci()
        for words, variables in cases(lines):
            # The script hands an option that it lacks to pytest, which refuses it. The one for
            # uploads selects nothing, and would take most lines out of the comparison.
            options = (w for w in words if re.match(r"--\w", w) and "upload-artifacts" not in w)
            if any(f'"{option}"' not in source for option in options):
                counts["with a newer option"] += 1
            elif (theirs := by_the_script(words, variables)) is None:
                counts["refused by the script"] += 1
            elif (ours := by_the_runner(words, variables)) == theirs:
                counts["same"] += 1
            else:
                counts["different"] += 1
                print(shlex.join(words), variables, sorted(ours.items() ^ theirs.items())[:9])
    print(f"{len(lines)} distinct lines: {dict(counts)}")


if __name__ == "__main__":
    main()
