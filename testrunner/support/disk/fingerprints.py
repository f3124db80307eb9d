"""Short texts that change when a file does, and for a small file are the same on any machine."""

import os
from contextlib import suppress
from hashlib import sha256
from stat import S_ISDIR, S_ISREG

UNKNOWN = ""  # For a file whose state is not certain, as when it has only just changed.

_DIRECTORY = "a directory"
_MOST_READ = 4 * 2**20


class Fingerprints:
    """The fingerprints of paths relative to `top`. Each is computed once."""

    def __init__(self, top: str, since: float = float("inf")) -> None:
        """A file that has changed after the time `since` is UNKNOWN."""
        self._top = top
        self._since = since
        self._known: dict[str, str] = {}

    def __getitem__(self, path: str) -> str:
        if path not in self._known:
            self._known[path] = self._of(os.path.join(self._top, path))
        return self._known[path]

    def is_directory(self, path: str) -> bool:
        return self[path] == _DIRECTORY

    def names_in(self, directory: str) -> str:
        """Return the directory's names as one text, with a slash on both sides of each."""
        if (key := f"{directory}/") not in self._known:
            names = []
            with suppress(OSError, ValueError):
                names = os.listdir(os.path.join(self._top, directory))
            self._known[key] = "/".join(["", *sorted(n for n in names if not is_scratch(n)), ""])
        return self._known[key]

    def _of(self, path: str) -> str:
        with suppress(OSError, ValueError):
            status = os.stat(path)
            if S_ISDIR(status.st_mode):
                return _DIRECTORY
            if status.st_ctime > self._since:
                return UNKNOWN
            if status.st_size > _MOST_READ or not S_ISREG(status.st_mode):
                return f"{status.st_size} bytes of {status.st_mtime_ns}"
            with open(path, "rb") as file:
                return sha256(file.read()).hexdigest()[:12]
        return "missing"


def is_scratch(name: str) -> bool:
    """Whether tools and editors keep their own things under this name."""
    return name in _CACHES or name.startswith((".#", ".coverage.")) or name.endswith(_ENDINGS)


# Vim makes a file called 4913 to see whether it may write to a directory.
_CACHES = frozenset(
    ("__pycache__", ".git", ".testrunner", ".pytest_cache", ".hypothesis", ".mypy_cache",
     ".ruff_cache", ".coverage", ".tox", ".nox", ".idea", ".vscode", ".DS_Store", "site-packages",
     "4913")
)  # fmt: skip
_ENDINGS = ("~", ".pyc", ".swp", ".swx", "___jb_tmp___", "___jb_old___")
