"""Where the suite defines one of the runner's options, it gets the value too."""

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
    """The words to add, or else a refusal. A user who gives pytest a value has told them apart."""
    theirs = internals.option_names(parser).difference(arg.partition("=")[0] for arg in args)
    found: list[str] = []
    for name, *values in (words for words in search.given if words[0] in theirs):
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
        is_too_much = parser.parse_known_args(words).file_or_dir
    except pytest.UsageError as error:
        reason = str(error).rpartition(f"{name}: ")[2].strip().partition("\n")[0]
        return f"the suite rejects {for_the_shell(words)} ({reason})"
    return "the suite's takes fewer values" if is_too_much else ""
