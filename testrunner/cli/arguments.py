"""Splits a command line into the runner's options, paths and ids, and pytest's arguments."""

import argparse
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from testrunner.ci import shard_index
from testrunner.cli import options, upstream_flags
from testrunner.errors import UsageError

# pytest's own options, so that the word after one is not mistaken for a path, or the reverse.
# For a plugin's options, pytest itself is asked.
_PYTEST_WITH_VALUE = (
    "-c", "-k", "-m", "-o", "-p", "-r", "-W", "--assert", "--basetemp", "--capture", "--color",
    "--config-file", "--confcutdir", "--deselect", "--ignore", "--ignore-glob", "--import-mode",
    "--log-file", "--override-ini", "--pdbcls", "--rootdir", "--tb",
)  # fmt: skip
_PYTEST_WITHOUT_VALUE = (
    "-l", "-q", "-s", "-v", "--disable-warnings", "--doctest-modules", "--full-trace", "--pdb",
    "--cache-clear", "--ff", "--nf", "--sw",
    "--runxfail", "--showlocals", "--strict-markers", "--trace",
)  # fmt: skip
_ABOUT_OTHER_FILES = ("repro", "times")  # Their operands are no tests.
_COLLECT_ONLY = ("--co", "--collect-only", "--collectonly")

_INQUIRIES = (
    "--cache-show", "--fixtures", "--fixtures-per-test", "--funcargs", "--markers", "--setup-only",
    "--setup-plan", "--setuponly", "--setupplan",
)  # fmt: skip
_ONLY_OURS = "--runner-"  # It goes before the name of an option that a conftest has too.

_REFUSED = {
    "--looponfail": "is not supported; --until-failure and --lf do parts of its job",
    "--run-parallel": "would run tests where the runner cannot see them",
    "--subprocess": "would run tests where the runner cannot see them",
}
# The runner takes these even after `--`, since they would go wrong once per worker.
_ALWAYS_OURS = (
    "--dist", "--durations", "--exitfirst", "--junit-xml", "--junitxml", "--last-failed", "--lf",
    "--maxfail", "--numprocesses", "--pyargs", "-n",
)  # fmt: skip


@dataclass
class Arguments:
    words: tuple[str, ...]
    command: str
    program: tuple[str, ...]  # The user has started the runner with these words.
    flags: argparse.Namespace = field(default_factory=argparse.Namespace)
    own_options: tuple[str, ...] = ()
    idle_options: tuple[str, ...] = ()  # These were given, but mean nothing to this command.
    targets: list[str] = field(default_factory=list)
    pytest_args: list[str] = field(default_factory=list)
    # Indexes into `pytest_args` of words that may be a plugin's value or a path.
    unsure: list[int] = field(default_factory=list)
    after_x: list[str] = field(default_factory=list)  # These are names to exclude, or paths to run.
    inquiry: list[str] = field(default_factory=list)
    # These are the runner's options with their values, which a conftest may share.
    given: list[tuple[str, ...]] = field(default_factory=list)
    has_xdists_option: bool = False  # The workers were asked for by `-n`, and not by `-j`.
    operands: list[str] = field(default_factory=list)


def looks_like_target(word: str) -> bool:
    return "::" in word or word.endswith(".py") or os.path.exists(word)


def known_options(argv: Sequence[str]) -> tuple[str, ...]:
    """Returns the options of the command in `argv`, and pytest's usual ones if it takes any."""
    command = _command(list(argv))[0]
    own = tuple(options.build(command, "")._option_string_actions)
    if command in options.WITHOUT_PYTEST:
        return own
    return (*own, *_PYTEST_WITH_VALUE, *_PYTEST_WITHOUT_VALUE, *_COLLECT_ONLY, *_INQUIRIES)


def parse(argv: Sequence[str], program: tuple[str, ...], as_upstream: bool) -> Arguments:
    """`run_test.py` has more options, and means something else by some words."""
    command, words = _command(list(argv))
    if command not in options.WITHOUT_PYTEST:
        words = list(_expanded(words, files_read=set()))
    if command == "run" and any(word in _COLLECT_ONLY for word in words):
        command = "list"
    arguments = Arguments(tuple(argv), command, program)
    parser = options.build(command, os.path.basename(program[-1]))
    if command in options.WITHOUT_PYTEST:
        # The rest goes to the session that judges the job.
        if command == "merge" and "--" in words:
            end = words.index("--")
            words, arguments.pytest_args = words[:end], words[end + 1 :]
        arguments.flags = parser.parse_intermixed_args(words)
        return arguments
    foreign = () if as_upstream else upstream_flags.names()
    arguments.own_options = tuple(o for o in parser._option_string_actions if o not in foreign)
    own = _Splitter(arguments, parser, as_upstream).split(deque(words))
    arguments.flags = parser.parse_args(own)
    arguments.idle_options = parser.take_idle(arguments.flags)
    index, count = arguments.flags.shard
    if index > count:
        raise UsageError(f"--shard {index} {count}: the index must be from 1 to {count}")
    if command in _ABOUT_OTHER_FILES:
        arguments.operands, arguments.targets = arguments.targets, []
    return arguments


def _command(words: list[str]) -> tuple[str, list[str]]:
    if words and words[0] in options.COMMANDS:
        return words[0], words[1:]
    return "run", words


def _names_a_file_of_arguments(word: str) -> bool:
    return word.startswith("@") and not os.path.exists(word)


def _expanded(words: Iterable[str], files_read: set[str]) -> Iterator[str]:
    """Puts the lines of each `@FILE` in its place, as pytest does.

    A word that names no file stays, since it may be a value such as git's `@{upstream}`.
    """
    for word in words:
        if not (_names_a_file_of_arguments(word) and os.path.exists(word[1:])):
            yield word
            continue
        if word in files_read:
            raise UsageError(f"{word}: this file of arguments is named twice")
        files_read.add(word)
        try:
            lines = Path(word[1:]).read_text(encoding="utf-8-sig").splitlines()
        except (OSError, ValueError) as error:
            raise UsageError(f"{word}: its arguments cannot be read: {error}") from None
        yield from _expanded((line.strip() for line in lines if line.strip()), files_read)


@dataclass(eq=False)
class _Splitter:
    _arguments: Arguments
    _parser: options.Parser
    _as_upstream: bool

    def __post_init__(self) -> None:
        self._own: list[str] = []
        self._is_verbatim = False

    def split(self, words: deque[str]) -> list[str]:
        """Returns the runner's own arguments, and files the rest."""
        while words:
            word = self._spelled_out(words.popleft())
            name = word.partition("=")[0] if word.startswith("--") else word[:2]
            bare = name.replace(_ONLY_OURS, "--")
            if word == "--":
                self._is_verbatim = True
            elif _names_a_file_of_arguments(word):
                raise UsageError(f"{word}: its arguments cannot be read: there is no such file")
            elif not word.startswith("-"):
                self._arguments.targets.append(word)
            elif name in _REFUSED and not self._is_ours(name):
                raise UsageError(f"{name} {_REFUSED[name]}")
            elif name in _INQUIRIES and self._arguments.command == "run":
                self._arguments.inquiry.append(word)
                if word == "--cache-show":
                    self._arguments.inquiry += _values(words)
            elif word in _COLLECT_ONLY and self._arguments.command == "list":
                continue
            elif name in _INQUIRIES or word in _COLLECT_ONLY:
                raise UsageError(f"{name} does not go with {self._arguments.command}")
            elif name.startswith(_ONLY_OURS) and self._is_ours(bare):
                self._take_own(bare + word.removeprefix(name), bare, words)
            elif re.fullmatch(r"-[xvqsl][a-zA-Z].*", word):
                # In a cluster such as -xvs, x is always pytest's.
                halves = (f"-{word[2:]}", name)
                words.extendleft("--exitfirst" if half == "-x" else half for half in halves)
            elif word == "-x":
                self._take_x(words)
            elif self._is_ours(name):
                start = len(self._own)
                self._take_own(word, name, words)
                self._arguments.has_xdists_option |= name in ("-n", "--numprocesses")
                if name.startswith("--") and name not in (*_ALWAYS_OURS, "--quiet", "--verbose"):
                    values = self._own[start + 1 :]
                    if attached := self._own[start].partition("=")[2]:
                        values.insert(0, attached)
                    self._arguments.given.append((name, *values))
            else:
                self._take_pytest(word, name, words)
        return self._own

    def _spelled_out(self, word: str) -> str:
        if not self._as_upstream or word.partition("=")[0] in self._arguments.own_options:
            return word
        if self._is_verbatim:
            return word if word in ("-c", "-core") else upstream_flags.SPELLINGS.get(word, word)
        return upstream_flags.spelled_out(word)

    def _is_ours(self, name: str) -> bool:
        is_always = name in _ALWAYS_OURS or (
            self._as_upstream and name in upstream_flags.OF_EACH_FILE
        )
        return (is_always or not self._is_verbatim) and name in self._arguments.own_options

    def _take_x(self, words: deque[str]) -> None:
        following = [] if self._is_verbatim else _values(words)
        self._arguments.after_x += following
        if not following:
            words.appendleft("--exitfirst")

    def _take_own(self, word: str, name: str, words: deque[str]) -> None:
        action = self._parser._option_string_actions[name]
        if word.lower() == "--shard=auto":
            word = name
            words.appendleft("auto")
        self._own.append(word)
        if word != name or action.nargs == 0:
            return
        if name == "--shard" and words and words[0].lower() == "auto":
            words.popleft()
            count = int(words.popleft()) if words and words[0].isdecimal() else None
            values = list(map(str, shard_index.detect(os.environ, count)))
        elif action.nargs == "+":
            values = _values(words)
            # A path ends a list of kinds or tiers, but not one of files or reports.
            while callable(action.type) and len(values) > 1 and _is_path(action.type, values[-1]):
                words.appendleft(values.pop())
        elif action.nargs == "?":
            takes_next = words and not words[0].startswith("-") and not words[0].endswith(".py")
            values = [words.popleft()] if takes_next and "::" not in words[0] else []
            if not values:
                self._own[-1] += "="
        else:
            wanted = action.nargs if isinstance(action.nargs, int) else 1
            values = [words.popleft() for _ in range(min(wanted, len(words)))]
        self._own += values

    def _take_pytest(self, word: str, name: str, words: deque[str]) -> None:
        arguments = self._arguments
        if word == "--capture" and words:
            word = f"{word}={words.popleft()}"
        arguments.pytest_args.append(word)
        if word != name or not words or word in _PYTEST_WITHOUT_VALUE:
            return
        if name in _PYTEST_WITH_VALUE:
            arguments.pytest_args.append(words.popleft())
            return
        for value in _values(words):
            arguments.unsure.append(len(arguments.pytest_args))
            arguments.pytest_args.append(value)


def _values(words: deque[str]) -> list[str]:
    values = []
    while words and not words[0].startswith("-"):
        values.append(words.popleft())
    return values


def _is_path(parse_value: Callable[[str], object], word: str) -> bool:
    """Whether `word` looks like a path, and is not also a valid value of the option."""
    try:
        parse_value(word)
    except argparse.ArgumentTypeError:
        return looks_like_target(word)
    return False
