"""Takes secrets out of events, before they reach a report, the console, the history or a queue."""

from collections.abc import Callable
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar, cast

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
     "build", "runner", "commit", "gate", "config_file", "narrowed_files")
)  # fmt: skip
# A session's hooks tell tests and their outcomes by these keys of pytest's reports.
_NAMES_IN_REPORTS = ("nodeid", "location", "keywords", "when", "outcome")


def masking(consume: events.Consumer, secrets: Secrets) -> events.Consumer:
    return lambda event: consume(masked(event, secrets))


def masked(value: _Value, secrets: Secrets) -> _Value:
    """Return the dataclass with the secrets masked at any depth."""
    if not secrets:
        return value
    if isinstance(value, events.Relayed):
        return cast(_Value, _masked_relay(value, secrets))
    return cast(_Value, _masked(value, secrets.mask))


def _masked_relay(event: events.Relayed, secrets: Secrets) -> events.Relayed:
    """Keep the names whole where a password is a word in them, as in `test_postgres.py`."""
    reports = tuple(
        {
            key: _masked(each, secrets.mask_in_name if key in _NAMES_IN_REPORTS else secrets.mask)
            for key, each in report.items()
        }
        for report in event.reports
    )
    warnings = tuple(
        (_masked(warning, secrets.mask), secrets.mask_in_name(node_id))
        for warning, node_id in event.warnings
    )
    return replace(event, reports=reports, warnings=warnings)


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    if not value:
        return value
    if type(value) is str:
        return mask(value)
    if type(value) in (tuple, list):
        return type(value)(_masked(each, mask) for each in value)
    if type(value) is dict:
        return {key: _masked(each, mask) for key, each in value.items()}
    if not is_dataclass(value) or isinstance(value, type):
        return value
    changes = {}
    for name, old in vars(value).items():
        if not old or name in _IDENTIFYING:
            continue
        new = _masked(old, mask)
        if new != old:
            changes[name] = new
    return replace(value, **changes) if changes else value
