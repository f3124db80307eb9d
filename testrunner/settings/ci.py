"""The `ci` setting: the jobs of a project's CI."""

from testrunner.metadata import Frequency
from testrunner.settings import yaml_values
from testrunner.settings.yaml_values import setting
from testrunner.support.records import frozen

TRIGGERS = ("pull", "push", "schedule", "release")

_name = yaml_values.matching(r"[A-Za-z][\w-]*", "letters, digits, - and _, and begin with a letter")
_variable = yaml_values.matching(
    r"[A-Za-z_]\w*", "the name of a variable that holds the URL, not the URL"
)


def _line(value: yaml_values.Value) -> str:
    if not value.text().isprintable():
        value.fail(f"{value.key} must be one line of text")
    return value.text()


def _lines(value: yaml_values.Value) -> tuple[str, ...]:
    return tuple(map(_line, value.elements()))


def _script(value: yaml_values.Value) -> str:
    return "\n".join(yaml_values.texts(value)).strip()


def _triggers(value: yaml_values.Value) -> tuple[str, ...]:
    return tuple(map(yaml_values.one_of(TRIGGERS), value.elements()))


@frozen
class CiJob:
    config: str = setting(_name, "")
    name: str = setting(_name, "")
    device: str | None = setting(yaml_values.device, None)
    device_count: int | None = setting(yaml_values.count, None)
    hardware: tuple[str, ...] = setting(yaml_values.hardware_kinds, ())
    frequencies: tuple[Frequency, ...] = setting(yaml_values.frequencies, ())
    triggers: tuple[str, ...] = setting(_triggers, ())  # By default they follow the frequencies.
    runner: tuple[str, ...] = setting(_lines, ())  # Labels, or Slurm's partition.
    image: str = setting(_line, "")
    shards: int = setting(yaml_values.count, 0)
    target_time: float = setting(yaml_values.seconds, 0.0)
    # Seconds after which the CI system kills a shard.
    time_limit: float = setting(yaml_values.seconds, 0.0)
    # The variable that holds its URL. Without one, the job has fixed shards.
    queue: str = setting(_variable, "")
    place: str = ""  # The file and line that define it.


def _job(node: yaml_values.Value) -> CiJob:
    found = node.read_keys(yaml_values.readers_of(CiJob))
    if "config" not in found:
        node.fail("a job needs a config, such as pull, trunk or periodic")
    if "shards" in found and "target_time" in found:
        node.fail("a job has either shards or a target_time")
    return CiJob(**found, place=node.place)


def _jobs(value: yaml_values.Value) -> tuple[CiJob, ...]:
    return tuple(map(_job, value.elements()))


@frozen
class Ci:
    jobs: tuple[CiJob, ...] = setting(_jobs, ())
    branch: str = setting(_line, "main")
    python: str = setting(_line, "3.12")
    install: str | None = setting(_script, None)
    command: tuple[str, ...] = setting(yaml_values.arguments, ())
    # These three are the defaults for jobs that state none.
    runner: tuple[str, ...] = setting(_lines, ())  # It also plans and merges.
    queue: str = setting(_variable, "")
    time_limit: float = setting(yaml_values.seconds, 0.0)


def read_ci(node: yaml_values.Value) -> Ci:
    return Ci(**node.read_keys(yaml_values.readers_of(Ci)))
