"""Finds the tests of a file that the user has named as `file::name`."""

import os
from collections.abc import Sequence

import pytest

from testrunner.ids import TestId
from testrunner.model.units import Unit
from testrunner.protocol.from_worker import Rejected
from testrunner.support.secrets import Secrets
from testrunner.support.wording import suggestion
from testrunner.worker.selection.collection import CollectedFile
from testrunner.worker.selection.identity import id_of


def named_in(
    file_id: str, file: CollectedFile, wanted_names: Sequence[str], unit: Unit
) -> list[pytest.Item]:
    """Returns the tests in the order of the names, as pytest does. No names stand for all tests.

    A name that matches no test is added to the file's problems, and then no test is returned.
    """
    if not wanted_names:
        return file.all_items
    names = [(TestId.parse(id_of(item, unit)).name, item) for item in file.all_items]
    chosen: dict[pytest.Item, None] = {}
    for wanted in map(Secrets(os.environ).mask_in_name, wanted_names):
        inside = (f"{wanted}::", f"{wanted}[")
        matches = [item for name, item in names if name == wanted or name.startswith(inside)]
        # With variants, another pass over the file may have the test.
        if not (matches or file.problems or unit.launch.variant):
            hint = _hint(wanted, [name for name, _ in names])
            file.problems.append(Rejected(f"no test matches {file_id}::{wanted}{hint}"))
            return []
        chosen.update(dict.fromkeys(matches))
    return list(chosen)


def _hint(wanted: str, names: Sequence[str]) -> str:
    depth = wanted.count("::") + 1
    known = {"::".join(name.split("::")[:depth]) for name in names}
    if hint := suggestion(wanted, known):
        return hint
    # Parameters may be drawn anew with each collection.
    function = wanted.partition("[")[0]
    if any(name.startswith(f"{function}[") for name in known):
        return f"; {function} has other parameters"
    return ""
