"""Asks the machine what devices it has."""

import json
import subprocess
from dataclasses import dataclass

from testrunner.execution.interpreter import Interpreter
from testrunner.wording import suggestion

_PROBE_TIMEOUT = 120


@dataclass(frozen=True)
class Devices:
    count: int
    why_none: str = ""
    name: str = ""


def probe(interpreter: Interpreter, device: str) -> Devices:
    if device == "cpu":
        return Devices(1)
    try:
        done = subprocess.run(
            interpreter.command("probe", device),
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
    answer = json.loads(answers[-1])
    if answer["known"] and device not in answer["known"]:
        return Devices(0, f"torch knows no such device{suggestion(device, answer['known'])}")
    return Devices(answer["count"], answer["detail"], answer.get("name", ""))
