"""Threads and processes that outlive the test which started them."""

from typing import Any

from testrunner.metadata import Harm
from testrunner.model.results import CHILD_PROCESSES, THREADS
from testrunner.registration import State
from testrunner.state.values import ABSENT

_WINDING_DOWN_SECONDS = 0.05


def _is_forgotten(change: Any, circumstances: Any) -> bool:
    """A library's pools and monitors start on first use, are meant to stay, and hold up no exit."""
    runner = change.key
    code = [runner, *filter(None, map(vars(runner).get, ("_target", "function")))]
    is_pooled = str(getattr(code[-1], "__module__", "")).startswith("concurrent.futures")
    is_waited_for = not (runner.daemon or is_pooled)
    return change.before is ABSENT and (
        is_waited_for or any(map(circumstances.owners.is_own, code))
    )


def _living_children(process: Any) -> dict[Any, bool]:
    return {child: True for child in list(process._children) if child.exitcode is None}


def _join(runners: Any) -> None:
    runners = list(runners)
    for runner in runners:
        runner.join(_WINDING_DOWN_SECONDS / len(runners))


def _other_threads(threading: Any) -> dict[Any, bool]:
    unjoinable = (threading._MainThread, threading._DummyThread)
    return {thread: True for thread in threading.enumerate() if type(thread) not in unjoinable}


def _runner_name(runner: Any) -> str:
    """Name a thread or process by its target, since its number depends on the tests before."""
    target = vars(runner).get("_target") or vars(runner).get("function") or type(runner)
    return str(getattr(target, "__qualname__", type(target).__qualname__))


def _show_running(_: object, value: object) -> str:
    return "not running" if value is ABSENT else "running"


STATES = (
    State(
        THREADS,
        _other_threads,
        advice="stop and join the thread before the test ends",
        module="threading",
        entry_name=lambda thread: f"thread running {_runner_name(thread)}",
        words=("start", "submit"),
        harm=Harm.ADDITION,
        show=_show_running,
        settle=lambda threading: _join(_other_threads(threading)),
        blames=_is_forgotten,
    ),
    State(
        CHILD_PROCESSES,
        _living_children,
        advice="stop and join the process before the test ends",
        module="multiprocessing.process",
        entry_name=lambda child: f"child process running {_runner_name(child)}",
        words=("start", "submit"),
        harm=Harm.ADDITION,
        show=_show_running,
        settle=lambda process: _join(_living_children(process)),
        blames=_is_forgotten,
    ),
)
