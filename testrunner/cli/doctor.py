"""`doctor`: is this machine, and this configuration, fit for a long run?"""

import json
import os
import platform
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from testrunner.ci import jobs as ci_jobs
from testrunner.cli.arguments import Request
from testrunner.cli.hardware import backend_of, probe
from testrunner.cli.known import read_known
from testrunner.cli.session import Notices, Session, open_session
from testrunner.cli.times import history_of
from testrunner.cli.units import durations_files, read_durations
from testrunner.errors import UsageError
from testrunner.execution.cores import free_memory
from testrunner.model import ExitCode
from testrunner.wording import counted, size

SCHEMA = 1
OK, WARNING, PROBLEM = "ok", "warning", "problem"

_FLOORS = {"pytest": (7, 3), "psutil": (5, 9), "pyyaml": (5, 4), "torch": (2, 4)}
_OPTIONAL = {
    "torch": "devices",
    "filelock": "leases",
    "jinja2": "the page",
    "rich": "the progress bar",
}
_MIB = 2**20
_STALE_DAYS, _STALE_SHARE = 30, 0.2


@dataclass(frozen=True)
class Finding:
    level: str
    subject: str
    text: str
    advice: str = ""


def execute(request: Request) -> ExitCode:
    findings, notify = list(_versions()), Notices()
    notify.hold()
    try:
        with open_session(request, notify) as session:
            for check in (_config, _devices, _memory, _disks, _durations):
                findings += check(session)
            findings += _forking(session, notify)
    except UsageError as error:
        findings.append(Finding(PROBLEM, "config", str(error), "mend that, and ask again"))
    levels = [finding.level for finding in findings]
    if request.flags.json:
        print(json.dumps({"schema": SCHEMA, "findings": list(map(vars, findings))}, indent=1))
    else:
        for finding in findings:
            print(f"{finding.level:<8} {finding.subject}: {finding.text}")
            print(f"{'':9}To do: {finding.advice}\n" * bool(finding.advice), end="")
        print(", ".join(counted(levels.count(level), level) for level in (PROBLEM, WARNING)))
    has_failed = PROBLEM in levels or (request.flags.strict and WARNING in levels)
    return ExitCode.FAILED if has_failed else ExitCode.PASSED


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


def _config(session: Session) -> Iterator[Finding]:
    project, files = session.project, len(session.discovered.picks)
    ci_jobs.resolve(session.settings.ci.jobs, project)
    read_known(session)
    text = f"{counted(files, 'test file')} under {project.root}, profile {project.profile}"
    advice = "" if files else "start from the project's top, or give --root"
    yield Finding(OK if files else PROBLEM, "config", text, advice)


def _devices(session: Session) -> Iterator[Finding]:
    """The job's; or else the CPU, all that torch sees, and the backends in the settings."""
    settings, stated = session.settings, session.plan.job.device
    if stated in (None, "cpu") and not _version("torch"):
        return
    waiting = [stated] if stated else ["cpu", *(backend.name for backend in settings.backends)]
    for device in waiting:
        found = probe(session.project, backend_of(settings, device), session.python, computes=True)
        waiting += [] if stated else [name for name in found.available if name not in waiting]
        wanted = (settings.device_count or 1) if stated and stated != "cpu" else 1
        if found.count < wanted:
            text = f"there are {found.count}, not {wanted}" if found.count else found.why_none
            advice = "check its driver, torch's build, and the variable that makes it visible"
            yield Finding(PROBLEM if stated or device == "cpu" else WARNING, device, text, advice)
        for index, fault in enumerate(found.faults):
            advice = "reset or replace it, or hide it from the tests" if fault else ""
            text = fault or f"{found.name or 'it'} computes"
            yield Finding(PROBLEM if fault else OK, f"{device}:{index}", text, advice)


def _forking(session: Session, notify: Notices) -> Iterator[Finding]:
    """Tries each fork server that the files would use, on its shortest file."""
    units = sorted(session.units, key=lambda unit: -unit.estimate)
    samples = {session.workers.layers_of(unit): unit for unit in units if not unit.launch.path}
    endings = session.collect(tuple(samples.values())).endings
    for file, ending in endings.items():
        if ending.error:
            lines = ending.error.strip().splitlines()
            text = " ".join(dict.fromkeys((file, lines[0], lines[-1])))
            yield Finding(PROBLEM, "imports", text, f"`list {file}` shows the traceback")
    if reasons := [text for text in notify.said if "fork" in text]:
        advice = "results are the same, but each file starts slower; see docs/forking.md"
        yield from (Finding(WARNING, "forking", reason, advice) for reason in reasons)
    else:
        yield Finding(OK, "forking", "it is safe" if session.settings.fork else "it is turned off")


def _graded(
    subject: str, text: str, amount: float, limits: tuple[float, float], advice: str
) -> Finding:
    """Below the first limit it is a problem, and below the second a warning."""
    level = PROBLEM if amount < limits[0] else WARNING if amount < limits[1] else OK
    return Finding(level, subject, text, "" if level == OK else advice)


def _memory(session: Session) -> Iterator[Finding]:
    free, recorded = min(free_memory(), session.settings.memory_limit or 2**62), dict[str, int]()
    try:
        recorded = history_of(session.project, session.settings).peaks(session.plan.job.name)
    except UsageError as error:
        yield Finding(WARNING, "history", str(error), "delete it, and a run starts a new one")
    peak, file = max(((recorded.get(u.file, 0), u.file) for u in session.units), default=(0, ""))
    text = f"{size(free)} free" + f"; {file} has needed {size(peak)}" * bool(peak)
    limits = (max(peak, 256 * _MIB), 512 * _MIB * session.jobs)
    yield _graded("memory", text, free, limits, "free some, raise the limit, or lower -j")


def _disks(session: Session) -> Iterator[Finding]:
    places = {
        "temporary files": (session.workers.scratch.parent, 100, 2048, "free some, or set TMPDIR"),
        "reports": (session.project.home, 50, 1024, "free some, or give --report-dir"),
        "shared memory": (Path("/dev/shm"), 1, 512, "start the container with --shm-size=2g"),
    }
    for subject, (place, least, enough, advice) in places.items():
        if place.is_dir():
            free = shutil.disk_usage(place).free
            text = f"{size(free)} free in {place}"
            yield _graded(subject, text, free, (least * _MIB, enough * _MIB), advice)


def _durations(session: Session) -> Iterator[Finding]:
    project, settings, suite = session.project, session.settings, session.discovered.suite
    advice = "run the tests, and then `times export` to that file"
    if not (paths := durations_files(project, settings)):
        yield Finding(OK, "durations", "none are pinned, so shards go by the source text")
        return
    for path in paths:
        if not os.path.exists(path):
            yield Finding(WARNING, "durations", f"there is no {path}", advice)
        elif (days := _age_in_days(path)) > _STALE_DAYS:
            yield Finding(WARNING, "durations", f"{path} is {days:.0f} days old", advice)
    known = read_durations(project, settings, session.plan.job, lambda _: None)
    names = [
        (suite.name(f), suite.file_id(f).removesuffix(".py")) for f in session.discovered.picks
    ]
    timed = sum(not {*known.files, *known.classes}.isdisjoint(pair) for pair in names)
    text = f"they cover {timed} of {counted(len(names), 'file')}"
    yield _graded("durations", text, timed, (0, (1 - _STALE_SHARE) * len(names)), advice)


def _age_in_days(path: str) -> float:
    """A checkout gives every file today's date, so git is asked first."""
    changed, directory = os.path.getmtime(path), os.path.dirname(os.path.abspath(path))
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        git = ["git", "-C", directory]
        name = os.path.basename(path)
        if not subprocess.check_output(
            [*git, "status", "-s", "--", name], stderr=subprocess.DEVNULL
        ):
            changed = int(subprocess.check_output([*git, "log", "-1", "--format=%ct", "--", name]))
    return (time.time() - changed) / 86400
