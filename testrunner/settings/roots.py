"""The `roots` setting: further directories of tests, which lie outside the project."""

from testrunner.settings import yaml_values
from testrunner.support.records import frozen


@frozen
class Root:
    directory: str
    names: tuple[str, ...]  # Names or patterns of the files to take. If empty, all are taken.
    place: str  # The file and line that name it.


def read_roots(node: yaml_values.Value) -> tuple[Root, ...]:
    pairs = node.pairs(exact=True)
    return tuple(
        Root(yaml_values.path(key), yaml_values.texts(names), key.place) for key, names in pairs
    )
