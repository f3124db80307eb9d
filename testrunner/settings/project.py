"""Finds the root of the suite, its `testrunner.yaml` and its profile."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from testrunner.errors import UsageError
from testrunner.settings.layers import PROJECT_FILE, ProjectFile, read_project_file, resolve
from testrunner.settings.model import Settings
from testrunner.support.records import frozen

STATE_DIRECTORY = ".testrunner"

_PYTORCHS_TOOLS = ("discover_tests.py", "test_selections.py")  # In its `tools/testing/`.


@frozen
class Project:
    root: Path
    home: Path  # The directory that the suite is usually run from.
    profile: str
    file: ProjectFile
    default_paths: tuple[Path, ...]
    root_is_stated: bool
    is_elsewhere: bool = False  # Found through a path on the command line.

    @property
    def state(self) -> Path:
        return self.home / STATE_DIRECTORY

    @property
    def is_run_from_below(self) -> bool:
        """A bare pytest then takes only a part of the root."""
        return self.root in Path.cwd().parents

    @property
    def likely_paths(self) -> tuple[str, ...]:
        """A guess at where a bare pytest finds the tests."""
        cwd = Path.cwd()
        below = tuple(str(path) for path in self.default_paths if path.is_relative_to(cwd))
        return below or (str(cwd),)

    def common_settings(self) -> Settings:
        """The settings as they are without any config or flag."""
        return resolve(self.profile, self.file, None, {})


def locate(root: str | None, profile: str | None, paths: Sequence[Path]) -> Project:
    """`paths` are the absolute paths on the command line; they may lie in another project."""
    cwd = Path.cwd()
    if root is not None:
        if not os.path.isdir(root):
            raise UsageError(f"--root {root}: there is no such directory")
        stated = Path(os.path.abspath(root))
        return _project(stated, _nearest_file(stated), profile, is_stated=True)
    project = _seen_from(cwd, profile)
    layers = (project.file.settings, *project.file.configs.values())
    roots = [project.root, *(root.directory for layer in layers for root in layer.get("roots", ()))]
    if all(any(map(path.is_relative_to, roots)) for path in paths):
        return project
    common = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
    file = _nearest_file(common)
    checkout = next((parent for parent in (common, *common.parents) if is_pytorch(parent)), None)
    if checkout is None and project.profile == "pytorch" and project.root.is_relative_to(common):
        checkout = project.root
    found = _project(checkout or Path(file.directory or common), file, profile, is_stated=True)
    return replace(found, is_elsewhere=True)


def _seen_from(cwd: Path, profile: str | None) -> Project:
    file = _nearest_file(cwd)
    if file.directory:
        root = Path(file.root or file.directory)
        # A file at the top of a PyTorch checkout need not say where the tests are.
        if not file.root and is_pytorch(root / "test"):
            root /= "test"
        return _project(root, file, profile, is_stated=file.root is not None)
    usual = tuple(path for path in (cwd / "test", cwd / "tests") if path.is_dir())
    if len(usual) == 2 and not is_pytorch(usual[0]) and profile != "pytorch":
        return Project(cwd, cwd, "plain", file, usual, root_is_stated=False)
    root = usual[0] if usual and not is_pytorch(cwd) else cwd
    return _project(root, file, profile, is_stated=False)


def _project(root: Path, file: ProjectFile, profile: str | None, is_stated: bool) -> Project:
    home = Path(file.directory or Path.cwd())
    if home == home.parent or not root.is_relative_to(home):
        home = root
    profile = profile or file.profile or ("pytorch" if is_pytorch(root) else "plain")
    return Project(root, home, profile, file, (root,), is_stated)


def _nearest_file(directory: Path) -> ProjectFile:
    for parent in (directory, *directory.parents):
        if os.path.isfile(parent / PROJECT_FILE):
            return read_project_file(str(parent / PROJECT_FILE))
    return ProjectFile()


def is_pytorch(directory: Path) -> bool:
    """Any project may have a `run_test.py`, so that alone says nothing."""
    if os.path.isfile(directory / "pytest_shard_custom.py"):
        return True
    tools = directory.parent / "tools" / "testing"
    has_tools = any(os.path.isfile(tools / name) for name in _PYTORCHS_TOOLS)
    return has_tools and os.path.isfile(directory / "run_test.py")
