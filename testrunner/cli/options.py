"""The runner's own options, and their help."""

import argparse
import re
from collections.abc import Callable
from typing import Any, NoReturn

from testrunner import __version__
from testrunner.errors import UsageError
from testrunner.metadata import parse_device, parse_isolation
from testrunner.quantities import parse_count, parse_seconds, parse_seed, parse_whole
from testrunner.selection import PERIODIC, parse_kind, parse_tier
from testrunner.wording import unknown

_DESCRIPTIONS = {
    "run": """Run a pytest or unittest suite, each file in its own process.

commands:
  (none)  run the tests
  list    print the ids of the selected tests; with --why, the reason for each class
  plan    print how the files are cut into shards
  lint    find changes to global state that nothing puts back""",
    "list": "Print the ids of the selected tests, one a line. The device need not be present.",
    "plan": "Print how the files are cut into shards. The device need not be present.",
    "lint": "Find changes to global state that nothing puts back. No test is imported.",
}
COMMANDS = tuple(name for name in _DESCRIPTIONS if name != "run")
_EPILOG = """Paths and test ids select as in pytest. Other options, and all after --, go to pytest.

exit codes: 0 passed, 1 failed, 2 usage or configuration, 5 nothing selected, 130 interrupted"""


class Parser(argparse.ArgumentParser):
    def __init__(self, **details: Any) -> None:
        super().__init__(**details)
        self._idle: list[argparse.Action] = []

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def add_idle(self, *names: str, **details: Any) -> None:
        """An option of another command, accepted so that a run's arguments can be reused."""
        self._idle.append(self.add_argument(*names, **{**details, "help": argparse.SUPPRESS}))

    def idle_options(self, flags: argparse.Namespace) -> tuple[str, ...]:
        first_names = {action.dest: action.option_strings[0] for action in reversed(self._idle)}
        given = (dest for dest in first_names if getattr(flags, dest) != self.get_default(dest))
        return tuple(sorted(first_names[dest] for dest in given))


def build(command: str, program: str) -> Parser:
    name = program if command == "run" else f"{program} {command}"
    if command in WITHOUT_PYTEST:
        parser = Parser(prog=name, description=_DESCRIPTIONS[command], allow_abbrev=False)
        WITHOUT_PYTEST[command](parser.add_argument)
        return parser
    parser = Parser(
        prog=name,
        usage="%(prog)s [options] [PATH or TEST_ID ...] [-- pytest arguments]",
        description=_DESCRIPTIONS[command],
        epilog=_EPILOG,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(
            prog, max_help_position=30
        ),
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"testrunner {__version__}")
    if command == "list":
        parser.add_argument("--why", action="store_true", help="say why each class is in or out")
    if command == "plan":
        parser.add_argument(
            "--shards", type=_checked(parse_shards), default=1, metavar="N", help="how many shards"
        )
        parser.add_argument("--json", action="store_true", help="print the plan as JSON")
        parser.add_argument(
            "--tests", action="store_true", help="add test ids; this imports the files"
        )
    _add_job(parser.add_argument_group("the job").add_argument)
    add_narrowing = parser.add_argument_group("narrowing it").add_argument
    _add_selection(add_narrowing)
    _add_shard(parser.add_idle if command == "plan" else add_narrowing)
    _add_workers(parser.add_argument_group("workers").add_argument)
    _add_running(
        parser.add_argument_group("running").add_argument if command == "run" else parser.add_idle
    )
    _add_state(
        parser.add_argument_group("global state").add_argument
        if command == "run"
        else parser.add_idle
    )
    return parser


def _add_job(add: Callable[..., object]) -> None:
    add("--config", metavar="NAME-or-FILE", help="pull, trunk, periodic, release, or your own")
    add(
        "--device",
        type=_checked(parse_device),
        metavar="D",
        help="cpu, cuda, ... (with --config: cpu)",
    )
    add(
        "--device-count",
        type=_checked(parse_count),
        metavar="N",
        help="use N, not the detected count",
    )
    add(
        "--hardware",
        type=_checked(parse_kind),
        nargs="+",
        action="extend",
        metavar="KIND",
        help="take only these kinds of class; 'unclassified' is one",
    )
    add(
        "--frequency",
        type=_checked(parse_tier),
        nargs="+",
        action="extend",
        metavar="TIER",
        help="take these tiers instead of the config's",
    )
    add(
        "--every",
        type=_checked(_parse_interval),
        metavar="INTERVAL",
        help="4h, 8h, daily or weekly",
    )
    _add_root(add)
    add("--profile", type=str.lower, choices=("pytorch", "plain"), help="default: detected")


def _add_root(add: Callable[..., object]) -> None:
    add(
        "--root",
        metavar="DIR",
        help="where the tests are (default: by testrunner.yaml, test/ or tests/)",
    )


def _add_selection(add: Callable[..., object]) -> None:
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "NAME"}
    add("-i", "--include", **names, help="only these files, as in nn/test_dropout")
    add("-x", "--exclude", **names, help="not these files; a bare -x stops at the first failure")
    add(
        "-k",
        "--pytest-k-expr",
        dest="keyword",
        metavar="EXPR",
        help="only tests that match, as in pytest",
    )
    add("--pyargs", action="store_true", help="paths may be the names of installed packages")
    add("--test-times", metavar="FILE", help="durations of files, to balance shards by")


def _add_shard(add: Callable[..., object]) -> None:
    details: dict[str, Any] = {"nargs": 2, "default": [1, 1], "metavar": ("I", "N")}
    add("--shard", type=_checked(parse_shards), **details, help="shard I of N, counting from 1")


def _add_workers(add: Callable[..., object]) -> None:
    add(
        "-j",
        "--jobs",
        "-n",
        "--numprocesses",
        type=_checked(_parse_jobs),
        metavar="N",
        help="workers at a time (default: the usable cores)",
    )
    add(
        "--no-fork", dest="fork", action="store_false", default=None, help="start every worker cold"
    )
    add(
        "--test-timeout",
        type=_checked(parse_seconds),
        metavar="SECONDS",
        help="for each test; 0 for none",
    )
    add(
        "--seed",
        type=_checked(parse_seed),
        metavar="N",
        help="for hashing and random numbers (default 0)",
    )


def _add_running(add: Callable[..., object]) -> None:
    add("-v", "--verbose", action="count", default=0, help="a line for each test")
    add("-q", "--quiet", action="count", default=0, help="only failures and totals")
    add(
        "--keep-going",
        "--continue-through-error",
        action="store_true",
        default=None,
        help="go on after a failing file (the default, except in a PyTorch checkout)",
    )
    add(
        "--no-keep-going",
        dest="keep_going",
        action="store_false",
        default=None,
        help="stop after a failing file",
    )
    add("--maxfail", type=_checked(parse_whole), metavar="N", help="stop after N failures")
    add("--exitfirst", dest="maxfail", action="store_const", const=1, help="the same as a bare -x")
    add(
        "--lf",
        "--last-failed",
        dest="last_failed",
        action="store_true",
        help="only what failed last time",
    )
    add("--dry-run", action="store_true", help="print the files that would run")
    add("--report-dir", metavar="DIR", help="default: a new directory under .testrunner/reports")
    add("--junitxml", "--junit-xml", metavar="FILE", help="also write the JUnit report here")
    add(
        "--durations",
        type=_checked(parse_whole),
        metavar="N",
        help="show the N slowest tests; 0 for all",
    )
    add("--dist", choices=("loadfile",), help="pytest-xdist's name for what the runner always does")


def _add_state(add: Callable[..., object]) -> None:
    add(
        "--isolation",
        type=_checked(parse_isolation),
        metavar="file|class|test",
        help="what gets a process of its own (default: file)",
    )
    add(
        "--no-reset",
        dest="reset",
        action="store_false",
        default=None,
        help="record leaks, but do not undo them",
    )
    add(
        "--on-leak",
        type=str.lower,
        choices=("ignore", "warn", "fail"),
        metavar="ignore|warn|fail",
        help="default: warn",
    )
    add("--leak-baseline", metavar="FILE", help="known leaks, which never fail")
    add("--update-leak-baseline", action="store_true", help="write this run's leaks to that file")


def _add_lint(add: Callable[..., object]) -> None:
    add("paths", nargs="*", metavar="PATH", help="files and directories (default: the root)")
    _add_root(add)
    add("--baseline", metavar="FILE", help="known findings, which are not reported")
    add("--update-baseline", action="store_true", help="write the findings to that file")
    add(
        "--format",
        type=str.lower,
        choices=("text", "github"),
        default="text",
        help="github prints annotations for GitHub Actions",
    )


# Commands that pass nothing on.
WITHOUT_PYTEST = {"lint": _add_lint}

_MOST_SHARDS = 10_000


def parse_shards(text: str) -> int:
    if (number := parse_count(text)) > _MOST_SHARDS:
        raise ValueError(f"the limit is {_MOST_SHARDS} shards")
    return number


def _parse_jobs(text: str) -> int:
    """0 stands for the default; pytest-xdist's `-n 0` is one process."""
    return 0 if text in ("auto", "logical") else max(1, parse_whole(text))


def _parse_interval(text: str) -> object:
    intervals = {frequency.value.partition(":")[2]: frequency for frequency in PERIODIC}
    word = re.sub(r"^periodic:", "", text.strip().lower())
    if word not in intervals:
        raise ValueError(unknown("interval", text, intervals))
    return intervals[word]


def _checked(parse: Callable[[str], object]) -> Callable[[str], object]:
    """argparse shows the text of an error only if it is of its own type."""

    def convert(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert
