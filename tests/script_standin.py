"""A `run_test.py` with the names and the shape of PyTorch's, which needs no torch."""

import textwrap

SCRIPT = """
import argparse, copy, glob, json, os, subprocess, sys, tempfile, urllib.request
from multiprocessing import get_context
from pathlib import Path

HERE = Path(__file__).resolve().parent
os.makedirs(HERE.parent / ".pytest_cache", exist_ok=True)
with open(HERE.parent / ".pytest_cache" / "asked", "a") as file:
    file.write("x")
IS_CI, TEST_CONFIG = bool(os.getenv("CI")), os.getenv("TEST_CONFIG", "")
RERUN_DISABLED_TESTS = False
FOUND = [name[:-3] for name in glob.glob("**/test_*.py", root_dir=HERE, recursive=True)]
TESTS = sorted(name for name in FOUND if not name.startswith("jit/"))
CORE_TEST_LIST = ["test_a"]
DISTRIBUTED_TESTS = [name for name in TESTS if name.startswith("distributed")]
ROCM_BLOCKLIST = ["test_b"]
SERIAL = ["test_b"]
# BACKENDS = {"ucc": 3}, if dist.is_ucc_available()
BACKENDS = {"test": 1, "gloo": 3}

class Run:
    def __init__(self, classes):
        self.classes = classes
    def included(self):
        return self.classes
    def excluded(self):
        return []

class ShardedTest:
    def __init__(self, name, shard, shards):
        self.name, *classes = name.split("::")
        self.test = Run(classes)

def run_test(test, directory, options, extra=()):
    words = [f"{test.name}.py", "-vv", "--use-pytest", "-x", "--reruns=2", *extra]
    return subprocess.call([sys.executable, *words, *options.additional_args], cwd=directory)

def run_test_with_subprocess(test, directory, options):
    return run_test(test, directory, options, ["--subprocess"])

def test_distributed(test, directory, options):
    for backend, ranks in BACKENDS.items():
        for label in ("env", "file"):
            os.environ.update(BACKEND=backend, WORLD_SIZE=str(ranks), TEMP_DIR=tempfile.mkdtemp())
            os.environ["TEST_REPORT_SOURCE_OVERRIDE"] = f"dist-{backend}-init-{label}"
            if code := run_test(test, directory, options):
                return code
    return 0

CUSTOM_HANDLERS = {}

def add_options(parser):
    pass

def parse_args():
    parser = argparse.ArgumentParser()
    parser.add_argument("-i", "--include", nargs="+", choices=TESTS, default=TESTS)
    parser.add_argument("-x", "--exclude", nargs="+", choices=TESTS, default=[])
    for name in ("--core", "--mps", "--dynamo", "--ignore-win-blocklist"):
        parser.add_argument(name, action="store_true")
    parser.add_argument("--continue-through-error", action="store_true", default=False)
    parser.add_argument("--enable-td", action="store_true", default=TEST_CONFIG == "default")
    add_options(parser)
    options, options.additional_args = parser.parse_known_args()
    return options

def keeps(name, options):
    return True

def get_selected_tests(options):
    selected = ["test_mps", "test_a"] if options.mps else options.include
    excluded = [*options.exclude, *([] if options.mps else ["test_mps"])]
    if os.getenv("PYTORCH_TEST_WITH_ROCM"):
        print("Excluding test_b on ROCm", file=sys.stderr)
        excluded += ROCM_BLOCKLIST
    selected = [name for name in selected if not name.startswith(tuple(excluded))]
    return [n for n in selected if (n in CORE_TEST_LIST or not options.core) and keeps(n, options)]

def must_serial(test):
    name = getattr(test, "name", test)
    return name in SERIAL or name in CUSTOM_HANDLERS

def get_test_case_configs(dirpath):
    if url := os.getenv("LIST_URL"):
        urllib.request.urlopen(url)

def run_tests(tests, directory, options, failures):
    for test in tests:
        if CUSTOM_HANDLERS.get(test.name, run_test)(test, directory, copy.deepcopy(options)):
            failures.append(test)

def main():
    options = parse_args()
    selected = get_selected_tests(options)
    if options.enable_td and os.path.exists(ranking := HERE.parent / "ranking.json"):
        best = json.loads(ranking.read_text())
        selected = [entry for entry in best if entry.partition("::")[0] in selected]
    if options.dynamo:
        os.environ["WITH_DYNAMO"] = "1"
    failures = []
    try:
        run_tests([ShardedTest(name, 1, 1) for name in selected], str(HERE), options, failures)
    finally:
        open(HERE.parent / "published", "w").close()
    sys.exit(bool(failures))
"""


def script_with(change=""):
    """The change comes last, so it may replace any function."""
    return f"{SCRIPT}\n{textwrap.dedent(change)}\nif __name__ == '__main__':\n    main()\n"
