"""Turns a request into the question for a PyTorch checkout's script."""

import os
from pathlib import Path

from testrunner.discovery.suite import find_target
from testrunner.engine.request import Request
from testrunner.ids import TestId
from testrunner.protocol.with_script import Question
from testrunner.reporting.option_values import options_in
from testrunner.support.file_names import clean

_ANY_TWO = ("test_ops", "test_nn")  # A whole run has parallel files, and serial ones.


def question(request: Request) -> Question:
    root = request.project.root
    # An option that the runner does not know may be a new one of the script's.
    unknown = [tuple(words) for name, words in options_in(request.pytest_args) if name[:2] == "--"]
    by_path = tuple(_as_path(text, root) for text in request.selection.targets)
    return Question(
        root=str(root),
        cwd=str(root.parent) if request.located else os.getcwd(),
        options=(*request.upstream.for_the_script(), *unknown),
        include=(
            *by_path,
            *(name for text in request.selection.include for name in _readings(text, root)),
        ),
        exclude=tuple(name for text in request.selection.exclude for name in _readings(text, root)),
        by_path=by_path,
        allows_td=not (by_path or request.located or os.getenv("TESTS_TO_INCLUDE", "").strip()),
        wants_values=request.mode.stores_lists or bool(request.located),
    )


def likely_names(request: Request) -> list[str]:
    """Returns the names of files that will run, as far as that can be told without the script."""
    root = request.project.root
    names = dict.fromkeys(question(request).include)
    if not all((root / f"{name}.py").is_file() for name in names):
        names.update(dict.fromkeys(_ANY_TWO))
    return [name for name in names or _ANY_TWO if (root / f"{name}.py").is_file()]


def _readings(text: str, root: Path) -> list[str]:
    """Returns the test names that the text may mean.

    It may be a path, or end with a class as in `test_nn.TestNN`. No name has a dot.
    """
    name = clean(TestId.parse(text).file).partition(".")[0]
    by_path = _as_path(text, root).partition(".")[0]
    return [reading for reading in dict.fromkeys((name, by_path)) if reading] or ["."]


def _as_path(text: str, root: Path) -> str:
    """Returns the name of that file or directory. An entry that is no file stands for itself."""
    target = find_target(text, root)
    if target and root.is_relative_to(target.path):
        return "."
    if target and target.path.is_relative_to(root):
        return clean(target.path.relative_to(root).as_posix())
    return clean(TestId.parse(text).file)
