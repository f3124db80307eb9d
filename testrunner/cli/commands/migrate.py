"""`migrate` copies a checkout's lists into `testrunner.yaml`, so that its scripts can go."""

import os
from pathlib import Path
from typing import Any

import yaml

from testrunner.cli.arguments import Arguments
from testrunner.engine.profiles import profile_of
from testrunner.engine.request import Request
from testrunner.engine.startup import open_engine
from testrunner.errors import UsageError, blaming
from testrunner.model.results import ExitCode
from testrunner.settings import layers
from testrunner.support.disk.files import line_ending, replacement
from testrunner.support.disk.kept import DISPLACED, Folder, Kept
from testrunner.support.wording import squash

_BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"
_BLANK = " \t\r\n"


def execute(arguments: Arguments) -> ExitCode:
    request = Request(arguments.program, root=arguments.flags.root).with_mode(runs_tests=False)
    project = request.project
    if not profile_of(project).has_checkout_lists:
        raise UsageError(f"{project.root} is not the test directory of a PyTorch checkout")
    with open_engine(request.with_mode(stores_lists=True, reads_durations=False)) as engine:
        known = engine.profile.stored_lists()
    path = Path(project.file.directory or project.root.parent, layers.PROJECT_FILE)
    new = {
        "schema": layers.SCHEMA,
        "profile": project.profile,
        "root": Path(os.path.relpath(project.root, path.parent)).as_posix(),
        "checkout_lists": {key: list(names) for key, names in vars(known).items()},
    }
    old = _lines_of(path)
    rest = _without(old, set(map(squash, new)), path)
    newline = line_ending(path)
    added = [line + newline for line in yaml.safe_dump(new, sort_keys=False).splitlines()]
    if rest and not rest[-1].endswith("\n") and rest[-1] != _BOM:
        rest[-1] += newline
    with blaming(f"cannot write {path}", OSError):
        if {line.strip(_BLANK) for line in old} - {line.strip(_BLANK) for line in (*rest, *added)}:
            place = Folder(Kept.new(project.state), DISPLACED).copy(str(path.resolve()))
            print(f"Some of its lines are replaced, so the old file is kept in {place}")
        with replacement(path) as partial:
            partial.write_bytes("".join([*rest, *added]).encode())
    print(f"Wrote the lists to {os.path.relpath(path)}; they apply once run_test.py is gone")
    return ExitCode.PASSED


def _lines_of(path: Path) -> list[str]:
    """Returns the lines with their endings.

    A byte order mark is an entry of its own, so that it outlasts the removal of a line.
    """
    with blaming(f"{path} must be UTF-8 text", UnicodeDecodeError):
        text = path.read_bytes().decode() if path.exists() else ""
    lines = text.removeprefix(_BOM).splitlines(keepends=True)
    return [_BOM, *lines] if text.startswith(_BOM) else lines


def _without(old: list[str], keys: set[str], path: Path) -> list[str]:
    """Removes the entries with these keys. All other lines stay as they are, comments too."""
    if old[:1] == [_BOM]:
        return [_BOM, *_without(old[1:], keys, path)]
    document: Any = yaml.compose("".join(old), yaml.SafeLoader)
    lines = list(old)
    has_end = "..." in map(str.rstrip, old)
    if document and (document.flow_style or document.start_mark.column or has_end):
        raise UsageError(f"{path}: write it as plain lines of 'key: value', so it can be added to")
    for key, value in reversed(document.value if document else []):
        if squash(key.value) in keys:
            while isinstance(value.value, list) and value.value and not value.flow_style:
                value = (
                    value.value[-1][-1] if isinstance(value, yaml.MappingNode) else value.value[-1]
                )
            del lines[key.start_mark.line : value.end_mark.line + 1]
    return lines
