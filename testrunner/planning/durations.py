"""Reads pinned durations: the runner's own format, PyTorch's two, and plain tables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from testrunner.errors import UsageError
from testrunner.selection import Job
from testrunner.support.disk.files import read_object

SCHEMA = 1

_MOST_SECONDS = 1e9

ByClass = dict[str, float]


@dataclass
class Durations:
    """Each table's key is the name of a file, without `.py`."""

    files: dict[str, float] = field(default_factory=dict)
    classes: dict[str, ByClass] = field(default_factory=dict)
    startups: dict[str, float] = field(default_factory=dict)
    setups: dict[str, ByClass] = field(default_factory=dict)  # These are part of `classes`.

    def __bool__(self) -> bool:
        return bool(self.files or self.classes)

    def read(self, path: str, job: Job, environ: Mapping[str, str]) -> None:
        table = read_object(path, "a durations file")
        place = path
        if "schema" in table and "jobs" in table:
            startups = _own_job({"startups": {}, **table}, "startups", job, path)
            for written in startups:
                self.startups[_name(written)] = _seconds(startups, written, f"{path}: in startups")
            for written, entry in _own_job({"setups": {}, **table}, "setups", job, path).items():
                where = f"{path}: in setups of {written!r}"
                if not isinstance(entry, dict):
                    raise UsageError(f"{where}: this must be an object with each class's seconds")
                self.setups[_name(written)] = {key: _seconds(entry, key, where) for key in entry}
            table = _own_job(table, "jobs", job, path)
        elif _depth(table) > 2:
            name, config = _ci_job(table, environ, path)
            table = table[name][config]
            place = f"{path}: in {name!r}, {config!r}"
        for written, entry in table.items():
            name = _name(written)
            if isinstance(entry, dict):
                where = f"{place}: in {written!r}"
                self.classes[name] = {key: _seconds(entry, key, where) for key in entry}
            else:
                self.files[name] = _seconds(table, written, place)


def document(
    jobs: Mapping[str, Mapping[str, ByClass]],
    startups: Mapping[str, Mapping[str, float]],
    setups: Mapping[str, Mapping[str, ByClass]],
) -> dict[str, Any]:
    return {"schema": SCHEMA, "jobs": jobs, "startups": startups, "setups": setups}


def _name(written: str) -> str:
    return written.replace("\\", "/").removesuffix(".py")


def _seconds(table: dict[str, Any], name: str, place: str) -> float:
    seconds = table[name]
    if type(seconds) not in (int, float) or not 0 <= seconds < _MOST_SECONDS:
        raise UsageError(f"{place}: the time of {name!r} must be seconds, not {seconds!r:.40}")
    return float(seconds)


def _depth(table: object, most: int = 3) -> int:
    if not isinstance(table, dict) or not most:
        return 0
    return 1 + max((_depth(value, most - 1) for value in table.values()), default=0)


def _own_job(table: dict[str, Any], key: str, job: Job, path: str) -> dict[str, Any]:
    """Takes each file from the nearest job that has it: this, one on its or a like device, any."""
    schema = table["schema"]
    jobs = table[key]
    if schema != SCHEMA:
        raise UsageError(f"{path}: schema {schema!r}, but this runner reads {SCHEMA}")
    if not isinstance(jobs, dict) or not all(isinstance(files, dict) for files in jobs.values()):
        raise UsageError(f'{path}: "{key}" must be an object with an object for each job')
    device = f" on {job.device or 'cpu'}"
    alike = f" on {job.like or 'cuda'}" if job.device not in (None, "cpu") else device
    names = sorted(jobs, key=lambda n: (n == job.name, n.endswith(device), n.endswith(alike), n))
    return {file: times for name in names for file, times in jobs[name].items()}


def _ci_job(table: dict[str, Any], environ: Mapping[str, str], path: str) -> tuple[str, str]:
    job_name = re.split(r" / test(?:-osdc)? \(", environ.get("JOB_NAME", ""))[0]
    config = environ.get("TEST_CONFIG", "default")
    jobs = [name for name in (job_name, environ.get("BUILD_ENVIRONMENT"), "default") if name]
    for key in (*((job, config) for job in jobs), ("default", "default")):
        configs = table.get(key[0])
        if isinstance(configs, dict) and isinstance(configs.get(key[1]), dict):
            return key
    raise UsageError(f"{path}: no times for job {jobs[0]!r} and config {config!r}, and no default")
