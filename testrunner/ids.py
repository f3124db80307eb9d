"""A test's id, which is pytest's node id. Messages and stored files have it as text."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

SEPARATOR = "::"


class TestId(NamedTuple):
    """`nn/test_a.py::TestA::test_b[1]`, in its two parts. A file's id has an empty name."""

    file: str
    name: str  # The classes, the function and its parameters.

    @classmethod
    def parse(cls, text: str) -> "TestId":
        """Split at the first `::`. A path never contains one, though parameters may."""
        file, _, name = text.partition(SEPARATOR)
        return cls(file, name)

    def __str__(self) -> str:
        return f"{self.file}{SEPARATOR}{self.name}" if self.name else self.file

    @property
    def function(self) -> str:
        """The name without its parameters, as in `TestA::test_b`."""
        return self.name.partition("[")[0]

    @property
    def parts(self) -> tuple[str, ...]:
        """The classes and the function, as in `("TestA", "test_b")`. A file's id has none."""
        return tuple(self.function.split(SEPARATOR)) if self.name else ()

    @property
    def parent(self) -> "TestId":
        """The innermost class, or else the file."""
        return TestId(self.file, self.function.rpartition(SEPARATOR)[0])

    @property
    def scopes(self) -> list["TestId"]:
        """The file, each class and the function without its parameters, the widest first."""
        parts = self.parts
        return [TestId(self.file, SEPARATOR.join(parts[:size])) for size in range(len(parts) + 1)]

    @property
    def method(self) -> str:
        """The function's own name, as in `test_b`."""
        return self.function.rpartition(SEPARATOR)[2]

    def with_file(self, file: str) -> "TestId":
        """The same name with another path, such as one that starts from another directory."""
        return TestId(file, self.name)


def without_parameters(test_id: str) -> str:
    """Drop the id's parameters. A path may have brackets too, and parameters may have `::`."""
    test = TestId.parse(test_id)
    return str(TestId(test.file, test.function))


def enclosing_scope(test_id: str) -> str:
    """Return the id of the innermost class or file around a test or class; empty for a file."""
    test = TestId.parse(test_id)
    return str(test.parent) if test.function else ""


def renamings(ids: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Map ids to their known counterparts, where two collections have different parameters.

    A function's ids are paired in order, if it has as many unknown ids as known ones are missing.
    """
    common = set(ids).intersection(known)
    unknown = _by_function(name for name in ids if name not in common)
    missing = _by_function(name for name in known if name not in common)
    pairs: dict[str, str] = {}
    for function in unknown:
        if len(unknown[function]) == len(missing[function]):
            pairs.update(zip(unknown[function], missing[function], strict=True))
    return pairs


def _by_function(ids: Iterable[str]) -> defaultdict[str, list[str]]:
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for test_id in ids:
        groups[without_parameters(test_id)].append(test_id)
    return groups


def class_of(test_id: str) -> str:
    """Return the name of the test's outermost class; empty for a test outside any class."""
    name, is_class, _ = TestId.parse(test_id).function.partition(SEPARATOR)
    return name if is_class else ""
