"""A PyTorch checkout's test files, by the rules in its own scripts. These are read, not run."""

import ast
import glob
import os
import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from testrunner.settings.model import CheckoutLists
from testrunner.source_text import assignments, parse_source, read_source

# A file that runs as `__main__` passes these to PyTorch's `run_tests`. The second keeps it from
# writing an XML report of its own when CI is set.
MAIN_ARGS = ("--use-pytest", "--save-xml=")

_DISCOVERY_KEYWORDS = {
    "blocklisted_patterns": "blocked_prefixes",
    "blocklisted_tests": "blocked",
    "extra_tests": "extra",
}
_SERIAL_LISTS = (
    "CI_SERIAL_LIST",
    "CUSTOM_HANDLERS",
    "JIT_EXECUTOR_TESTS",
    "ONNX_SERIAL_LIST",
    "RUN_PARALLEL_BLOCKLIST",
)
_MAIN_BLOCK = re.compile(r"""__name__\s*==\s*["']__main__|__main__["']\s*==\s*__name__""")
_TORCH_HELPERS = re.compile(r"torch\.testing\._internal|\brun_tests\b")


@dataclass(frozen=True)
class Checkout:
    rootdir: Path
    inifile: Path | None
    files: tuple[Path, ...]
    blocked: tuple[Path, ...]  # Test files that only an umbrella file, or nothing, runs.
    without_file: tuple[str, ...]  # Entries such as `doctests`, which need a handler.
    serial: frozenset[str]
    handled: frozenset[str]  # Such as those that upstream gives a process for each test.


def inspect(root: Path, defaults: CheckoutLists) -> Checkout:
    lists = _discovery_lists(root.parent / "tools" / "testing" / "discover_tests.py", defaults)
    found = glob.glob("**/test_*.py", root_dir=root, recursive=True)
    names = {path.removesuffix(".py").replace(os.sep, "/") for path in found}
    blocked = {n for n in names if n.startswith(lists.blocked_prefixes) or n in lists.blocked}
    extra = {name for name in lists.extra if (root / f"{name}.py").is_file()}
    inifile = next(
        (d / "pytest.ini" for d in (root, root.parent) if (d / "pytest.ini").is_file()), None
    )
    serial_lists = _serial_lists(root / "run_test.py")
    return Checkout(
        rootdir=inifile.parent if inifile else root,
        inifile=inifile,
        files=tuple(root / f"{name}.py" for name in sorted(names - blocked | extra)),
        blocked=tuple(root / f"{name}.py" for name in sorted(blocked - extra)),
        without_file=tuple(n for n in lists.extra if n not in extra and "/" not in n),
        serial=frozenset(chain(*serial_lists.values())) or frozenset(lists.serial),
        handled=frozenset(serial_lists.get("CUSTOM_HANDLERS", ())),
    )


def runs_as_main(source: str) -> bool:
    """All do, but for plain pytest and unittest files that have no `__main__` block."""
    return bool(_MAIN_BLOCK.search(source) or _TORCH_HELPERS.search(source))


def usual_durations(root: Path) -> list[str]:
    names = ("test-times.json", "test-class-times.json")
    paths = (root.parent / ".additional_ci_files" / name for name in names)
    return [str(path) for path in paths if path.is_file()]


def usual_slow_list(root: Path) -> Path | None:
    paths = (root / "slow_tests.json", root / ".pytorch-slow-tests.json")
    return next((path for path in paths if path.is_file()), None)


def _discovery_lists(script: Path, defaults: CheckoutLists) -> CheckoutLists:
    found = {
        _DISCOVERY_KEYWORDS[node.arg]: _strings(node.value)
        for node in ast.walk(_parse(script))
        if isinstance(node, ast.keyword) and node.arg in _DISCOVERY_KEYWORDS
    }
    return CheckoutLists(serial=defaults.serial, **found) if found else defaults


def _serial_lists(script: Path) -> dict[str, tuple[str, ...]]:
    return {
        name: _strings(value)
        for statement in _parse(script).body
        for name, value in assignments(statement)
        if name in _SERIAL_LISTS
    }


def _parse(script: Path) -> ast.Module:
    return parse_source(read_source(str(script)))


def _strings(node: ast.expr | None) -> tuple[str, ...]:
    """The literal names in a list, a sum of lists or a dictionary's keys."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return (node.value,)
    parts: list[ast.expr | None] = []
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        parts = [*node.elts]
    elif isinstance(node, ast.Dict):
        parts = node.keys
    elif isinstance(node, ast.BinOp):
        parts = [node.left, node.right]
    return tuple(name for part in parts for name in _strings(part))
