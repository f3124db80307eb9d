"""Which values of pytest's options may be shown. Any of a plugin's may be a password."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from testrunner.support.wording import matches_any

HIDDEN = "(hidden)"

_SECRET = re.compile(r"token|secret|pass|pwd|dsn|cookie|credential|auth|key(?!word)", re.IGNORECASE)
_LOGIN = re.compile(r"://[^/]*@")
# A number, or a word as short as `true` or `fp16`.
_SWITCH = re.compile(r"-?\d{1,10}(?:\.\d+)?|[A-Za-z][a-z\d]{0,5}")
# pytest's own, which name tests, plugins, files and styles.
_PYTESTS = (
    "-c", "-k", "-m", "-p", "-r", "-W", "--assert", "--basetemp", "--capture", "--color",
    "--confcutdir", "--config-file", "--deselect", "--doctest-*", "--ignore", "--ignore-glob",
    "--import-mode", "--log-*level", "--pdbcls", "--pythonwarnings", "--rootdir",
    "--show-capture", "--tb",
)  # fmt: skip


@dataclass(frozen=True)
class Harmless:
    """What is known of the options, beyond their looks."""

    options: Sequence[str] = ()  # Patterns, from the setting `record_options`.
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def recorded(self, args: Iterable[str]) -> tuple[str, ...]:
        """For a report, which may be public: only the values that are known to be harmless."""
        return _hiding(args, self._is_known)

    def _is_known(self, name: str, value: str) -> bool:
        if matches_any(name, (*_PYTESTS, *self.options)) or value in self.choices.get(name, ()):
            return True
        is_here = any(map(os.path.exists, (value, f"{value.replace('.', os.sep)}.py")))
        return _seems_harmless(name, value) and (is_here or bool(_SWITCH.fullmatch(value)))


def as_typed(args: Iterable[str]) -> tuple[str, ...]:
    """For the person who has typed them: all but what looks like a secret."""
    return _hiding(args, lambda name, v: matches_any(name, _PYTESTS) or _seems_harmless(name, v))


def _seems_harmless(name: str, value: str) -> bool:
    return not (
        _SECRET.search(name) or _SECRET.search(value.rpartition("=")[0]) or _LOGIN.search(value)
    )


def _hiding(args: Iterable[str], is_shown: Callable[[str, str], bool]) -> tuple[str, ...]:
    shown: list[str] = []
    for name, words in options_in(args):
        values = filter(None, [words[0].removeprefix(name).removeprefix("="), *words[1:]])
        if not name.startswith("-") or all(is_shown(name, value) for value in values):
            shown += words
        else:
            shown.append(f"{name}={HIDDEN}")
    return tuple(shown)


def options_in(args: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Each option's name, with its words."""
    name, words = "", list[str]()
    for word in args:
        if word.startswith("-") and words:
            yield name, words
            words = []
        if not words:
            name = word.partition("=")[0] if word.startswith("--") else word[:2]
        words.append(word)
    if words:
        yield name, words
