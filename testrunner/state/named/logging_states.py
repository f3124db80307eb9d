"""The levels, handlers and switches of loggers."""

import sys
from collections import Counter
from operator import attrgetter
from typing import Any

from testrunner.metadata import Harm
from testrunner.registration import PATCH_ADVICE, State, Undo
from testrunner.state.owners import Side, file_of
from testrunner.state.values import ABSENT, show

_CONFIGURING = ("basicConfig", "dictConfig", "fileConfig")


class _Loggers:
    """There are hundreds of loggers, so one pass over them serves all four of their states."""

    def __init__(self) -> None:
        self.all: list[Any] = []
        self._changes = 0
        self._size = -1
        self._placeholders: dict[str, Any] = {}
        self._settings: list[tuple[Any, ...]] = []

    def look(self, logging: Any) -> int:
        known = logging.root.manager.loggerDict
        # Asking for a logger whose child exists replaces a placeholder, and adds no entry.
        if len(known) != self._size or not self._placeholders.items() <= known.items():
            self._size = len(known)
            self._changes += 1
            self.all = [logging.root, *(x for x in known.values() if hasattr(x, "level"))]
            self._placeholders = {n: x for n, x in known.items() if not hasattr(x, "level")}
        settings = [
            (x, x.level, x.propagate, x.disabled, *x.handlers)
            for x in self.all
            if x.level or x.handlers or x.disabled or not x.propagate
        ]
        if settings != self._settings:
            self._settings = settings
            self._changes += 1
        return self._changes

    def as_last_seen(self, _: object) -> int:
        return self._changes


_loggers = _Loggers()


def _is_library_logger(change: Any, circumstances: Any) -> bool:
    package = sys.modules.get(change.key.partition(".")[0])
    return bool(package) and circumstances.owners.side_of(file_of(package)) is Side.LIBRARY


def _is_first_use_by_library(change: Any, circumstances: Any) -> bool:
    """A library configures the logger that is named after it when it makes it."""
    return change.before is ABSENT and _is_library_logger(change, circumstances)


def _package_of(name: str) -> str:
    return name.partition(".")[0]


def _undo(name: str, field: str) -> Undo:
    logger = f"logging.getLogger({name!r})"
    if field == "level":  # Loggers cache what their level lets through.
        return Undo(f"{logger}.setLevel, {logger}.level")
    return Undo.of_attribute(logger, field, "[:]" if field == "handlers" else "")


def _logger_field(field: str, default: object, advice: str, *setters: str) -> State:
    get = attrgetter(field)

    def restore(logging: Any, name: str, value: Any) -> None:
        logger = logging.getLogger(name)
        value = default if value is ABSENT else value
        if field == "level":
            logger.setLevel(value)
        else:
            setattr(logger, field, value)
        _loggers.look(logging)

    return State(
        f"logger {field}",
        lambda _: {x.name: get(x) for x in _loggers.all},
        restore,
        advice,
        "logging",
        setters,
        words=(field, *_CONFIGURING),
        undo=lambda change: _undo(change.key, field),
        harm=Harm.OUTPUT,
        owner=_package_of,
        entry_name=lambda name: f"logging.getLogger({name!r}).{field}",
        show=lambda _, value: show(default if value is ABSENT else value),
        fingerprint=_loggers.look if field == "level" else _loggers.as_last_seen,
        default_entry=lambda: default,
        blames=lambda change, circumstances: not _is_first_use_by_library(change, circumstances),
    )


def _handlers(_: object) -> dict[str, tuple[Any, ...]]:
    return {
        x.name: tuple(h for h in x.handlers if not type(h).__module__.startswith("_pytest."))
        if x.handlers
        else ()
        for x in _loggers.all
    }


def _is_not_a_library_handler(change: Any, circumstances: Any) -> bool:
    """A library that configures its logging again makes new handlers of the same kinds."""
    before, after = (
        Counter(map(type, () if side is ABSENT else side)) for side in (change.before, change.after)
    )
    packages = {kind.__module__.partition(".")[0] for kind in (before - after) + (after - before)}
    is_its_own = packages <= {change.key.partition(".")[0]} and _is_library_logger(
        change, circumstances
    )
    return bool(packages) and not (is_its_own or _is_first_use_by_library(change, circumstances))


def _restore_handlers(logging: Any, name: str, handlers: Any) -> None:
    logger = logging.getLogger(name)
    pytests = [h for h in logger.handlers if type(h).__module__.startswith("_pytest.")]
    logger.handlers[:] = [*(() if handlers is ABSENT else handlers), *pytests]
    _loggers.look(logging)


# The level comes first, since its fingerprint does the looking.
STATES = (
    _logger_field(
        "level", 0, "use assertLogs, or caplog.set_level", "logging.getLogger().setLevel"
    ),
    _logger_field("propagate", True, PATCH_ADVICE, "logging.getLogger().propagate"),
    _logger_field("disabled", False, PATCH_ADVICE, "logging.getLogger().disabled"),
    State(
        "logger handlers",
        _handlers,
        _restore_handlers,
        "call self.addCleanup(logger.removeHandler, handler), or use assertLogs",
        "logging",
        ("logging.getLogger().addHandler", "logging.getLogger().removeHandler"),
        words=("handlers", *_CONFIGURING),
        undo=lambda change: _undo(change.key, "handlers"),
        harm=Harm.OUTPUT,
        owner=_package_of,
        entry_name=lambda name: f"logging.getLogger({name!r}).handlers",
        default_entry=tuple,
        fingerprint=_loggers.as_last_seen,
        show=lambda _, handlers: show([] if handlers is ABSENT else list(handlers)),
        blames=_is_not_a_library_handler,
    ),
    State(
        "logging.disable() level",
        attrgetter("root.manager.disable"),
        lambda logging, level: logging.disable(level),
        "call self.addCleanup(logging.disable, logging.NOTSET)",
        "logging",
        ("logging.disable",),
        undo=Undo("logging.disable, logging.NOTSET"),
        harm=Harm.OUTPUT,
    ),
)
