"""Further directories of tests, which lie outside the project."""

from dataclasses import dataclass

from testrunner.settings import yaml_values


@dataclass(frozen=True)
class Root:
    directory: str
    names: tuple[str, ...]  # Or patterns, of the files to take. Without any, all.
    place: str  # The file and line that name it.


def read_roots(node: yaml_values.Value) -> tuple[Root, ...]:
    pairs = node.pairs(same=str)
    return tuple(
        Root(yaml_values.path(key), yaml_values.texts(names), key.place) for key, names in pairs
    )
