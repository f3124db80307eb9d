"""Whether `--changed` runs every test that an edit breaks, and what share of the time it saves.

DIRECTORY is a git repository with no uncommitted change; give it a copy. Each edit negates a
condition, changes a constant, or makes a function raise, in a file under SOURCE. One that breaks
no test in a whole run does not count. That run has a history of its own, so it teaches nothing.
"""

import argparse
import ast
import json
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from common import RUNNER


def edits(source):
    """Each is a line, a span of its bytes, and what takes the place of that."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.If):
            target, new = node.test, "not ({})"
        elif isinstance(node, ast.Return) and node.value:
            target, new = node.value, "1 // 0"
        elif isinstance(node, ast.Constant) and type(node.value) is int:
            target, new = node, "({} + 1)"
        else:
            continue
        if target.lineno == target.end_lineno:
            yield target.lineno - 1, target.col_offset, target.end_col_offset, new


def edited(source, number, start, end, new):
    lines = source.splitlines(keepends=True)
    line = lines[number]
    lines[number] = line[:start] + new.encode().replace(b"{}", line[start:end]) + line[end:]
    return b"".join(lines)


def run(directory, scratch, history, arguments):
    """Its seconds, and the tests and files that fail."""
    report = scratch / "report"
    options = ["--report-dir", report, "--history", scratch / history, "--test-timeout", "20"]
    start = time.perf_counter()
    command = [*RUNNER, "-j", "auto", "--no-retry", "--keep-going", *options, *arguments]
    subprocess.run(command, cwd=directory, capture_output=True)
    seconds = time.perf_counter() - start
    results = json.loads((report / "results.json").read_text())
    failed = {t["id"] for t in results["tests"] if t["outcome"] in ("failed", "crashed", "timeout")}
    shutil.rmtree(report)
    return seconds, failed | {unit["file"] for unit in results["units"] if unit["error"]}


def write(path, content):
    path.write_bytes(content)
    for bytecode in path.parent.glob(f"__pycache__/{path.stem}.*"):
        bytecode.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("source")
    parser.add_argument("--edits", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args, arguments = parser.parse_known_args()
    files = sorted((args.directory / args.source).rglob("*.py"))
    places = [(path, edit) for path in files for edit in edits(path.read_bytes())]
    random.Random(args.seed).shuffle(places)
    breaking, harmless, failures, misses, whole_time, changed_time = 0, 0, 0, 0, 0.0, 0.0
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        _, anyway = run(args.directory, scratch, "kept", arguments)
        while breaking < args.edits and places:
            path, edit = places.pop()
            original = path.read_bytes()
            try:
                write(path, edited(original, *edit))
                seconds, broken = run(args.directory, scratch, "apart", arguments)
                if broken := broken - anyway:
                    fewer, found = run(args.directory, scratch, "kept", [*arguments, "--changed"])
            finally:
                write(path, original)
            if not broken:
                harmless += 1
                continue
            breaking, failures = breaking + 1, failures + len(broken)
            whole_time, changed_time = whole_time + seconds, changed_time + fewer
            for test in sorted(broken - found):
                misses += 1
                print(f"  missed: {test}, after {path}:{edit[0] + 1}")
            print(f"{breaking}: {path.name}, {seconds:.1f} s against {fewer:.1f} s", flush=True)
    print(f"{breaking} edits broke {failures} tests, and {harmless} more broke none")
    print(f"{misses} missed; {1 - changed_time / whole_time:.0%} of {whole_time:.0f} s saved")


if __name__ == "__main__":
    main()
