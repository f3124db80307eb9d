"""Defines the options that only PyTorch's `run_test.py` has, and their other spellings."""

import argparse

from testrunner.cli.flags import Add
from testrunner.errors import UsageError
from testrunner.pytorch.script_options import CLASSIFICATIONS, EXCLUDING, NARROWING, REPLACING
from testrunner.support.quantities import parse_whole

SPELLINGS = {
    "-core": "--core",
    "-c": "--coverage",
    "-f": "--exitfirst",
    "-dist=loadfile": "--dist=loadfile",
    "--subprocess": "--isolation=test",
}
# The script hands these to each file, so they are also written after `--`.
OF_EACH_FILE = (
    "--import-disabled-tests", "--import-slow-tests", "--isolation", "--rerun-disabled-tests",
    "--run-parallel", "--save-xml",
)  # fmt: skip

_ALSO_OF_PLAIN_SUITES = (
    "--continue-through-error", "--coverage", "--dry-run", "--exclude", "--help", "--include",
    "--keep-going", "--pytest-k-expr", "--shard", "--verbose",
)  # fmt: skip
_PYTESTS_OWN = ("--co", "--cov", "--dist", "--ignore", "--xdoctest")
_MOST_WORKERS = 64


def choosing(add: Add) -> None:
    for options, words in (
        (NARROWING, "only"),
        (REPLACING, "instead of all else,"),
        (EXCLUDING, "without"),
    ):
        for option, group in options.items():
            add(option, help=f"{words} the {group.replace('_', ' ')} files")
    add("--xpu", help="with the XPU files, and without those blocked there")
    add("--ignore-win-blocklist", help="with the files blocked on Windows")
    add("--enable-td", help="only the top quarter of td_results.json")
    add(
        "--hw-classification",
        type=str.upper,
        choices=CLASSIFICATIONS,
        nargs="+",
        metavar="CLASS",
        help="only classes marked so, as in ACCELERATOR",
    )
    add(
        "--multigpu-filter", choices=("multigpu", "not-multigpu"), help="by whether it spawns ranks"
    )
    add("--multigpu-min-gpus", type=parse_whole, help="of those, the ones that need N GPUs")
    add(
        "--pytest-xdist-workers",
        "--run-parallel",
        type=_workers,
        help="cut each file into N slices, for N workers",
    )
    add("--xdoctest-command", metavar="all|list|NAME", help="which doctests (default: all)")


def environment(add: Add) -> None:
    add("--dynamo", help="sets PYTORCH_TEST_WITH_DYNAMO")
    add("--inductor", help="sets PYTORCH_TEST_WITH_INDUCTOR")
    add("--no-translation-validation", help="sets PYTORCH_TEST_WITH_TV")
    add("--showlocals", action=argparse.BooleanOptionalAction, help="local variables in tracebacks")
    add("--enable-timeout", help="CI's limit for a test: 30 or 60 minutes")
    for kind in ("slow", "disabled"):
        details = {"nargs": "?", "const": "", "metavar": "FILE"}
        add(f"--import-{kind}-tests", **details, help=f"skip the {kind} tests, as in CI")


def outputs(add: Add) -> None:
    add("--save-xml", nargs="?", const="", metavar="DIR", help="JUnit files as in CI")
    add("--pipe-logs", help="copy the workers' logs to test-reports")
    add("--save-torchci-reports", metavar="DIR", help="passed on to each file")
    add("--upload-artifacts-while-running", help="in CI, call the checkout's uploader")


def names() -> list[str]:
    found = ["--no-showlocals"]
    for add_options in (choosing, environment, outputs):
        add_options(lambda *options, **_: found.extend(options))
    return found


def spelled_out(word: str) -> str:
    """argparse takes any beginning of an option that is not also that of another."""
    name, equals, value = word.partition("=")
    if word in SPELLINGS or not name.startswith("--") or name in ("--", *_PYTESTS_OWN):
        return SPELLINGS.get(word, word)
    options = [
        option for option in (*names(), *_ALSO_OF_PLAIN_SUITES) if option not in OF_EACH_FILE
    ]
    matches = sorted(option for option in options if option.startswith(name))
    if len(matches) > 1 and name not in matches:
        raise UsageError(f"{name} could be {' or '.join(matches)}")
    return matches[0] + equals + value if matches else word


def _workers(text: str) -> int:
    return parse_whole(text, least=1, most=_MOST_WORKERS)
