"""Lists the commands, and builds the parser of each."""

import argparse
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NoReturn

from testrunner import __version__
from testrunner.cli import command_flags, flags, upstream_flags
from testrunner.cli.help import ShortHelp, overview
from testrunner.errors import UsageError
from testrunner.support.quantities import parse_seconds
from testrunner.support.wording import unknown

_DESCRIPTIONS = {
    "run": """Run a pytest or unittest suite, each file in its own process.

commands:
  (none)   run the tests
  watch    stay, and run the affected tests after each save
  list     print the ids of the selected tests; with --why, the reason for each class
  plan     print how the job is cut into shards
  compare  run the tests under plain pytest too, and explain each difference
  merge    join the reports of all shards or runners, and check that each test ran once
  diff     say which tests were lost, skipped or moved between two commits
  repro    run a recorded shard again
  times    export recorded durations for CI, or import them from JUnit XML
  bisect   name the tests that make one fail, or that it relies on
  shuffle  hunt for order dependence that the usual order hides
  lint     find changes to global state that nothing puts back
  audit    show what runs where, and suggest a kind for each class
  ci       write the files for GitHub Actions, Jenkins or Slurm
  report   make a page or a summary of a run
  trends   show flaky tests, polluters and slowdowns across runs
  doctor   check this machine and the configuration
  migrate  copy the lists in PyTorch's run_test.py into testrunner.yaml""",
    "watch": "Stay in the foreground, and after each save run the tests that it can affect.",
    "list": "Print the ids of the selected tests, one a line. The device need not be present.",
    "plan": "Print how the files are cut into shards. The device need not be present.",
    "compare": "Run the tests under plain pytest and under the runner, and explain what differs.",
    "merge": "Join the reports of all shards, or wait for a build on a queue, and check that "
    "each test ran exactly once. The suite's hooks then judge the whole job, in a pytest that "
    "gets what follows --.",
    "diff": "Say which tests were lost, are newly skipped, moved, were added or newly fail. The "
    "exit code is 1 if a test that ran in BASE runs in no job of NEW.",
    "repro": "Run a recorded shard again: the same tests, order, seeds and settings.",
    "times": """Move durations into and out of this checkout's history.

  export FILE     write those of every job, or of the one given, for --test-times
  import PATH...  add a run of the job, from JUnit XML files or directories of them""",
    "bisect": "Name the tests that make TEST_ID fail, or that it relies on.",
    "shuffle": "Run each file without reset in several orders, and bisect what that brings out.",
    "lint": "Find changes to global state that nothing puts back. No test is imported.",
    "audit": "Show which classes run in which jobs, and suggest kinds. No test is imported.",
    "ci": "Write the files with which a CI system runs the jobs in testrunner.yaml.",
    "report": "Make a page, a summary or annotations from a recorded run.",
    "trends": "Show what the history has on flaky tests, polluters, new failures and slowdowns.",
    "doctor": "Check versions, devices, forking, memory, disks, durations and the configuration.",
    "migrate": "Copy the lists in a PyTorch checkout's scripts into its testrunner.yaml.",
}
COMMANDS = tuple(name for name in _DESCRIPTIONS if name != "run")
_EPILOG = """Paths and test ids select as in pytest. Other options, and all after --, go to pytest.

exit codes: 0 passed, 1 failed, 2 usage or configuration, 5 nothing selected, 130 interrupted"""

_OPERANDS = {
    "bisect": "TEST_ID [PATH ...]",
    "repro": "REPORT_DIR",
    "times": "export FILE | import PATH ...",
}
_EPILOGS = {
    "times": "",
    "watch": "keys: a runs all, f the failures, k sets the filter, d diagnoses, q quits",
    "audit": "With --config or --device, only that job is audited.",
    "compare": "exit codes: 0 all agrees, 1 a difference, 2 usage or configuration",
    "doctor": "exit codes: 0 fit to run, 1 a problem",
    "repro": "Options given here override the recorded ones.",
    "bisect": """After Ctrl-C or a spent budget, the same command goes on from where it was.

exit codes: 0 culprits named, 1 none, 2 usage or configuration, 130 interrupted""",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **details: Any) -> None:
        super().__init__(**details)
        self._idle: list[argparse.Action] = []

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def add(self, *names: str, group: Any = None, **details: Any) -> Any:
        """An option with no word of a value is a switch, and `--no-x` turns the setting x off."""
        if details.keys().isdisjoint(("action", "choices", "metavar", "nargs", "type")):
            details["action"] = "store_true"
        if details.get("action") == "store_false":
            details.update(dest=names[0].removeprefix("--no-").replace("-", "_"), default=None)
        if choices := details.get("choices"):
            details["type"] = partial(_checked, partial(_one_of, choices, details.get("type", str)))
        elif parse := details.get("type"):
            details = {"metavar": "SECONDS" if parse is parse_seconds else "N", **details}
            details["type"] = partial(_checked, parse)
        return (group or self).add_argument(*names, **details)

    def add_idle(self, *names: str, **details: Any) -> None:
        """Adds an option of another command, so that a run's arguments can be reused."""
        if self._option_string_actions.keys().isdisjoint(names):
            self._idle.append(self.add(*names, **{**details, "help": argparse.SUPPRESS}))

    def take_idle(self, parsed: argparse.Namespace) -> tuple[str, ...]:
        """Returns the idle options that were given, and sets them back to their defaults."""
        first_names = {action.dest: action.option_strings[0] for action in reversed(self._idle)}
        given = [dest for dest in first_names if getattr(parsed, dest) != self.get_default(dest)]
        vars(parsed).update((dest, self.get_default(dest)) for dest in given)
        return tuple(sorted(first_names[dest] for dest in given))


def _one_of(choices: Collection[str], spell: Callable[[str], str], text: str) -> str:
    if spell(text) not in choices:
        raise ValueError(unknown("value", text, choices))
    return spell(text)


def _checked(parse: Callable[[str], object], text: str) -> object:
    """argparse shows the text of an error only if it is of its own type."""
    try:
        return parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def build(command: str, program: str) -> Parser:
    name = program if command == "run" else f"{program} {command}"
    if command in WITHOUT_PYTEST:
        parser = Parser(prog=name, description=_DESCRIPTIONS[command], allow_abbrev=False)
        parser.add_argument("--help-all", action="help", help=argparse.SUPPRESS)
        WITHOUT_PYTEST[command](parser.add)
        return parser
    operands = _OPERANDS.get(command, "[PATH or TEST_ID ...]")
    parser = Parser(
        prog=name,
        usage=f"%(prog)s [options] {operands} [-- pytest arguments]",
        description=_DESCRIPTIONS[command],
        epilog=_EPILOGS.get(command, _EPILOG),
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(
            prog, max_help_position=30
        ),
        allow_abbrev=False,
        add_help=False,
    )
    text = overview(program, COMMANDS) if command == "run" else None
    parser.add_argument(
        "-h", "--help", action=ShortHelp, nargs=0, const=text, help="the everyday options"
    )
    parser.add_argument("--help-all", action="help", help="every option")
    parser.add_argument("--version", action="version", version=f"testrunner {__version__}")
    if command in _OWN_OPTIONS:
        _OWN_OPTIONS[command](parser.add)
    groups = {title: parser.add_argument_group(title) for title, _, _ in _GROUPS}
    for title, add_options, users in _GROUPS:
        add = partial(parser.add, group=groups[title])
        add_options(add if command in users.split() else parser.add_idle)
    parser.set_defaults(verbose=0)
    return parser


_OWN_OPTIONS = {
    "list": command_flags.of_list,
    "plan": command_flags.of_plan,
    "compare": command_flags.of_compare,
    "bisect": command_flags.of_bisect,
    "shuffle": command_flags.of_shuffle,
    "repro": command_flags.of_repro,
    "audit": command_flags.of_audit,
    "doctor": command_flags.of_doctor,
}
_UPSTREAMS = "only in a PyTorch checkout, from run_test.py"
# Each group has its title in the help, and the commands on which it has an effect.
_GROUPS = (
    ("the job", flags.job, "run watch compare list plan bisect shuffle repro times audit doctor"),
    ("narrowing it", flags.selection, "run watch compare list plan bisect shuffle audit doctor"),
    ("narrowing it", flags.changes, "run list"),
    ("shards", flags.shard, "run list shuffle"),
    ("shards", flags.packing, "run compare list plan shuffle audit doctor"),
    ("shards", flags.history, "run watch compare repro times audit doctor"),
    ("a queue in the place of shards", flags.queue, "run"),
    ("workers", flags.workers, "run watch compare list plan bisect shuffle repro doctor"),
    ("running", flags.running, "run watch repro"),
    ("running", flags.choosing, "run"),
    ("reports", flags.reports, "run watch shuffle repro"),
    ("global state", flags.reset, "run watch compare bisect repro"),
    ("global state", flags.leaks, "run watch compare repro"),
    ("failures", flags.budget, "run watch compare bisect shuffle repro"),
    ("failures", flags.retries, "run compare repro"),
    ("failures", flags.flakes, "run compare shuffle repro"),
    ("failures", flags.expectations, "run watch compare list bisect shuffle repro"),
    ("failures", flags.updating_expectations, "run compare repro"),
    ("failures", flags.only_expectations, "run list repro"),
    ("reports", flags.coverage, "run repro"),
    (_UPSTREAMS, upstream_flags.choosing, "run watch compare list plan bisect shuffle repro"),
    (_UPSTREAMS, upstream_flags.environment, "run watch compare list plan bisect shuffle repro"),
    (_UPSTREAMS, upstream_flags.outputs, "run repro"),
)
# These commands take only their own options, and none of pytest's among them.
WITHOUT_PYTEST = {
    "lint": command_flags.of_lint,
    "merge": command_flags.of_merge,
    "diff": command_flags.of_diff,
    "migrate": flags.root,
    "ci": command_flags.of_ci,
    "report": command_flags.of_report,
    "trends": command_flags.of_trends,
}
