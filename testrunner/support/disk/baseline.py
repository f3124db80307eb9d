"""A file of known findings, which lets an old suite fail only on new ones."""

import os
from collections.abc import Iterable, Mapping

from testrunner.errors import UsageError
from testrunner.support.disk.files import read_object, write_json

SCHEMA = 1


class Baseline:
    """Known findings. `entries` lists them by the place in which they were found."""

    def __init__(self, path: str | None, section: str, is_updated: bool, option: str) -> None:
        self.path = path or ""
        self._section = section
        check_list(path, is_updated, option)
        self.is_new = not path or (is_updated and not os.path.exists(path))
        self.entries = {} if self.is_new else _read(self.path, section)

    def write(self, entries: Mapping[str, Iterable[str]]) -> None:
        self.entries = {name: found for name in sorted(entries) if (found := sorted(entries[name]))}
        write_json(self.path, {"schema": SCHEMA, self._section: self.entries}, "the baseline ")


def check_list(path: str | None, is_updated: bool, option: str) -> None:
    """Check that a list's file exists, or can be made.

    `--OPTION` names the file, and `--update-OPTION` has it written anew.
    """
    if is_updated and not path:
        raise UsageError(f"--update-{option} needs --{option} FILE, or its setting")
    if not path or os.path.exists(path):
        return
    if not is_updated:
        raise UsageError(f"{path}: No such file or directory; --update-{option} makes it")
    if not os.path.isdir(os.path.dirname(os.path.abspath(path))):
        raise UsageError(f"cannot write {path}: there is no such directory")


def _read(path: str, section: str) -> dict[str, list[str]]:
    document = read_object(path, "a baseline")
    schema = document.get("schema")
    entries = document.get(section)
    if type(schema) is int and schema > SCHEMA:
        raise UsageError(f"{path}: schema {schema} is newer than this runner, which reads {SCHEMA}")
    if schema != SCHEMA or not isinstance(entries, dict):
        raise UsageError(
            f'{path}: this baseline needs "schema": {SCHEMA} and an object "{section}"'
        )
    for name, found in entries.items():
        if not isinstance(found, list) or not all(isinstance(text, str) for text in found):
            raise UsageError(f"{path}: the entry for {name!r} must be a list of strings")
    return entries
