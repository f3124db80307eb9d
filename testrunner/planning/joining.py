"""`--isolation none`: files that share their workers become one unit."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from testrunner.metadata import Isolation
from testrunner.model.units import Unit


def joined(units: Sequence[Unit], order: Sequence[str]) -> list[Unit]:
    """The unit is named after their directory. A file with any need of its own stays apart."""
    plain = Unit("", isolation=Isolation.NONE)
    members = {
        unit.file: unit
        for unit in units
        if replace(unit, file="", estimate=0.0, startup=None, may_divide=False) == plain
    }
    if len(members) < 2:
        return list(units)
    together = replace(
        plain,
        file=posixpath.commonpath(list(members)) or ".",
        estimate=sum(unit.estimate for unit in members.values()),
        imports=tuple(file for file in order if file in members),
        takes_imports=True,
        may_divide=True,
    )
    return [together, *(unit for unit in units if members.get(unit.file) is not unit)]
