"""For an error over one of the runner's options, which may have been meant for a conftest."""

from collections.abc import Sequence
from itertools import pairwise, takewhile
from pathlib import Path

from testrunner.cli import options
from testrunner.support.source_text import read_source


def hint(argv: Sequence[str], error: str) -> str:
    words = list(takewhile(lambda word: word != "--", argv))
    ours = options.build("run", "")._option_string_actions
    for word, following in pairwise([*words, ""]):
        name, _, value = word.partition("=")
        is_blamed = name in error or ((value or following) and (value or following) in error)
        if name.startswith("--") and name in ours and is_blamed and "after --" not in error:
            for conftest in (Path("conftest.py"), *Path().glob("test*/conftest.py")):
                if any(quote + name + quote in read_source(str(conftest)) for quote in "'\""):
                    return (
                        f"\n{conftest} defines {name} too. Give its value after --; "
                        f"--runner-{name[2:]} is for the runner alone"
                    )
    return ""
