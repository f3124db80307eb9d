"""Which of the project's modules may import which, by their source.

A worker sees the modules that its file was the first to load. This adds those that another file of
its session had loaded, and those whose import has failed or was undone. It errs towards an import,
and so only ever makes a file run.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache, lru_cache

from testrunner.support.source.source_imports import all_imported_names

# Matches a module name as `importorskip`, `import_module` and `mock.patch` take it.
_NAME_IN_A_CALL = re.compile(r"""\(\s*["']([\w.]+)["']""")
_COMPUTED_IMPORT = re.compile(
    r"""\b(?:import_module|__import__|importorskip)\((?!\s*["']\w[\w.]*["']\s*[,)])"""
    r"|\bsys\.modules\b|\bentry_points\(|\b(?:iter_modules|walk_packages)\("
)


class ImportGraph:
    def __init__(self, loaded: Collection[str], source: Callable[[str], str]) -> None:
        """`loaded` are the modules already in the session, whose import leaves no trace."""
        self._loaded = loaded
        self._source = source
        self._by_name: defaultdict[str, set[str]] = defaultdict(set)
        for path in loaded:
            parts = _dotted(path).split(".")
            for start in range(len(parts)):
                self._by_name[".".join(parts[start:])].add(path)
        self._imports_of = cache(self._read_imports)

    def reached_from(self, modules: set[str]) -> set[str]:
        found = set(modules)
        waiting = list(modules) if self._loaded else []
        while waiting:
            new = self._imports_of(waiting.pop()) - found
            found |= new
            waiting += new
        return found

    def _read_imports(self, path: str) -> set[str]:
        source = self._source(path) if path.endswith(".py") else ""
        if _COMPUTED_IMPORT.search(source):
            return set(self._loaded)
        return {each for name in names_in(path, source) for each in self._by_name.get(name, ())}


def importers(changed: str, modules: Collection[str], source: Callable[[str], str]) -> set[str]:
    """Return the `modules` that may import the changed one, directly or through each other."""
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
    """Return the dotted name from the top of the repository, which need not be on `sys.path`."""
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _may_import(path: str, source: str, target: str) -> bool:
    return any(f".{target}".endswith(f".{name}") for name in names_in(path, source))


@lru_cache(maxsize=4096)
def names_in(path: str, source: str) -> set[str]:
    """Return the modules that the source may import, and their packages, which run first."""
    names: set[str] = set()
    for name in (*all_imported_names(source), *_NAME_IN_A_CALL.findall(source)):
        parts = name.lstrip(".").split(".")
        if dots := len(name) - len(name.lstrip(".")):
            # The first dot stands for the module's own directory, and each further for a parent.
            parts = [*path.split("/")[:-dots], *parts]
        parts = [part for part in parts if part]
        names.update(".".join(parts[: end + 1]) for end in range(len(parts)))
    return names
