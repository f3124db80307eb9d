"""A test's id, which is pytest's node id. Messages and stored files have it as text."""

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

    def with_file(self, file: str) -> "TestId":
        """The same name with another path, such as one that starts from another directory."""
        return TestId(file, self.name)
