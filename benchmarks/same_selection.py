"""Compares `--dry-run` with that of a checkout's own `run_test.py`, for each line of a file.

    python benchmarks/same_selection.py TREE ARGUMENT_LISTS

The two runners pack shards differently, so a sharded line is compared over all its shards.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

RUNNER = Path(__file__).resolve().parent.parent / "run_tests.py"


def selected(script, words, tree, environment):
    """None if the line is refused."""
    command = [sys.executable, script, "--dry-run", *words]
    done = subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True)
    plan = done.stderr.partition("Name: tests to run")[2].partition("Name: excluded")[0]
    return None if done.returncode else set(re.findall(r"^    (\S+) \d+/\d+$", plan, re.M))


def shards(words):
    if "--shard" not in words:
        return words, [words]
    at = words.index("--shard")
    before, count, after = words[:at], int(words[at + 2]), words[at + 3 :]
    each = [[*before, "--shard", str(i + 1), str(count), *after] for i in range(count)]
    return before + after, each


def main(tree, lists):
    text, source = Path(lists).read_text(), Path(tree, "test", "run_test.py").read_text()
    counts = dict.fromkeys(("same", "different", "refused upstream", "with a newer option"), 0)
    with tempfile.TemporaryDirectory() as binaries:
        for name in re.findall(r"cpp/(\w+)", text):
            Path(binaries, name).touch()
        environment = {**os.environ, "CPP_TESTS_DIR": binaries}
        for line in text.splitlines():
            whole, each = shards(shlex.split(line))
            # Upstream hands an option that it lacks to pytest, which refuses it. The one for
            # uploads selects nothing, and would take most lines out of the comparison.
            whole = [word for word in whole if word != "--upload-artifacts-while-running"]
            if any(re.match(r"--\w", word) and f'"{word}"' not in source for word in whole):
                counts["with a newer option"] += 1
            elif (theirs := selected("test/run_test.py", whole, tree, environment)) is None:
                counts["refused upstream"] += 1
            else:
                parts = (selected(RUNNER, words, tree, environment) for words in each)
                ours = set().union(*({"(refused)"} if part is None else part for part in parts))
                counts["same" if ours == theirs else "different"] += 1
                if ours != theirs:
                    print(f"{line}\n  only ours: {ours - theirs}\n  only theirs: {theirs - ours}")
    print(counts)


if __name__ == "__main__":
    main(*sys.argv[1:])
