"""Which modules are worth preloading for a file: only heavy ones that it really imports."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain, islice
from pathlib import Path

from testrunner.protocol.with_server import LEARNED_MODULES, Layer
from testrunner.support.source.source_imports import imported_names, is_within
from testrunner.support.source.source_text import read_source

# PyTorch's test helpers read each file's arguments and start the device, so a worker must import
# them itself. What they import is safe, and most of the cost.
_COMMON_UTILS = "torch.testing._internal.common_utils"
_IMPORTS_COMMON_UTILS = re.compile(
    r"torch\.testing\._internal\.(?:common_(?!dtype)|jit_utils|inductor_utils|distributed)"
    r"|torch\._(?:dynamo|inductor)\.test_case"
)
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_MOST_DIRECTORIES = 200
# A server takes about as long to start as four imports of a learned module.
_FILES_WORTH_A_SERVER = 4


class PreloadFinder:
    def __init__(self, configured: Sequence[str], top: Path, search_path: Sequence[Path]) -> None:
        """The conftest files up to `top` count, and the project's modules on `search_path`."""
        self._configured = configured
        self._top = top
        self._search_path = tuple(map(str, search_path))
        self._imports_of = cache(self._read_imports)
        self._heavy: dict[str, frozenset[str]] = {}

    def layers(self, path: Path, with_torch: bool = False) -> tuple[Layer, ...]:
        directories = [path] if path.is_dir() else []
        directories += [parent for parent in path.parents if parent.is_relative_to(self._top)]
        files = [str(path), *(str(directory / "conftest.py") for directory in directories)]
        heavy = frozenset().union(*map(self._heavy_imports, files))
        layers = []
        if with_torch or "torch" in heavy:
            layers.append(Layer("torch", (_COMMON_UTILS,) if _COMMON_UTILS in heavy else ()))
        elif "numpy" in heavy:
            layers.append(Layer("numpy"))
        if heavy & {"torch._dynamo", _COMMON_UTILS}:
            layers.append(Layer("torch._dynamo"))
        return (*layers, *(Layer(name) for name in self._configured if name in heavy))

    def _heavy_imports(self, start: str) -> frozenset[str]:
        """What `start` imports, itself or through the project's own modules."""
        if start not in self._heavy:
            heavy: set[str] = set()
            seen = {start}
            waiting = [start]
            while waiting:
                file = waiting.pop()
                if file in self._heavy:
                    heavy |= self._heavy[file]
                    continue
                direct, modules = self._imports_of(file)
                heavy |= direct
                waiting += modules - seen
                seen |= modules
            self._heavy[start] = frozenset(heavy)
        return self._heavy[start]

    def _read_imports(self, file: str) -> tuple[set[str], set[str]]:
        """The heavy modules that the file names, and the files of the project that it does."""
        heavy: set[str] = set()
        modules: set[str] = set()
        candidates = ("numpy", "torch", "torch._dynamo", *self._configured)
        for name in _imported_by(file, _modified(file)):
            heavy.update(module for module in candidates if is_within(name, module))
            if _IMPORTS_COMMON_UTILS.match(name):
                heavy.add(_COMMON_UTILS)
            if not is_within(name, "torch") and not is_within(name, "numpy"):
                modules.update(files_of(name, os.path.dirname(file), self._search_path))
        return heavy, modules


def learned_layers(
    imports: Mapping[str, Sequence[str]], files: Iterable[str]
) -> dict[str, tuple[Layer, ...]]:
    """Picks layers by each file's earlier imports, if enough files agree to pay for a server."""
    layers = {
        file: tuple(
            Layer(name, is_learned=True) for name in LEARNED_MODULES if name in imports[file]
        )
        for file in files
        if file in imports
    }
    sharers = Counter(layers.values())
    return {file: own for file, own in layers.items() if sharers[own] >= _FILES_WORTH_A_SERVER}


def likely_files(paths: Sequence[str], most: int) -> list[Path]:
    """A quick guess at some test files, for choosing a server before pytest has been asked."""
    found = [Path(path) for path in paths if os.path.isfile(path)]
    walk = chain.from_iterable(map(os.walk, paths))
    for directory, below, names in islice(walk, _MOST_DIRECTORIES):
        below[:] = sorted(name for name in below if name[0] not in "._" and name != "venv")
        found += [Path(directory, name) for name in sorted(names) if _TEST_FILE.fullmatch(name)]
        if len(found) >= most:
            break
    return found[:most]


def files_of(name: str, beside: str, search_path: Sequence[str]) -> tuple[str, ...]:
    """The project's files that an import runs, the module's own last."""
    bases = (beside, *search_path)
    if dots := len(name) - len(name.lstrip(".")):
        bases = (os.path.normpath(os.path.join(beside, *[os.pardir] * (dots - 1))),)
    for base in bases:
        if files := _locate(base, name.lstrip(".")):
            return files
    return ()


def _modified(file: str) -> int:
    return os.stat(file).st_mtime_ns if os.path.exists(file) else 0


@lru_cache(maxsize=10_000)
def _imported_by(file: str, modified: int) -> tuple[str, ...]:
    return tuple(imported_names(read_source(file)))


@cache
def _locate(base: str, name: str) -> tuple[str, ...]:
    """The files that importing `name` from `base` runs: its packages' and its own."""
    files: list[str] = []
    for part in filter(None, name.split(".")):
        base = os.path.join(base, part)
        if os.path.isfile(f"{base}.py"):
            return (*files, f"{base}.py")
        if not os.path.isdir(base):
            break
        files.append(os.path.join(base, "__init__.py"))
    return tuple(files)
