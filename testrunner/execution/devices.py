"""Asks the machine what devices it has."""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace

from testrunner.codec import from_json
from testrunner.execution.interpreter import Interpreter
from testrunner.wording import suggestion

_PROBE_TIMEOUT = 120


@dataclass(frozen=True)
class Devices:
    count: int
    why_none: str = ""
    name: str = ""
    module: str = ""  # Workers have to import it.
    visibility: str = ""
    uuids: tuple[str, ...] = ()
    known: tuple[str, ...] = ()  # The types that torch has, if this is none of them.
    available: tuple[str, ...] = ()  # The other types that are present, if faults were sought.
    faults: tuple[str, ...] = ()  # For each device; empty if it computes.


def probe(interpreter: Interpreter, described: Mapping[str, object]) -> Devices:
    """`described` has the device's `name`, and what the settings say of it."""
    try:
        done = subprocess.run(
            interpreter.command("probe", json.dumps(described)),
            cwd=interpreter.cwd,
            env=interpreter.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        return Devices(0, f"its driver did not answer in {_PROBE_TIMEOUT} s")
    answers = [line for line in done.stdout.splitlines() if line.startswith(b'{"count"')]
    if not answers:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return Devices(0, f"the check ended with code {done.returncode}: {last_words}")
    found = from_json(Devices, answers[-1])
    if found.known:
        hint = (
            suggestion(str(described["name"]), found.known) or "; the setting `backends` adds one"
        )
        return replace(found, why_none=f"torch knows no such device{hint}")
    return found
