"""A guess at whether a hook at the session's end reads what tests have changed. Only for a note."""

import re
from inspect import unwrap
from linecache import getlines
from typing import Any

import pytest

from testrunner.state.owners import Owners
from testrunner.worker.sharing import outline

_KNOWS_XDIST = re.compile("workerinput|workeroutput|xdist", re.IGNORECASE)
# What pytest itself keeps under these names is right in the lead session, or stands for no data.
_PYTESTS = ("exitstatus", "hook", "items", "option", "testscollected", "testsfailed")


def read_by(session: pytest.Session, hook: Any) -> list[Any]:
    """An outline of what its code names. Empty if that knows of xdist."""
    config, function = session.config, unwrap(hook.function)
    code = function.__code__
    last_line = max(line or 0 for *_, line in code.co_lines())
    source = "".join(getlines(code.co_filename)[code.co_firstlineno - 1 : last_line])
    if _KNOWS_XDIST.search(source):
        return []
    names = [name for name in code.co_names if name not in _PYTESTS]
    keys = (v for v in map(function.__globals__.get, names) if isinstance(v, pytest.StashKey))
    roots = [function, *(config.stash.get(key, None) for key in keys)]
    roots += [vars(owner).get(name) for owner in (config, session) for name in names]
    size = len(getattr(session, "items", ())) if "session.items" in source else 0
    return [size, *outline(roots, Owners(str(config.rootpath), set()))[0]]
