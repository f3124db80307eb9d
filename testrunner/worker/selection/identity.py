"""Gives each test an id that no other has, and that is the same in every worker of a run."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from testrunner.ids import TestId, renamings, without_parameters
from testrunner.model.units import Unit
from testrunner.support.secrets import Secrets
from testrunner.worker import pytest_internals as internals

ROOT_OF_IDS = pytest.StashKey[str]()  # A plain suite's config holds the directory where ids begin.
_ID = "_testrunner_id"
_RENAMED = "_testrunner_is_renamed"


def id_of(node: pytest.Item | pytest.Collector, unit: Unit) -> str:
    node_id = vars(node).get(_ID) or _own_id(node, unit)
    is_marked = unit.launch.variant and isinstance(node, pytest.Item)
    return f"{node_id}[{unit.launch.variant}]" if is_marked else node_id


def _own_id(node: pytest.Item | pytest.Collector, unit: Unit) -> str:
    if unit.launch.path:
        # Below a directory, the file comes between the entry's name and the test's.
        inside = node.path.relative_to(unit.launch.path).parts
        steps = (unit.file, "/".join(inside), TestId.parse(node.nodeid).name)
        return "::".join(filter(None, steps))
    # Not `TestId.with_file`, which would drop the separator from an item whose name is empty.
    _, separator, name = node.nodeid.partition("::")
    if unit.launch.other_root_path:
        return unit.file + separator + name
    if root := node.config.stash.get(ROOT_OF_IDS, ""):
        file = file_id(node.path, root)
        if not separator and isinstance(node, pytest.Item):
            return f"{file}::{node.name}"
        return file + separator + name
    # pytest leaves out the path of a file that lies outside its rootdir.
    return unit.file + node.nodeid if node.nodeid.startswith("::") else node.nodeid


@cache
def file_id(path: Path, root: str) -> str:
    return os.path.relpath(path, root).replace(os.sep, "/")


def file_of_test(node: pytest.Item | pytest.Collector, unit: Unit) -> str:
    return TestId.parse(id_of(node, unit)).file


def is_named(test_id: str, unit: Unit) -> bool:
    """Whether the user's ids for the unit's file cover the test. No ids stand for all tests."""
    names = [f"{unit.file}::{inner}" for inner in unit.select] or [unit.file]
    return any(test_id == name or test_id.startswith((f"{name}::", f"{name}[")) for name in names)


def outermost_class(item: pytest.Item) -> Any:
    return next((node for node in item.listchain() if isinstance(node, pytest.Class)), None)


def is_renamed(item: pytest.Item) -> bool:
    """Whether pytest gave it another id here than where its file was first collected."""
    return _RENAMED in vars(item)


def repetition(item: pytest.Item) -> pytest.Item:
    """A copy to run again. pytest would neither tear down nor set up an item after itself."""
    again = copy(item)
    internals.forget_output(again)
    internals.forget_run(again)
    return again


def assign_ids(items: Iterable[pytest.Item], unit: Unit, taken: Counter[str]) -> None:
    """Gives an id to each test that has none yet. The second of one name ends with `[#2]`."""
    secrets = Secrets(os.environ)
    for item in items:
        if _ID not in vars(item):
            name = without_secrets(_own_id(item, unit), secrets)
            taken[name] += 1
            vars(item)[_ID] = f"{name}[#{taken[name]}]" if taken[name] > 1 else name


def without_secrets(test_id: str, secrets: Secrets) -> str:
    """Masks secrets in a test's parameters, since ids are in every report."""
    stem = without_parameters(test_id)
    return stem + secrets.mask_in_name(test_id[len(stem) :])


def first_written(record: str, ours: Any) -> Any:
    """Returns what the first worker has put into the record. If none has, this puts `ours`."""
    if not os.path.exists(record):
        draft = f"{record}.{os.getpid()}"
        with open(draft, "w") as file:
            json.dump(ours, file)
        try:
            os.link(draft, record)
            return ours
        except FileExistsError:
            pass
        finally:
            os.unlink(draft)
    with open(record) as file:
        return json.load(file)


def agree_with_first(items: Sequence[pytest.Item], record: str) -> bool:
    """Names a file's tests as the worker did that wrote the record, or else writes the record.

    Tests that differ only in their parameters are paired in order. Returns False if each side is
    left with tests that the other lacks.
    """
    ours = [vars(item)[_ID] for item in items]
    theirs: list[str] = first_written(record, ours)
    if theirs is ours:
        return True
    pairs = renamings(ours, theirs)
    for name, item in zip(ours, items, strict=True):
        if name in pairs:
            vars(item).update({_ID: pairs[name], _RENAMED: True})
    named = {pairs.get(name, name) for name in ours}
    return named.issubset(theirs) or named.issuperset(theirs)
