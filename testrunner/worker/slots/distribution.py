"""Turns pytest-xdist's options and hooks into a number of slots, or refuses them."""

import re
from collections.abc import Mapping
from typing import Any

import pytest

from testrunner.protocol.with_session import Slots
from testrunner.worker.session.plugins import call_alone, hooks_of_others

_LOCAL = re.compile(r"(?:\d+\*)?popen")
_REFUSED = {
    "looponfail": "--looponfail is not supported; --until-failure and --lf do parts of its job",
    "px": "--px would start workers on other machines; run a --shard on each",
    "rsyncdir": "--rsyncdir is for workers on other machines; run a --shard on each",
}
_WITHOUT_EFFECT = {
    "maxworkerrestart": "--max-worker-restart has no effect: a lost worker is always replaced",
    "ramp": "--ramp has no effect: workers start as slots are free",
}


def refusal(given: Mapping[str, Any]) -> str | None:
    for spec in given.get("tx") or ():
        if not _LOCAL.fullmatch(spec):
            return (
                f"--tx {spec}: workers have this machine and Python; start a run for each other one"
            )
    return next((text for name, text in _REFUSED.items() if given.get(name)), None)


def may_distribute(asked: Slots, options: Any) -> bool:
    """Whether the run may get several workers, by the options before any conftest is loaded."""
    has_several = getattr(options, "numprocesses", None) not in (None, 0, 1)
    is_in_ini_file = has_several or bool(getattr(options, "tx", None))
    if asked.have_own_devices or asked.dist == "each":
        return True
    return asked.count > 1 or (is_in_ini_file and not asked.is_stated)


def settle(
    config: pytest.Config, given: Mapping[str, Any], asked: Slots
) -> tuple[int, str, list[str]]:
    """The number of slots, the mode of `--dist`, and notes for the user."""
    notes = [text for name, text in _WITHOUT_EFFECT.items() if given.get(name)]
    slots = asked.count
    wanted = _workers_wanted(config, given, asked.cores)
    if wanted is not None and not asked.is_stated:
        slots = max(1, wanted)
    slots = min(slots, given.get("maxprocesses") or slots)
    if slots > 1 and (schedulers := _hooks_outside_xdist(config, "pytest_xdist_make_scheduler")):
        slots = 1
        notes.append(
            f"{min(schedulers)} is not used, so files run one at a time; "
            "without it, xdist_group marks keep tests from running side by side"
        )
    dist = asked.dist or given.get("dist", "no")
    if dist == "no":
        dist = "load"
    return slots, dist, notes


def _workers_wanted(config: pytest.Config, given: Mapping[str, Any], cores: int) -> int | None:
    local = sum(int(spec.rpartition("*")[0] or 1) for spec in given.get("tx") or ())
    if (number := given.get("numprocesses")) in ("auto", "logical"):
        name = "pytest_xdist_auto_num_workers"
        for hook in _hooks_outside_xdist(config, name).values():
            count: int | None = call_alone(config, name, hook)
            if count:
                return count
        return cores
    return local or number


def _hooks_outside_xdist(config: pytest.Config, name: str) -> dict[str, Any]:
    hooks = hooks_of_others(config, name) if hasattr(config.pluginmanager.hook, name) else {}
    return {key: hook for key, hook in hooks.items() if not key.endswith(" of xdist.plugin")}
