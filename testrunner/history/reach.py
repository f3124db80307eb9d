"""Which test files a change can reach. A file is left out only if a record vouches for it."""

import posixpath
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from testrunner.history.uses import Records, Use
from testrunner.support.fingerprints import Fingerprints
from testrunner.support.repository import is_a_tools
from testrunner.support.wording import counted, matches_any

# A change to one of these can have any effect, and no test is seen to read it.
REQUIREMENT = "a requirement"
_FOR_ALL = {
    "a conftest": ("conftest.py",),
    "a configuration": (
        "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "setup.cfg",
        "tox.ini", "testrunner.yaml", "sitecustomize.py", "*.pth", ".env",
    ),
    REQUIREMENT: (
        "*requirements*.txt", "*requirements*.in", "constraints*.txt", "environment*.yml",
        "environment*.yaml", "pipfile", "*.lock", "setup.py", "pixi.toml", ".python-version",
    ),
    "a native source": (
        "*.c", "*.cc", "*.cpp", "*.cxx", "*.h", "*.hh", "*.hpp", "*.cu", "*.cuh", "*.hip", "*.m",
        "*.mm", "*.metal", "*.pyx", "*.pxd", "*.pxi", "*.rs", "*.f", "*.f90", "*.so", "*.so.*",
        "*.dll", "*.pyd", "*.dylib", "*.cmake", "cmakelists.txt", "meson.build", "cargo.toml",
    ),
}  # fmt: skip
_PROSE = (".md", ".rst", ".gitignore", "license", "authors", "codeowners")


class Nearness(IntEnum):
    """How likely a change is to make a file fail."""

    ITSELF = 0
    NAMESAKE = 1  # As `test_norm.py` is of `norm.py`.
    USER = 2
    DOUBT = 3
    NONE = 4


@dataclass(frozen=True)
class Reach:
    nearness: Nearness
    reason: str

    @property
    def is_reached(self) -> bool:
        return self.nearness is not Nearness.NONE


def kind_for_all(path: str) -> str | None:
    """What it is, if a change to it may reach any test."""
    directory, name = posixpath.split(path.lower())
    name = f"requirements{name}" if posixpath.basename(directory) == "requirements" else name
    return next((kind for kind, names in _FOR_ALL.items() if matches_any(name, names)), None)


class Change:
    def __init__(
        self,
        paths: Iterable[str],
        now: Fingerprints,
        test_files: Collection[str],
        records: Records,
        inputs: Collection[str],
    ) -> None:
        """`inputs` are the files that the runner itself reads."""
        self._now, self._test_files, self._records = now, test_files, records
        newest = records.newest()
        self.paths = sorted(path for path in paths if not is_a_tools(path))
        self._read = {p for p in self.paths if any(p in use.read for use in newest)}
        outputs = {path for use in newest for path in use.written} - self._read
        self.paths = [path for path in self.paths if path not in outputs or path in test_files]
        kinds = ((path, self._kind(path, inputs)) for path in self.paths)
        self.for_all = next((f"{path}, {kind}, has changed" for path, kind in kinds if kind), "")

    def reach(self, file: str, path: str, scopes: Sequence[str], is_fresh_wanted: bool) -> Reach:
        """Of the test file with this id and path. Any record that still holds can vouch for it."""
        if path in self.paths:
            return Reach(Nearness.ITSELF, "it has changed")
        first = None
        for use in self._records.of(file, scopes):
            found = self._by_use(path, use) or self._by_doubt(use, is_fresh_wanted)
            if not found:
                used = counted(len(use.read), "file")
                return Reach(Nearness.NONE, f"it uses {used} of the project, and none has changed")
            first = first or found
        return first or Reach(Nearness.DOUBT, self.for_all or "it has no record of a whole run")

    def _kind(self, path: str, inputs: Collection[str]) -> str | None:
        if self._now.is_directory(path):
            return "a submodule or a linked directory"
        return "a configuration" if path in inputs else kind_for_all(path)

    def _by_use(self, path: str, use: Use) -> Reach | None:
        hits = [changed for changed in self.paths if changed in use.read]
        for hit in (hit for hit in hits if _stem(hit).strip("_") in _stem(path)):
            return Reach(Nearness.NAMESAKE, f"it uses {hit}")
        return Reach(Nearness.USER, f"it uses {hits[0]}") if hits else None

    def _by_doubt(self, use: Use, is_fresh_wanted: bool) -> Reach | None:
        doubts = (doubt(path, use) for doubt in self._doubts() for path in self.paths)
        reason = self.for_all or next(filter(None, doubts), None)
        if not reason and (self.paths or is_fresh_wanted):
            # It may use other files by now, which this record cannot know.
            outdated = (path for path, mark in use.read.items() if self._now[path] != mark)
            reason = next((f"{path} is not as it was in its last run" for path in outdated), None)
        return Reach(Nearness.DOUBT, reason) if reason else None

    def _doubts(self) -> Iterable[Callable[[str, Use], str | None]]:
        return self._is_listed, self._is_out_of_sight, self._is_new_beside

    def _is_listed(self, path: str, use: Use) -> str | None:
        is_listed = posixpath.dirname(path) in use.listed
        return f"it lists the directory of {path}" if is_listed else None

    def _is_out_of_sight(self, path: str, use: Use) -> str | None:
        if path.lower().endswith(_PROSE):
            return None
        if use.starts_programs:
            return f"it starts programs, which may use {path}"
        if path in self._read or path in self._test_files:
            return None
        if not path.endswith((".py", ".pyi")):
            return f"its native code may read {path}" if use.has_native_code else None
        installed = (name for name in path.removesuffix(".py").split("/") if name in use.libraries)
        name = next(installed, None)
        return name and f"it imports an installed {name}, which may be made from {path}"

    def _is_new_beside(self, path: str, use: Use) -> str | None:
        """A file that comes or goes can shadow a module, or be looked for."""
        if path in self._test_files or path.lower().endswith(_PROSE):
            return None
        directory, name = posixpath.split(path)
        while directory and directory not in use.directories:
            directory, name = posixpath.split(directory)
        listings = (use.directories.get(directory, ""), self._now.names_in(directory))
        was_there, is_there = (f"/{name}/" in names for names in listings)
        if was_there == is_there:
            return None
        return f"{path} has {'come' if is_there else 'gone'} since its last run"


def _stem(path: str) -> str:
    directory, name = posixpath.split(path)
    return posixpath.basename(directory) if name == "__init__.py" else name.partition(".")[0]
