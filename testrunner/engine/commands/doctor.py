"""Checks whether this machine and this configuration are fit for a long run."""

import os
import platform
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from testrunner.ci import jobs as ci_jobs
from testrunner.engine.engine import Engine
from testrunner.engine.hardware import devices_of
from testrunner.engine.request import Request
from testrunner.engine.shard import read_known
from testrunner.engine.startup import open_engine
from testrunner.errors import UsageError
from testrunner.settings.expected_failures import ExpectedFailures
from testrunner.support.records import frozen
from testrunner.support.resources import free_memory
from testrunner.support.source.working_tree import last_change
from testrunner.support.wording import counted, size

OK, WARNING, PROBLEM = "ok", "warning", "problem"

_FLOORS = {"pytest": (7, 3), "psutil": (5, 9), "pyyaml": (5, 4), "torch": (2, 4)}
_OPTIONAL = {
    "filelock": "leases",
    "jinja2": "the page",
    "rich": "the progress bar",
}
_MIB = 2**20
_STALE_DAYS, _STALE_SHARE = 30, 0.2


@frozen
class Finding:
    level: str
    subject: str
    text: str
    advice: str = ""


def examine(ask: Callable[[], Request]) -> list[Finding]:
    """A request that cannot be made, as for a broken `testrunner.yaml`, is a finding too."""
    findings = list(_versions())
    try:
        with open_engine(ask(), holds_notes=True) as engine:
            for check in (_config, _devices, _memory, _disks, _durations, _forking):
                findings += check(engine)
    except UsageError as error:
        findings.append(Finding(PROBLEM, "config", str(error), "mend that, and ask again"))
    return findings


def _version(package: str) -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return ""


def _versions() -> Iterator[Finding]:
    found = {name: _version(name) for name in {**_FLOORS, **_OPTIONAL}}
    shown = [f"Python {platform.python_version()}", *(f"{n} {v}" for n, v in found.items() if v)]
    yield Finding(OK, "versions", ", ".join(shown))
    for name, version in found.items():
        floor = _FLOORS.get(name, ())
        if not version and name in _OPTIONAL:
            text = f"{name} is missing, which is needed for {_OPTIONAL[name]}"
            yield Finding(WARNING, "versions", text, f"pip install {name}")
        elif version and tuple(map(int, re.findall(r"\d+", version)[:2])) < floor:
            advice = f"pip install '{name}>={'.'.join(map(str, floor))}'"
            yield Finding(PROBLEM, "versions", f"{name} {version} is too old", advice)


def _config(engine: Engine) -> Iterator[Finding]:
    project, files = engine.project, len(engine.discovered.picks)
    ci_jobs.resolve(engine.settings.ci.jobs, project)
    read_known(engine)
    ExpectedFailures(engine.profile.expected_failures, engine.known.machine, is_updated=False)
    text = f"{counted(files, 'test file')} under {project.root}, profile {project.profile}"
    advice = "" if files else "start from the project's top, or give --root"
    yield Finding(OK if files else PROBLEM, "config", text, advice)


def _devices(engine: Engine) -> Iterator[Finding]:
    """Checks the job's device, or else the CPU, all that torch sees, and the stated backends."""
    settings, stated = engine.settings, engine.plan.job.device
    if stated in (None, "cpu") and not _version("torch"):
        return
    waiting = [stated] if stated else ["cpu", *(backend.name for backend in settings.backends)]
    for device in waiting:
        found = devices_of(engine.profile, device, computes=True)
        if not stated:
            waiting += [name for name in found.available if name not in waiting]
        wanted = (settings.device_count or 1) if stated and stated != "cpu" else 1
        if found.count < wanted:
            text = f"there are {found.count}, not {wanted}" if found.count else found.why_none
            advice = "check its driver, torch's build, and the variable that makes it visible"
            yield Finding(PROBLEM if stated or device == "cpu" else WARNING, device, text, advice)
        for index, fault in enumerate(found.faults):
            advice = "reset or replace it, or hide it from the tests" if fault else ""
            text = fault or f"{found.name or 'it'} computes"
            yield Finding(PROBLEM if fault else OK, f"{device}:{index}", text, advice)


def _forking(engine: Engine) -> Iterator[Finding]:
    """Tries each fork server that the files would use, on its shortest file; or the session."""
    units = sorted(engine.units, key=lambda unit: -unit.estimate)
    samples = {engine.setup.layers_of(unit): unit for unit in units if not unit.launch.path}
    endings = engine.collect(engine.units if engine.sessions else tuple(samples.values())).endings
    for file, ending in endings.items():
        if ending.error:
            lines = ending.error.strip().splitlines()
            text = " ".join(dict.fromkeys((file, lines[0], lines[-1])))
            yield Finding(PROBLEM, "imports", text, f"`list {file}` shows the traceback")
    ordered = engine.sessions.first.ordered if engine.sessions else None
    if ordered and ordered.obstacle and engine.settings.fork:
        advice = "results are pytest's, but a file's leaks may reach the next; start that later"
        yield Finding(WARNING, "forking", f"files share a process: {ordered.obstacle}", advice)
    elif reasons := dict.fromkeys(engine.pool.launcher.fork_troubles):
        advice = (
            "results are the same, but each file starts slower; see docs/architecture.md#forking"
        )
        yield from (Finding(WARNING, "forking", reason, advice) for reason in reasons)
    else:
        yield Finding(OK, "forking", "it is safe" if engine.settings.fork else "it is turned off")


def _graded(
    subject: str, text: str, amount: float, limits: tuple[float, float], advice: str
) -> Finding:
    """Below the first limit it is a problem, and below the second a warning."""
    if amount < limits[0]:
        return Finding(PROBLEM, subject, text, advice)
    if amount < limits[1]:
        return Finding(WARNING, subject, text, advice)
    return Finding(OK, subject, text)


def _memory(engine: Engine) -> Iterator[Finding]:
    free = min(free_memory(), engine.settings.memory_limit or 2**62)
    recorded: dict[str, int] = {}
    try:
        recorded = engine.profile.history.peaks(engine.plan.job.name)
    except UsageError as error:
        yield Finding(WARNING, "history", str(error), "delete it, and a run starts a new one")
    peak, file = max(((recorded.get(u.file, 0), u.file) for u in engine.units), default=(0, ""))
    text = f"{size(free)} free"
    if peak:
        text += f"; {file} has needed {size(peak)}"
    limits = (max(peak, 256 * _MIB), 512 * _MIB * engine.jobs)
    yield _graded("memory", text, free, limits, "free some, raise the limit, or lower -j")


def _disks(engine: Engine) -> Iterator[Finding]:
    places = {
        "temporary files": (engine.setup.scratch.parent, 100, 2048, "free some, or set TMPDIR"),
        "reports": (engine.project.home, 50, 1024, "free some, or give --report-dir"),
        "shared memory": (Path("/dev/shm"), 1, 512, "start the container with --shm-size=2g"),
    }
    for subject, (place, least, enough, advice) in places.items():
        if place.is_dir():
            free = shutil.disk_usage(place).free
            text = f"{size(free)} free in {place}"
            yield _graded(subject, text, free, (least * _MIB, enough * _MIB), advice)


def _durations(engine: Engine) -> Iterator[Finding]:
    suite = engine.discovered.suite
    advice = "run the tests, and then `times export` to that file"
    if not (paths := engine.profile.durations_files()):
        yield Finding(OK, "durations", "none are pinned, so shards go by the source text")
        return
    for path in paths:
        if not os.path.exists(path):
            yield Finding(WARNING, "durations", f"there is no {path}", advice)
        elif (days := (time.time() - last_change(Path(path).absolute())) / 86400) > _STALE_DAYS:
            yield Finding(WARNING, "durations", f"{path} is {days:.0f} days old", advice)
    known = engine.profile.durations(engine.plan.job)
    names = [(suite.name(f), suite.file_id(f).removesuffix(".py")) for f in engine.discovered.picks]
    timed = sum(not {*known.files, *known.classes}.isdisjoint(pair) for pair in names)
    text = f"they cover {timed} of {counted(len(names), 'file')}"
    yield _graded("durations", text, timed, (0, (1 - _STALE_SHARE) * len(names)), advice)
