"""A project's files, and what git says of them."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from testrunner.support.source.ownership import is_environment
from testrunner.support.wording import counted

NO_CHANGES = "no changes"

_SKIPPED_DIRECTORIES = {"__pycache__", "build", "dist", "node_modules", "site-packages"}


def python_files(directory: Path) -> Iterator[Path]:
    for parent, directories, files in os.walk(directory):
        directories[:] = sorted(
            name
            for name in directories
            if name[0] != "."
            and name not in _SKIPPED_DIRECTORIES
            and not is_environment(os.path.join(parent, name))
        )
        paths = (Path(parent, name) for name in sorted(files) if name.endswith(".py"))
        yield from filter(Path.is_file, paths)


def describe_tree(top: Path) -> str:
    """Return a count and a digest that identify the working tree.

    In a repository they cover the modified files and the new Python files; elsewhere, all Python
    files.
    """
    modified = git(top, "diff", "HEAD", "--name-only", "--relative", "-z")
    if modified is None:
        names = [path.relative_to(top).as_posix() for path in python_files(top)]
    else:
        new = git(top, "ls-files", "--others", "--exclude-standard", "-z", "*.py") or []
        names = modified + [n for n in new if _SKIPPED_DIRECTORIES.isdisjoint(n.split("/"))]
    digest = sha256()
    for name in sorted(names):
        content = (top / name).read_bytes() if (top / name).is_file() else b""
        digest.update(os.fsencode(name) + sha256(content.replace(b"\r\n", b"\n")).digest())
    what = counted(len(names), "Python file" if modified is None else "changed file")
    return f"{what} ({digest.hexdigest()[:8]})" if names else NO_CHANGES


def commit_of(top: Path) -> str:
    return "".join(git(top, "rev-parse", "--verify", "--quiet", "HEAD") or ()).strip()


def last_change(path: Path) -> float:
    """Return when the file last changed. A checkout resets dates, so git is asked first."""
    is_clean = git(path.parent, "status", "-s", "--", path.name) == []
    if is_clean and (committed := git(path.parent, "log", "-1", "--format=%ct", "--", path.name)):
        return float(committed[0])
    return path.stat().st_mtime


def git(top: Path, *arguments: str, given: str = "") -> list[str] | None:
    """Run git with `given` as input. Return its NUL-separated output, or None if it fails."""
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            ["git", *arguments], cwd=top, input=os.fsencode(given), capture_output=True, check=True
        )
        return [os.fsdecode(name) for name in done.stdout.split(b"\0") if name]
    return None
