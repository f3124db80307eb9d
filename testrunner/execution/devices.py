"""Asks the machine what devices it has."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace

from testrunner.execution.processes.interpreter import Interpreter, NoAnswer
from testrunner.support.codec import from_json
from testrunner.support.records import frozen
from testrunner.support.wording import suggestion


@frozen
class Devices:
    count: int
    why_none: str = ""
    name: str = ""
    module: str = ""  # A module that workers have to import to use the device.
    like: str = ""  # The type of device whose tests it borrows.
    is_rocm: bool = False
    visibility: tuple[str, ...] = ()  # The variables that say which of them a process sees.
    keeps_order: bool = False  # The first id in those variables becomes the process's device 0.
    ids: tuple[str, ...] = ()  # The devices as the visibility variables name them.
    identities: tuple[str, ...] = ()  # Names that are the same in every container, where known.
    known: tuple[str, ...] = ()  # The types that torch has, if this is none of them.
    available: tuple[str, ...] = ()  # The other types that are present, if faults were sought.
    faults: tuple[str, ...] = ()  # What is wrong with each device; empty if it computes.

    def first(self, count: int) -> "Devices":
        return replace(self, count=count, ids=self.ids[:count], identities=self.identities[:count])

    def showing(self, ids: Iterable[str]) -> dict[str, str]:
        return dict.fromkeys(self.visibility, ",".join(ids))


def detect(interpreter: Interpreter, described: Mapping[str, object]) -> Devices:
    """`described` has the device's `name`, and what the settings say of it."""
    try:
        found = from_json(Devices, interpreter.ask("devices.device_query", json.dumps(described)))
    except NoAnswer as error:
        return Devices(0, str(error))
    if found.known:
        hint = (
            suggestion(str(described["name"]), found.known) or "; the setting `backends` adds one"
        )
        return replace(found, why_none=f"torch knows no such device{hint}")
    return found
