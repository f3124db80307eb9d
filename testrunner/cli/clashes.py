"""Adds a hint to an error if a conftest defines one of the runner's options that was given."""

from collections.abc import Sequence
from pathlib import Path

from testrunner.cli import options
from testrunner.support.source.source_text import read_source


def hint(argv: Sequence[str]) -> str:
    """Returns no hint if arguments follow `--`, since the user then knows where they go."""
    if "--" in argv:
        return ""
    ours = options.build("run", "")._option_string_actions
    for name in (word.partition("=")[0] for word in argv):
        if name.startswith("--") and name in ours:
            for conftest in (Path("conftest.py"), *Path().glob("test*/conftest.py")):
                if any(quote + name + quote in read_source(str(conftest)) for quote in "'\""):
                    return (
                        f"\n{conftest} defines {name} too. Give its value after --; "
                        f"--runner-{name[2:]} is for the runner alone"
                    )
    return ""
