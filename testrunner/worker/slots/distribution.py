"""What becomes of xdist's own options and hooks."""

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
_IDLE = {
    "maxworkerrestart": "--max-worker-restart has no effect: a lost worker is always replaced",
    "ramp": "--ramp has no effect: workers start as slots are free",
}


def refusal(given: Mapping[str, Any]) -> str | None:
    for spec in (spec for spec in given.get("tx") or () if not _LOCAL.fullmatch(spec)):
        return f"--tx {spec}: workers have this machine and Python; start a run for each other one"
    return next((text for name, text in _REFUSED.items() if given.get(name)), None)


def may_distribute(asked: Slots, options: Any) -> bool:
    """By pytest's options as they are before any conftest is loaded."""
    is_in_ini_file = getattr(options, "numprocesses", None) not in (None, 0, 1)
    is_in_ini_file |= bool(getattr(options, "tx", None))
    if asked.have_own_devices or asked.dist == "each":
        return True
    return asked.count > 1 or (is_in_ini_file and not asked.is_stated)


def settle(
    config: pytest.Config, given: Mapping[str, Any], asked: Slots
) -> tuple[int, str, list[str]]:
    """The number of slots, the mode of `--dist`, and notes for the user."""
    notes = [text for name, text in _IDLE.items() if given.get(name)]
    slots = asked.count
    wanted = _workers_wanted(config, given, asked.cores)
    if wanted is not None and not asked.is_stated:
        slots = max(1, wanted)
    slots = min(slots, given.get("maxprocesses") or slots)
    if slots > 1 and (schedulers := _of_plugins(config, "pytest_xdist_make_scheduler")):
        slots = 1
        notes.append(
            f"{min(schedulers)} is not used, so files run one at a time; "
            "without it, xdist_group marks keep tests from running side by side"
        )
    dist = asked.dist or given.get("dist", "no")
    return slots, "load" if dist == "no" else dist, notes


def _workers_wanted(config: pytest.Config, given: Mapping[str, Any], cores: int) -> int | None:
    local = sum(int(spec.rpartition("*")[0] or 1) for spec in given.get("tx") or ())
    if (number := given.get("numprocesses")) in ("auto", "logical"):
        name = "pytest_xdist_auto_num_workers"
        counts = (call_alone(config, name, hook) for hook in _of_plugins(config, name).values())
        return next(filter(None, counts), cores)
    return local or number


def _of_plugins(config: pytest.Config, name: str) -> dict[str, Any]:
    hooks = hooks_of_others(config, name) if hasattr(config.pluginmanager.hook, name) else {}
    return {key: hook for key, hook in hooks.items() if not key.endswith(" of xdist.plugin")}
