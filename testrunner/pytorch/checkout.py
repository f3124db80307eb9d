"""What a PyTorch checkout has to run: its test files, and the entries that are no file."""

import glob
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from testrunner.discovery.suite import Suite
from testrunner.pytorch import lists
from testrunner.settings.checkout_lists import CheckoutLists

CPP = "cpp/"
OPENREG_PROJECT = "cpp_extensions/open_registration_extension/torch_openreg"
# What the entries that need a build run, from the root.
SOURCES = {
    **dict.fromkeys(lists.EXTENSIONS, "test_cpp_extensions_aot.py"),
    **dict.fromkeys(lists.AUTOLOAD, "test_autoload.py"),
    lists.OPENREG: f"{OPENREG_PROJECT}/tests",
}

# As statements, so that a comment has no say.
_MAIN_BLOCK = re.compile(
    r"""^[ \t]*(?:el)?if\b[^#\n]*(?:__name__\s*==\s*["']__main__|__main__["']\s*==\s*__name__)""",
    re.MULTILINE,
)
_TORCH_HELPERS = re.compile(
    r"^[ \t]*(?:(?:from|import) [^#\n]*(?:torch\.testing\._internal|\brun_tests\b)"
    r"|[\w.]*run_tests[,(\n])",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Checkout:
    suite: Suite
    inifile: Path | None
    binaries: dict[str, str]  # C++ tests, by name.
    only_if_named: frozenset[str]


def inspect(root: Path, known: CheckoutLists, guessed: Collection[str]) -> Checkout:
    """`guessed` are the keys of `known` that this checkout has not confirmed."""
    inifile = next((p for d in (root, root.parent) if (p := d / "pytest.ini").is_file()), None)
    rootdir = inifile.parent if inifile else root

    def is_blocked(name: str) -> bool:
        return name.startswith(known.blocked_prefixes) or name in known.blocked

    found = glob.glob("**/test_*.py", root_dir=root, recursive=True)
    names = {path.removesuffix(".py").replace(os.sep, "/") for path in found}
    blocked = set(filter(is_blocked, names))
    extra = {name for name in known.extra if (root / f"{name}.py").is_file()}
    files = names - blocked | extra
    binaries = {name: path for name, path in _binaries().items() if not is_blocked(name)}

    present = {name for name, source in SOURCES.items() if (root / source).exists()}
    files -= present
    handled = {lists.DOCTESTS, *SOURCES} - files
    usual = handled.intersection(known.extra)
    if "extra" in guessed:
        # A tree with none of PyTorch's extra files is no place for torch's doctests either.
        usual &= present | ({lists.DOCTESTS} if present or extra else set())
    entries = frozenset({*handled, *binaries})
    paths = [
        *(root / f"{name}.py" for name in sorted(files)),
        *(rootdir / e for e in sorted(entries)),
    ]
    others = tuple(root / f"{name}.py" for name in sorted(blocked - extra))
    suite = Suite(root, rootdir, tuple(paths), others, entries)
    return Checkout(suite, inifile, binaries, frozenset(handled - usual))


def _binaries() -> dict[str, str]:
    top = os.path.abspath(os.environ.get("CPP_TESTS_DIR") or os.path.join("build", "bin"))
    found = glob.glob("**/*", root_dir=top, recursive=True)
    # A name ends at its first dot, and belongs to the program rather than to its debug symbols.
    found.sort(key=lambda path: os.path.splitext(path)[1] in ("", ".exe"))
    return {
        CPP + path.replace(os.sep, "/").partition(".")[0]: os.path.join(top, path)
        for path in found
        if os.path.isfile(os.path.join(top, path)) and not path.endswith((".py", ".pyc"))
    }


def is_entry(file_id: str) -> bool:
    return file_id in (lists.DOCTESTS, *SOURCES) or (file_id.startswith(CPP) and "." not in file_id)


def runs_as_main(source: str) -> bool:
    """All do, but for plain pytest and unittest files that have no `__main__` block."""
    return bool(_TORCH_HELPERS.search(source) or _MAIN_BLOCK.search(source))


def usual_durations(root: Path) -> list[str]:
    names = ("test-times.json", "test-class-times.json")
    paths = (root.parent / ".additional_ci_files" / name for name in names)
    return [str(path) for path in paths if path.is_file()]
