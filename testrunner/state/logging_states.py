"""The levels, handlers and switches of loggers."""

from operator import attrgetter
from typing import Any

from testrunner.registration import PATCH_ADVICE, State
from testrunner.state.values import ABSENT, show

_LOGGING_CALLS = ("addHandler", "removeHandler", "handlers", "basicConfig", "dictConfig")


class _Loggers:
    """There are hundreds, so the list is made again only when one has been added."""

    def __init__(self) -> None:
        self._size = -1
        self._all: list[Any] = []

    def __call__(self, logging: Any) -> list[Any]:
        known = logging.root.manager.loggerDict
        if len(known) != self._size or self._others(logging):
            self._size = len(known)
            self._all = [logging.root, *(x for x in known.values() if hasattr(x, "level"))]
            self._placeholders = {n: x for n, x in known.items() if not hasattr(x, "level")}
        return self._all

    def _others(self, logging: Any) -> bool:
        """Asking for a logger whose child exists replaces a placeholder, and adds no entry."""
        return not self._placeholders.items() <= logging.root.manager.loggerDict.items()


_loggers = _Loggers()


def _logger_field(field: str, default: object, advice: str, *setters: str) -> State:
    get = attrgetter(field)

    def restore(logging: Any, name: str, value: Any) -> None:
        logger = logging.getLogger(name)
        value = default if value is ABSENT else value
        logger.setLevel(value) if field == "level" else setattr(logger, field, value)

    return State(
        f"logger {field}",
        lambda logging: {x.name: get(x) for x in _loggers(logging)},
        restore,
        advice,
        "logging",
        setters,
        entry_name=lambda name: f"logging.getLogger({name!r}).{field}",
        show=lambda _, value: show(default if value is ABSENT else value),
        fingerprint=lambda logging: list(map(get, _loggers(logging))),
        # A library configures a logger of its own when it first makes it.
        blames=lambda change, evidence: (
            change.before is not ABSENT
            or (change.after != default and evidence.mentions(field, "setLevel"))
        ),
    )


def _handlers(logging: Any) -> dict[str, tuple[Any, ...]]:
    own = (
        (x.name, tuple(h for h in x.handlers if not type(h).__module__.startswith("_pytest.")))
        for x in filter(attrgetter("handlers"), _loggers(logging))
    )
    return {name: handlers for name, handlers in own if handlers}


def _kinds(handlers: Any) -> list[type]:
    """A library that configures its logging again makes new handlers of the same kinds."""
    return [] if handlers is ABSENT else list(map(type, handlers))


def _restore_handlers(logging: Any, name: str, handlers: Any) -> None:
    logger = logging.getLogger(name)
    pytests = [h for h in logger.handlers if type(h).__module__.startswith("_pytest.")]
    logger.handlers[:] = [*(() if handlers is ABSENT else handlers), *pytests]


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
        entry_name=lambda name: f"logging.getLogger({name!r}).handlers",
        show=lambda _, handlers: show([] if handlers is ABSENT else list(handlers)),
        blames=lambda change, evidence: (
            evidence.mentions(*_LOGGING_CALLS) and _kinds(change.before) != _kinds(change.after)
        ),
    ),
    State(
        "logging.disable() level",
        attrgetter("root.manager.disable"),
        lambda logging, level: logging.disable(level),
        "call self.addCleanup(logging.disable, logging.NOTSET)",
        "logging",
        ("logging.disable",),
    ),
)
