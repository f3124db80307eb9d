"""Passes an option of the runner on to the suite, if the suite defines one of that name too."""

from collections.abc import Sequence

import pytest

from testrunner.protocol.with_session import Search
from testrunner.support.system import for_the_shell
from testrunner.worker import pytest_internals as internals

# If both sides acted on one of these, tests would be lost or run too often.
_DECIDING = (
    "--dry-run", "--exclude", "--include", "--plan", "--repeat", "--shard", "--until-failure",
)  # fmt: skip


def forwarded(parser: pytest.Parser, search: Search, args: Sequence[str]) -> tuple[list[str], str]:
    """Returns the arguments to add for pytest, and the reason if the run has to be refused.

    An option that the user has given to pytest separately is not forwarded.
    """
    theirs = internals.option_names(parser).difference(arg.partition("=")[0] for arg in args)
    found: list[str] = []
    for name, *values in search.given:
        if name not in theirs:
            continue
        words = [f"{name}={values[0]}"] if len(values) == 1 else [name, *values]
        if reason := _disagreement(parser, name, words):
            ours = for_the_shell([f"--runner-{name[2:]}", *values])
            return [], (
                f"{name} is an option of the runner and of the suite too, and {reason}; "
                f"write {ours} for the runner alone, or give the suite's {name} after --"
            )
        found += words
    return found, ""


def _disagreement(parser: pytest.Parser, name: str, words: list[str]) -> str:
    if name in _DECIDING:
        return "only one of them can decide what runs"
    try:
        surplus_values = parser.parse_known_args(words).file_or_dir
    except pytest.UsageError as error:
        reason = str(error).rpartition(f"{name}: ")[2].strip().partition("\n")[0]
        return f"the suite rejects {for_the_shell(words)} ({reason})"
    return "the suite's takes fewer values" if surplus_values else ""
