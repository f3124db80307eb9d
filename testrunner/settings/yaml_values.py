"""YAML values that know their file and line, and a reader for each type of setting.

Scalars are read from their text, so `1.10` or `no` in `env` reaches the tests as written.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field, fields
from typing import Any, NoReturn, TypeVar

import yaml

from testrunner.errors import UsageError
from testrunner.metadata import Frequency, Isolation, parse_device, parse_isolation
from testrunner.selection import parse_kind, parse_tier
from testrunner.support.disk.files import read_limited
from testrunner.support.quantities import parse_count, parse_jobs, parse_seconds, parse_size
from testrunner.support.records import frozen
from testrunner.support.seeds import parse_seed
from testrunner.support.wording import squash, unknown

SIZE_LIMIT = 1024 * 1024
MOST_VALUES = 100_000
MOST_LEVELS = 32
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_TOO_DEEP = f"nested too deeply; the limit is {MOST_LEVELS} levels"

Reader = Callable[["Value"], Any]
_Parsed = TypeVar("_Parsed")


@frozen
class Value:
    file: str
    node: yaml.Node
    key: str = "the file"

    @property
    def place(self) -> str:
        return f"{self.file}:{self.node.start_mark.line + 1}"

    def fail(self, message: str) -> NoReturn:
        raise UsageError(f"{self.place}: {message}")

    @property
    def is_empty(self) -> bool:
        return self.node.tag == _NULL

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode) or self.is_empty:
            self.fail(f"{self.key} needs a single value")
        if "\0" in self.node.value:
            self.fail(f"{self.key} holds a NUL character")
        return str(self.node.value)

    def parse(self, parser: Callable[[str], _Parsed]) -> _Parsed:
        try:
            return parser(self.text())
        except ValueError as error:
            self.fail(f"{self.key}: {error}")

    def elements(self) -> list["Value"]:
        """A single value counts as a list of one."""
        if isinstance(self.node, yaml.SequenceNode):
            return [Value(self.file, node, self.key) for node in self.node.value]
        if isinstance(self.node, yaml.MappingNode):
            self.fail(f"{self.key} needs a list")
        return [] if self.is_empty else [self]

    def pairs(self, exact: bool = False) -> Iterator[tuple["Value", "Value"]]:
        """Yields a mapping's keys and values. Unless `exact`, keys are compared by `squash`."""

        def spelling(key: Value) -> str:
            return key.text() if exact else squash(key.text())

        if self.is_empty:
            return
        if not isinstance(self.node, yaml.MappingNode):
            self.fail(f"{self.key} needs lines of the form 'key: value'")
        seen = set()
        merged = []
        for key_node, node in self.node.value:
            key = Value(self.file, key_node, "a key")
            if key_node.tag == _MERGE:
                sources = node.value if isinstance(node, yaml.SequenceNode) else [node]
                merged += [Value(self.file, source, "<<") for source in sources]
                continue
            if spelling(key) in seen:
                key.fail(f"{key.text()!r} is given twice")
            seen.add(spelling(key))
            yield key, Value(self.file, node, key.text())
        for key, value in (pair for source in merged for pair in source.pairs(exact)):
            if spelling(key) not in seen:
                seen.add(spelling(key))
                yield key, value

    def read_keys(self, readers: Mapping[str, Reader]) -> dict[str, Any]:
        names = {squash(name): name for name in readers}
        result = {}
        for key, value in self.pairs():
            if (name := names.get(squash(key.text()))) is None:
                key.fail(unknown("key", key.text(), readers))
            result[name] = readers[name](value)
        return result


def load(file: str) -> Value:
    content = read_limited(file, "a configuration", SIZE_LIMIT)
    try:
        node = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        raise UsageError(f"{file}:{line}: not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise UsageError(
            f"{file}:{line}: not UTF-8 text ({error.reason}); save it as UTF-8"
        ) from None
    except RecursionError:
        raise UsageError(f"{file}: {_TOO_DEEP}") from None
    document = Value(file, node or yaml.ScalarNode(_NULL, ""))
    _check_expansion(document)
    return document


def _check_expansion(document: Value) -> None:
    """Aliases let a small file stand for a huge one, or for an endless one."""
    waiting = [(document.node, 1)]
    count = 1
    while waiting:
        node, level = waiting.pop()
        if isinstance(node, yaml.ScalarNode):
            continue
        is_mapping = isinstance(node, yaml.MappingNode)
        inside = [part for pair in node.value for part in pair] if is_mapping else node.value
        count += len(inside)
        if level > MOST_LEVELS:
            Value(document.file, node).fail(_TOO_DEEP)
        if count > MOST_VALUES:
            Value(document.file, node).fail(
                f"with its aliases written out, the file has more than {MOST_VALUES:,} values"
            )
        waiting += [(child, level + 1) for child in inside]


def setting(read: Reader, default: Any, *, per_config: bool = False, adds: bool = False) -> Any:
    """Declares a dataclass's field as a YAML key.

    `per_config` settings define a job; `adds` ones are extended by later files, not replaced.
    """
    return field(default=default, metadata={"read": read, "per_config": per_config, "adds": adds})


def readers_of(kind: type) -> dict[str, Reader]:
    """Returns the reader of each field that `setting` has declared."""
    return {each.name: each.metadata["read"] for each in fields(kind) if each.metadata}


def _parsed_by(parser: Callable[[str], Any]) -> Reader:
    return lambda value: value.parse(parser)


count = _parsed_by(parse_count)
jobs = _parsed_by(parse_jobs)
seed = _parsed_by(parse_seed)
seconds = _parsed_by(parse_seconds)
size = _parsed_by(parse_size)
device = _parsed_by(parse_device)
isolation = _parsed_by(parse_isolation)


def boolean(value: Value) -> bool:
    text = value.text().lower()
    if text not in ("true", "yes", "on", "false", "no", "off"):
        value.fail(unknown(f"value for {value.key}", value.text(), ("true", "false")))
    return text in ("true", "yes", "on")


def one_of(choices: tuple[str, ...]) -> Reader:
    def read(value: Value) -> str:
        if value.text().lower() not in choices:
            value.fail(unknown(value.key, value.text(), choices))
        return value.text().lower()

    return read


def matching(pattern: str, meaning: str) -> Reader:
    """`meaning` says the pattern in words, and completes "the key must be ..."."""

    def read(value: Value) -> str:
        if not re.fullmatch(pattern, value.text(), re.ASCII):
            value.fail(f"{value.key} must be {meaning}")
        return value.text()

    return read


def isolations(value: Value) -> tuple[tuple[str, Isolation], ...]:
    return tuple((files.text(), isolation(level)) for files, level in value.pairs(exact=True))


def path(value: Value) -> str:
    """A relative path starts at the directory of the file that names it."""
    written = os.path.expanduser(value.text())
    return os.path.abspath(os.path.join(os.path.dirname(value.file), written))


def texts(value: Value) -> tuple[str, ...]:
    return tuple(element.text() for element in value.elements())


def arguments(value: Value) -> tuple[str, ...]:
    """Reads a list, or one string that is split as a shell would split it."""
    if isinstance(value.node, yaml.ScalarNode) and not value.is_empty:
        return tuple(value.parse(shlex.split))
    return texts(value)


def modules(value: Value) -> tuple[str, ...]:
    for element in value.elements():
        if not all(map(str.isidentifier, element.text().split("."))):
            element.fail(f"{element.text()!r} is not the name of a module")
    return texts(value)


def frequencies(value: Value) -> tuple[Frequency, ...]:
    tiers = [element.parse(parse_tier) for element in value.elements()]
    if not tiers:
        value.fail(f"{value.key} needs at least one frequency")
    return tuple(dict.fromkeys(frequency for tier in tiers for frequency in tier))


def hardware_kinds(value: Value) -> tuple[str, ...]:
    return tuple(element.parse(parse_kind) for element in value.elements())


def environment(value: Value) -> tuple[tuple[str, str], ...]:
    pairs = list(value.pairs(exact=True))
    for name, _ in pairs:
        if not name.text() or "=" in name.text():
            name.fail(f"{name.text()!r} is not the name of a variable")
    return tuple((name.text(), setting.text()) for name, setting in pairs)
