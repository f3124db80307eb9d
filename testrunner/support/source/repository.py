"""A project's repository: its top directory, and the files that git says have changed."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from testrunner.errors import UsageError
from testrunner.support.disk.fingerprints import is_scratch
from testrunner.support.source.working_tree import git


def is_tool_file(path: str) -> bool:
    """Whether the path is, or lies in, a tool's cache or an editor's scratch file."""
    return any(map(is_scratch, path.split("/")))


class Repository:
    def __init__(self, home: Path) -> None:
        """The top is the nearest directory with a `.git`, or else the project's `home`."""
        top = next((place for place in (home, *home.parents) if (place / ".git").exists()), home)
        self.top = os.path.realpath(top)
        # The top as it was given, and with its links resolved.
        self.spellings = tuple({os.path.join(str(name), ""): None for name in (top, self.top)})
        self._resolved = cache(os.path.realpath)
        self.used_as = cache(self._used_as)  # Most test files use the same modules.

    def _used_as(self, path: str) -> tuple[str, ...]:
        """Return the path's names, except those of tools' files. A link's target counts too."""
        return tuple(name for name in self.names_of(path) if not is_tool_file(name))

    def names_of(self, path: str, follows: bool = True) -> Iterator[str]:
        """Yield the path's names relative to the top. If it `follows` links, targets count too."""
        path = os.path.normpath(path)
        directory, name = os.path.split(path)
        places = [path]
        if follows:
            places.append(os.path.join(self._resolved(directory), name))
            if os.path.islink(path):
                places.append(os.path.realpath(path))
        inside = (
            f"{place}{os.sep}"[len(top) : -1].replace(os.sep, "/")
            for place in places
            for top in self.spellings
            if f"{place}{os.sep}".startswith(top)
        )
        return iter(dict.fromkeys(inside))

    def changes(self, since: str | None) -> list[str]:
        """Return the files with uncommitted changes, or with any since `since` branched off."""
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
        """Yield each file changed after `moment` with its time, outside skipped directories."""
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
