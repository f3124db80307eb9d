"""How users name test files: `nn/test_dropout`, a directory, or a pattern."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def clean(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./").rstrip("/").removesuffix(".py")


def is_under(name: str, directory: str) -> bool:
    return directory in (".", name) or name.startswith(f"{directory}/")


def is_named_by(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, p) or is_under(name, p) for p in map(clean, patterns))
