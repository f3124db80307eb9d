"""Which values of pytest's options may be shown. Any of a plugin's may be a password."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field

from testrunner.ids import TestId
from testrunner.support.records import frozen
from testrunner.support.secrets import Secrets, is_a_switch, is_secret_name
from testrunner.support.wording import matches_any

HIDDEN = "(hidden)"

_LOGIN = re.compile(r"://[^/]*@|://[^/]*:.*@")  # A password may hold a raw `/`.
# pytest's own options, which name tests, plugins, files and styles.
_PYTESTS = (
    "-c", "-k", "-m", "-p", "-r", "-W", "--assert", "--basetemp", "--capture", "--color",
    "--confcutdir", "--config-file", "--deselect", "--doctest-*", "--ignore", "--ignore-glob",
    "--import-mode", "--log-*level", "--pdbcls", "--pythonwarnings", "--rootdir",
    "--show-capture", "--tb", "--durations-min", "--max-warnings", "--verbosity", "--lfnf",
    "--last-failed-no-failures",
)  # fmt: skip
# Options of well-known plugins, which take counts, times and names of modes.
_PLUGINS = (
    "--asyncio-mode", "--count", "--cov", "--cov-fail-under", "--cov-report", "--flake-runs",
    "--group", "--hypothesis-*", "--maxprocesses", "--only-rerun", "--order-*", "--reruns*",
    "--rerun-except", "--session-timeout", "--splits", "--splitting-algorithm", "--timeout",
    "--timeout-method",
)  # fmt: skip


@frozen
class OptionFilter:
    """Decides which option values are known to be harmless."""

    secrets: Secrets
    options: Sequence[str] = ()  # Patterns, from the setting `record_options`.
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def recorded(self, args: Iterable[str]) -> tuple[str, ...]:
        """Return the arguments for a report, which may be public, with other values hidden."""
        return _hiding(args, self._is_known)

    def _is_known(self, name: str, value: str) -> bool:
        if _LOGIN.search(value) or self.secrets.mask_in_name(value) != value:
            return False
        if matches_any(name, (*_PYTESTS, *_PLUGINS, *self.options)):
            return True
        is_here = any(map(os.path.exists, (value, f"{value.replace('.', os.sep)}.py")))
        is_known = is_here or is_a_switch(value) or value in self.choices.get(name, ())
        return is_known and _seems_harmless(name, value)


def as_typed(args: Iterable[str], secrets: Secrets) -> tuple[str, ...]:
    """Return the arguments for the user who typed them, hiding only what looks like a secret."""

    def is_shown(name: str, value: str) -> bool:
        if secrets.mask_in_name(value) != value:
            return False
        return matches_any(name, _PYTESTS) or _seems_harmless(name, value)

    return _hiding(args, is_shown)


def option_values(args: Iterable[str]) -> dict[str, str]:
    """Return the values by the option's name, or by the key in `-o key=value`."""
    values = {}
    for name, words in options_in(args):
        value = next(_values(name, words), "")
        key, is_pair, inner = value.partition("=")
        if is_pair and is_secret_name(key) and not is_secret_name(name):
            name, value = key, inner
        if not os.path.exists(TestId.parse(value).file):  # A path may follow a switch.
            values[name] = value
    return values


def _seems_harmless(name: str, value: str) -> bool:
    names = (name, value.rpartition("=")[0])
    return not (any(map(is_secret_name, names)) or _LOGIN.search(value))


def _values(name: str, words: list[str]) -> Iterator[str]:
    values = [words[0].removeprefix(name).removeprefix("="), *words[1:]]
    return (value for value in values if value)


def _hiding(args: Iterable[str], is_shown: Callable[[str, str], bool]) -> tuple[str, ...]:
    shown: list[str] = []
    for name, words in options_in(args):
        if not name.startswith("-") or all(is_shown(name, v) for v in _values(name, words)):
            shown += words
        else:
            shown.append(f"{name}={HIDDEN}")
    return tuple(shown)


def options_in(args: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each option's name, with its words."""
    name = ""
    words: list[str] = []
    for word in args:
        if word.startswith("-") and words:
            yield name, words
            words = []
        if not words:
            name = word.partition("=")[0] if word.startswith("--") else word[:2]
        words.append(word)
    if words:
        yield name, words
