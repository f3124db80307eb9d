"""Finds the hooks and options that can fail a run at its end.

In a shard they see only a part of the job, so `merge` asks them again.
"""

from collections.abc import Mapping
from dis import get_instructions
from hashlib import sha256
from inspect import unwrap
from types import CodeType
from typing import Any

import pytest

from testrunner.events import SuiteCollected
from testrunner.ids import TestId
from testrunner.state.owners import Owners
from testrunner.support.records import frozen
from testrunner.worker.running.code_reader import CodeReader
from testrunner.worker.selection.collection import CollectedFile
from testrunner.worker.session import plugins

_HOOKS = (*plugins.AT_THE_END, "pytest_runtestloop")
_WAYS_TO_FAIL = {"exitstatus", "testsfailed", "exit", "_exit", "fail"}
# syrupy judges each share's own snapshots. pytest-cov's limit is applied separately.
_JUDGED_ELSEWHERE = ("syrupy", "pytest_cov")


@frozen
class Judges:
    names: tuple[str, ...] = ()
    gates: tuple[str, ...] = ()  # The names of those that are seen to be able to fail the run.
    # The functions of all that are hooks, since any may fail in a way that is not seen.
    functions: tuple[Any, ...] = ()


def find(session: pytest.Session) -> Judges:
    """Finds all the project's end hooks, and those of plugins that look at the exit code."""
    config = session.config
    hooks = plugins.hooks_of_the_project(config, _HOOKS)
    gates = {name: hook for name, hook in hooks.items() if _may_fail(hook.function, session)}
    for name, hook in plugins.hooks_of_others(config, "pytest_sessionfinish").items():
        module = str(hook.function.__module__)
        is_other = plugins.is_quiet(module) or plugins.package_of(module) in _JUDGED_ELSEWHERE
        code = getattr(unwrap(hook.function), "__code__", None)
        if code and not is_other and "exitstatus" in plugins.names_in(code):
            hooks[name] = hook
            gates[name] = hook
    options = ["--max-warnings"] if _has_warning_limit(config) else []
    functions = tuple(hook.function for hook in hooks.values())
    return Judges((*hooks, *options), (*gates, *options), functions)


def account(files: Mapping[str, CollectedFile], judges: Judges) -> SuiteCollected:
    """Counts and digests the tests of each file, so that `merge` can compare the shards."""
    counts = {}
    for name, file in files.items():
        # Parameters are left out, since they may be drawn anew in each process.
        items = (*file.items, *file.lacking_devices)
        names = sorted(TestId.parse(item.nodeid).function for item in items)
        if names:
            counts[name] = (len(names), sha256(ascii(names).encode()).hexdigest()[:8])
    return SuiteCollected(counts, judges.names, judges.gates)


def _has_warning_limit(config: pytest.Config) -> bool:
    if "max_warnings" not in config.option:  # The option is new in pytest 9.1.
        return False
    values = (config.option.max_warnings, config.getini("max_warnings"))
    return any(value not in (None, "") for value in values)


def _may_fail(hook: Any, session: pytest.Session) -> bool:
    """Whether a hook, or code of the project that it names, raises or sets the exit code."""
    reader = CodeReader(Owners(str(session.config.rootpath), ()), session)
    reader.read_by([hook])
    if not reader.codes:  # The hook is no Python function, and may do anything.
        return True
    if any(name in _WAYS_TO_FAIL or name.startswith("assert") for name in reader.names):
        return True
    return any(map(_raises, reader.codes))


def _raises(code: CodeType) -> bool:
    if any(each.opname == "RAISE_VARARGS" for each in get_instructions(code)):
        return True
    return any(_raises(inner) for inner in code.co_consts if type(inner) is CodeType)
