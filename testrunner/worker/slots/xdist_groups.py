"""`xdist_group`: a group runs in the slot of the first worker that collects one of its tests."""

import os
from collections.abc import Sequence

import pytest

from testrunner.protocol.to_worker import Assignment
from testrunner.worker.selection.identity import first_written


def slots_of(items: Sequence[pytest.Item], rules: Assignment) -> dict[pytest.Item, int]:
    """The slot of each test, if any test is in a group.

    A file stays whole, unless its groups are in different slots and `--dist` lets it be split.
    """
    groups = {item: name for item in items if (name := _group_of(item))}
    records = {name: rules.workplace.group(name) for name in groups.values()}
    slots: dict[str, int] = {}
    # Groups that have a slot come first, so that the new ones can join them.
    for name in sorted(records, key=lambda name: not os.path.exists(records[name])):
        slots[name] = first_written(records[name], next(iter(slots.values()), rules.placement.slot))
    if not slots:
        return {}
    usual = next(iter(slots.values()))
    may_part = rules.placement.dist == "loadgroup"
    return {item: slots[groups[item]] if may_part and item in groups else usual for item in items}


def _group_of(item: pytest.Item) -> str:
    """Several marks make one name, as in pytest-xdist."""
    marks = item.iter_markers("xdist_group")
    names = {
        str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks
    }
    return "_".join(sorted(names))
