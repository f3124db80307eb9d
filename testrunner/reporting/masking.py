"""Takes secrets out of events, before they reach a report, the console, the history or a queue."""

from dataclasses import is_dataclass, replace
from typing import Any, TypeVar

from testrunner import events
from testrunner.support.secrets import Secrets

_Value = TypeVar("_Value")

# Later commands find tests and files by these fields, so they are not masked. Workers hide the
# secrets in an id as they make it, and a command has only values that are known to be harmless. Any
# other text is masked.
_IDENTIFYING = frozenset(
    ("id", "tests", "file", "files", "scope", "subject", "culprits", "cleaners", "order", "beside",
     "shared_with", "listed", "part", "variant", "devices", "log", "rootdir", "cwd", "report_dir",
     "report", "job", "recipe", "rerun", "repro", "command", "victim", "digest", "key", "tree",
     "build", "runner", "commit")
)  # fmt: skip


def masking(consume: events.Consumer, secrets: Secrets) -> events.Consumer:
    return lambda event: consume(masked(event, secrets))


def masked(value: _Value, secrets: Secrets) -> _Value:
    """Return the dataclass with the secrets masked at any depth."""
    result: _Value = _masked(value, secrets) if secrets else value
    return result


def _masked(value: Any, secrets: Secrets) -> Any:
    if not value:
        return value
    if type(value) is str:
        return secrets.mask(value)
    if type(value) in (tuple, list):
        return type(value)(_masked(each, secrets) for each in value)
    if type(value) is dict:
        return {key: _masked(each, secrets) for key, each in value.items()}
    if not is_dataclass(value) or isinstance(value, type):
        return value
    changes = {}
    for name, old in vars(value).items():
        if not old or name in _IDENTIFYING:
            continue
        new = _masked(old, secrets)
        if new != old:
            changes[name] = new
    return replace(value, **changes) if changes else value
