"""Where the suite defines one of the runner's options, it gets the value too."""

import shlex
from collections.abc import Sequence

import pytest

from testrunner.protocol import Search
from testrunner.worker import pytest_internals as internals


def forwarded(parser: pytest.Parser, search: Search, args: Sequence[str]) -> list[str]:
    """Not those that the user has told apart, by giving pytest a value of its own."""
    theirs = internals.option_names(parser).difference(arg.partition("=")[0] for arg in args)
    found: list[str] = []
    for name, *values in (words for words in search.given if words[0] in theirs):
        words = [f"{name}={values[0]}"] if len(values) == 1 else [name, *values]
        try:
            reason = "it takes fewer values" if parser.parse_known_args(words).file_or_dir else ""
        except pytest.UsageError as error:
            reason = str(error).rpartition(f"{name}: ")[2].strip().partition("\n")[0]
        if reason:
            ours = shlex.join([f"--runner-{name[2:]}", *values])
            raise pytest.UsageError(
                f"{name} is an option of the runner, and of the suite too, which rejects "
                f"{shlex.join([name, *values])} ({reason}); write {ours} for the runner alone, and "
                f"give the suite's {name} after --"
            )
        found += words
    return found
