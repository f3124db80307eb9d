"""What a run happened on, so that a reproduction can say how this machine differs."""

import os
import platform
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from testrunner.support.source.working_tree import commit_of

_IMAGE_VARIABLES = ("TESTRUNNER_IMAGE", "DOCKER_IMAGE", "CI_JOB_IMAGE", "CONTAINER_IMAGE")
_DISTRIBUTION = re.compile(r"([^-]+)-([^-]+?)(?:-py[\d.]+)?\.(?:dist|egg)-info")
_PACKAGE = "package "
_MOST_PACKAGES_SHOWN = 12


def describe_machine(checkout: Path, device: str) -> dict[str, str]:
    packages = _packages()
    image = next((os.environ[name] for name in _IMAGE_VARIABLES if os.environ.get(name)), "")
    facts = {
        "commit": commit_of(checkout),
        "Python": platform.python_version(),
        "torch": packages.pop("torch", ""),
        "system": f"{sys.platform} {platform.machine()}",
        "device": device,
        "container image": re.sub(r"[^/@]*:[^/@]*@(?!sha256)", "", image),
        **{_PACKAGE + name: version for name, version in sorted(packages.items())},
    }
    return {name: value for name, value in facts.items() if value}


def summary_of(machine: Mapping[str, str]) -> str:
    names = ("system", "device", "container image")
    versions = [f"{name} {machine[name]}" for name in ("Python", "torch") if name in machine]
    facts = [machine[name] for name in names if machine.get(name)]
    return ", ".join([*facts, *versions])


def differences(there: Mapping[str, str], here: Mapping[str, str]) -> Iterator[str]:
    names = [name for name in {**there, **here} if there.get(name) != here.get(name)]
    packages = sorted(name for name in names if name.startswith(_PACKAGE))
    for name in (*(n for n in names if n not in packages), *packages[:_MOST_PACKAGES_SHOWN]):
        yield f"{name}: {there.get(name, 'none')} there, {here.get(name, 'none')} here"
    if rest := [name.removeprefix(_PACKAGE) for name in packages[_MOST_PACKAGES_SHOWN:]]:
        yield f"packages: {', '.join(rest)}"


def _packages() -> dict[str, str]:
    """Return installed versions from the names of directories; reading the metadata is slow."""
    found: dict[str, str] = {}
    for directory in reversed(sys.path):
        with suppress(OSError):
            matches = filter(None, map(_DISTRIBUTION.fullmatch, os.listdir(directory)))
            found.update((match[1].lower().replace("_", "-"), match[2]) for match in matches)
    return found
