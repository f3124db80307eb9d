"""A file of known findings, which lets an old suite fail only on new ones."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from testrunner.errors import UsageError
from testrunner.support.files import replacing
from testrunner.support.json_input import read_object

SCHEMA = 1


def read_baseline(path: str, section: str, may_be_new: bool) -> dict[str, list[str]]:
    """Lists of findings, by what they were found in."""
    if may_be_new and not os.path.exists(path):
        return {}
    document = read_object(path, "a baseline")
    schema, entries = document.get("schema"), document.get(section)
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


def write_baseline(path: str, section: str, entries: Mapping[str, Sequence[str]]) -> None:
    kept = {name: sorted(entries[name]) for name in sorted(entries) if entries[name]}
    try:
        with replacing(Path(path)) as file:
            file.write(json.dumps({"schema": SCHEMA, section: kept}, indent=1) + "\n")
    except OSError as error:
        raise UsageError(f"cannot write the baseline {path}: {error.strerror}") from None
