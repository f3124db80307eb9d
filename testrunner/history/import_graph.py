"""Which of the project's modules may import which, by their source.

A record has the modules that were loaded when a file's tests had ended. This adds those whose
import has failed or was undone. It errs towards an import, and so only ever makes a file run.
"""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from itertools import accumulate

from testrunner.support.source_imports import all_imported_names

# As `importorskip`, `import_module` and `mock.patch` take them.
_NAME_IN_A_CALL = re.compile(r"""\(\s*["']([\w.]+)["']""")


def importers(changed: str, modules: Collection[str], source: Callable[[str], str]) -> set[str]:
    """Those of the modules that may import the changed one, directly or through each other."""
    found: set[str] = set()
    waiting = [changed]
    while waiting:
        target = _dotted(waiting.pop())
        last_name = target.rpartition(".")[2]
        for module in modules:
            is_candidate = module not in found and last_name in source(module)
            if is_candidate and _may_import(module, source(module), target):
                found.add(module)
                waiting.append(module)
    return found


def _dotted(path: str) -> str:
    """From the top of the repository, which need not be on `sys.path`."""
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _may_import(path: str, source: str, target: str) -> bool:
    return any(f".{target}".endswith(f".{name}") for name in _names_in(path, source))


@lru_cache(maxsize=4096)
def _names_in(path: str, source: str) -> set[str]:
    """With their packages, which an import runs first."""
    names: set[str] = set()
    for name in (*all_imported_names(source), *_NAME_IN_A_CALL.findall(source)):
        parts = name.lstrip(".").split(".")
        if dots := len(name) - len(name.lstrip(".")):
            # The first dot stands for the module's own directory, and each further for a parent.
            parts = [*path.split("/")[:-dots], *parts]
        names.update(accumulate(filter(None, parts), "{}.{}".format))
    return names
