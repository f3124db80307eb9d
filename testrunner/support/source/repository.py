"""The directory in which changes count, and which of its files git says have changed."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from testrunner.errors import UsageError
from testrunner.support.disk.fingerprints import is_scratch
from testrunner.support.source.working_tree import git


def is_a_tools(path: str) -> bool:
    return any(map(is_scratch, path.split("/")))


class Repository:
    def __init__(self, home: Path) -> None:
        """Without git, it is the project's `home`."""
        top = next((place for place in (home, *home.parents) if (place / ".git").exists()), home)
        self.top = os.path.realpath(top)
        self.spellings = tuple({os.path.join(str(name), ""): None for name in (top, self.top)})
        self._resolved = cache(os.path.realpath)
        self.used_as = cache(self._used_as)  # Most test files use the same modules.

    def _used_as(self, path: str) -> tuple[str, ...]:
        """Its names, unless it is a tool's. A link counts as itself and as its target."""
        return tuple(name for name in self.names_of(path) if not is_a_tools(name))

    def names_of(self, path: str, follows: bool = True) -> Iterator[str]:
        """From the top, if it lies there. If it `follows` a link, the target has a name too."""
        directory, name = os.path.split(path := os.path.normpath(path))
        places = [path]
        if follows:
            places.append(os.path.join(self._resolved(directory), name))
            places += [os.path.realpath(path)] if os.path.islink(path) else []
        inside = (
            f"{place}{os.sep}"[len(top) : -1].replace(os.sep, "/")
            for place in places
            for top in self.spellings
            if f"{place}{os.sep}".startswith(top)
        )
        return iter(dict.fromkeys(inside))

    def changes(self, since: str | None) -> list[str]:
        """Uncommitted ones, and with `since` those of the commits that it lacks."""
        top = Path(self.top)
        new = git(top, "ls-files", "--others", "--exclude-standard", "-z")
        if new is None:
            raise UsageError(f"what has changed is asked of git, and {top} is in no repository")
        base = git(
            top, "rev-parse", "-q", "--verify", "--end-of-options", f"{since or 'HEAD'}^{{commit}}"
        )
        if base is None and since:
            raise UsageError(f"git knows no commit {since!r}; a shallow clone has to fetch it")
        if base is None:
            return new + (git(top, "ls-files", "-z") or [])
        base = git(top, "merge-base", base[0].strip(), "HEAD") or base
        changed = git(top, "diff", "--name-only", "--no-renames", "-z", base[0].strip(), "--")
        if changed is None:
            raise UsageError(f"git cannot say what has changed in {top}")
        return changed + new

    def modified_since(
        self, moment: float, is_skipped: Callable[[str], bool]
    ) -> Iterator[tuple[str, float]]:
        """Each such file with its time, outside the directories that are to be skipped."""
        for parent, directories, files in os.walk(self.top):
            directories[:] = [
                name
                for name in directories
                if not (is_scratch(name) or is_skipped(os.path.join(parent, name)))
            ]
            for path in (os.path.join(parent, name) for name in files):
                with suppress(OSError):
                    if (when := os.lstat(path).st_ctime) > moment:
                        yield os.path.relpath(path, self.top).replace(os.sep, "/"), when

    def tracked(self) -> set[str]:
        return set(git(Path(self.top), "ls-files", "-z") or ())

    def ignored(self, paths: list[str]) -> set[str]:
        text = "\0".join(paths)
        return set(git(Path(self.top), "check-ignore", "-z", "--stdin", given=text) or ())
