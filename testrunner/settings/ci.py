"""The `ci` setting: the jobs of a project's CI."""

import re
from dataclasses import dataclass

from testrunner.metadata import Frequency
from testrunner.settings import yaml_values

TRIGGERS = ("pull", "push", "schedule", "release")


@dataclass(frozen=True)
class CiJob:
    config: str
    name: str = ""
    device: str | None = None
    device_count: int | None = None
    hardware: tuple[str, ...] = ()
    frequencies: tuple[Frequency, ...] = ()
    triggers: tuple[str, ...] = ()  # By default they follow from the frequencies.
    runner: tuple[str, ...] = ()  # Labels, or Slurm's partition.
    image: str = ""
    shards: int = 0
    target_time: float = 0.0
    time_limit: float = 0.0  # Seconds after which the CI system kills a shard.
    queue: str = ""  # The variable that holds its URL. Without one, the job has fixed shards.
    place: str = ""  # The file and line that define it.


@dataclass(frozen=True)
class Ci:
    jobs: tuple[CiJob, ...] = ()
    branch: str = "main"
    python: str = "3.12"
    install: str | None = None
    command: tuple[str, ...] = ()
    # These three are the defaults for jobs that state none.
    runner: tuple[str, ...] = ()  # It also plans and merges.
    queue: str = ""
    time_limit: float = 0.0


def read_ci(node: yaml_values.Value) -> Ci:
    readers: dict[str, yaml_values.Reader] = {
        "jobs": lambda value: tuple(map(_job, value.elements())),
        "branch": _line,
        "python": _line,
        "install": lambda value: "\n".join(yaml_values.texts(value)).strip(),
        "command": yaml_values.arguments,
        "runner": _lines,
        "time_limit": yaml_values.seconds,
        "queue": _variable,
    }
    return Ci(**node.read_keys(readers))


def _job(node: yaml_values.Value) -> CiJob:
    trigger = yaml_values.one_of(TRIGGERS)
    readers: dict[str, yaml_values.Reader] = {
        "name": _name,
        "config": _name,
        "device": yaml_values.device,
        "device_count": yaml_values.count,
        "hardware": yaml_values.hardware_kinds,
        "frequencies": yaml_values.frequencies,
        "triggers": lambda value: tuple(map(trigger, value.elements())),
        "runner": _lines,
        "image": _line,
        "shards": yaml_values.count,
        "target_time": yaml_values.seconds,
        "time_limit": yaml_values.seconds,
        "queue": _variable,
    }
    found = node.read_keys(readers)
    if "config" not in found:
        node.fail("a job needs a config, such as pull, trunk or periodic")
    if "shards" in found and "target_time" in found:
        node.fail("a job has either shards or a target_time")
    return CiJob(**found, place=node.place)


def _name(value: yaml_values.Value) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]*", value.text(), re.ASCII):
        value.fail(f"{value.key} must be letters, digits, - and _, and begin with a letter")
    return value.text()


def _variable(value: yaml_values.Value) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", value.text(), re.ASCII):
        value.fail(f"{value.key} must be the name of a variable that holds the URL, not the URL")
    return value.text()


def _line(value: yaml_values.Value) -> str:
    if not value.text().isprintable():
        value.fail(f"{value.key} must be one line of text")
    return value.text()


def _lines(value: yaml_values.Value) -> tuple[str, ...]:
    return tuple(map(_line, value.elements()))
