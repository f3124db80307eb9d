"""Whether a file is the project's own, or belongs to what is installed."""

import os
import sys
import sysconfig
from functools import lru_cache

_PYTHONS_NAMES = ("site-packages", "dist-packages")


def package_directories() -> tuple[str, ...]:
    """Where this interpreter finds installed packages. Each ends with a separator."""
    return _package_directories(tuple(map(str, sys.path)))


def is_installed(file: str) -> bool:
    return file.startswith(package_directories())


def is_environment(directory: str) -> bool:
    """Whether it is a virtual environment or one of conda's, in use or not."""
    return any(os.path.exists(os.path.join(directory, m)) for m in ("pyvenv.cfg", "conda-meta"))


def is_project_file(file: str, root: str) -> bool:
    """Whether the file lies in `root`, and not in an environment that the user keeps there."""
    root = os.path.join(root, "")
    if not file.startswith(root):
        return False
    return not file.startswith(_environment_within(root, package_directories()))


@lru_cache(maxsize=8)
def _package_directories(path: tuple[str, ...]) -> tuple[str, ...]:
    # A user's or a parent environment's packages are known only by their entry in `sys.path`.
    found = [entry for entry in path if os.path.basename(entry) in _PYTHONS_NAMES]
    found += [sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    return tuple(dict.fromkeys(os.path.join(directory, "") for directory in found))


@lru_cache(maxsize=8)
def _environment_within(root: str, packages: tuple[str, ...]) -> tuple[str, ...]:
    standard_library = os.path.join(sysconfig.get_path("stdlib"), "")
    directories = (*packages, standard_library)
    return tuple(each for each in directories if each.startswith(root) and each != root)
