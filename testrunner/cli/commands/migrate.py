"""`migrate`: a checkout's lists into `testrunner.yaml`, so that its scripts can be deleted."""

import os
from pathlib import Path
from typing import Any

import yaml

from testrunner.cli.arguments import Arguments
from testrunner.engine.profiles import profile_of
from testrunner.errors import UsageError
from testrunner.model import ExitCode
from testrunner.pytorch.lists import checkout_lists
from testrunner.settings import files
from testrunner.settings.project import locate
from testrunner.support.files import replacing
from testrunner.support.source_text import read_source
from testrunner.support.wording import squash


def execute(arguments: Arguments) -> ExitCode:
    project = locate(arguments.flags.root, None, [])
    if not profile_of(project).takes_upstream_options:
        raise UsageError(f"{project.root} is not the test directory of a PyTorch checkout")
    settings = project.common_settings()
    known, _ = checkout_lists(project.root, settings.checkout_lists)
    path = Path(project.file.directory or project.root.parent, files.PROJECT_FILE)
    new = {
        "schema": files.SCHEMA,
        "profile": project.profile,
        "root": Path(os.path.relpath(project.root, path.parent)).as_posix(),
        "checkout_lists": {key: list(names) for key, names in vars(known).items()},
    }
    kept = _without(read_source(str(path)), set(map(squash, new)), path)
    with replacing(path) as file:
        file.write(kept + yaml.safe_dump(new, sort_keys=False))
    print(f"Wrote the lists to {os.path.relpath(path)}; the runner no longer needs run_test.py")
    return ExitCode.PASSED


def _without(text: str, keys: set[str], path: Path) -> str:
    """All other lines stay as they are, comments too."""
    document: Any = yaml.compose(text, yaml.SafeLoader)
    lines = text.splitlines()
    if document and (document.flow_style or document.start_mark.column or "..." in lines):
        raise UsageError(f"{path}: write it as plain lines of 'key: value', so it can be added to")
    for key, value in reversed(document.value if document else []):
        if squash(key.value) in keys:
            while isinstance(value.value, list) and value.value and not value.flow_style:
                value = (
                    value.value[-1][-1] if isinstance(value, yaml.MappingNode) else value.value[-1]
                )
            del lines[key.start_mark.line : value.end_mark.line + 1]
    return "".join(f"{line}\n" for line in lines)
