"""What a PyTorch checkout has to run: its test files, and the entries that are no file."""

import glob
import os
from dataclasses import replace
from pathlib import Path

from testrunner.discovery.suite import Suite
from testrunner.protocol.with_script import Answer
from testrunner.pytorch import lists
from testrunner.settings.checkout_lists import CheckoutLists
from testrunner.support.records import frozen

CPP = "cpp/"
OPENREG_PROJECT = "cpp_extensions/open_registration_extension/torch_openreg"
# For each entry that needs a build, the tests that it runs, as a path from the root.
SOURCES = {
    **dict.fromkeys(lists.EXTENSIONS, "test_cpp_extensions_aot.py"),
    **dict.fromkeys(lists.AUTOLOAD, "test_autoload.py"),
    lists.OPENREG: f"{OPENREG_PROJECT}/tests",
}


@frozen
class Checkout:
    suite: Suite
    inifile: Path | None
    binaries: dict[str, str]  # C++ tests, by name.
    only_if_named: frozenset[str] = frozenset()


def as_answered(root: Path, answer: Answer) -> Checkout:
    """Describes the checkout by the answer of its `run_test.py`."""
    tests = set(answer.tests)
    binaries = {name: path for name, path in _binaries().items() if name in tests}
    # The script has a handler for each name that is no file. Any other fails as a missing file.
    entries = {name for name in answer.with_handlers if not (root / f"{name}.py").is_file()}
    entries.update(binaries)
    files = tests - entries
    return _checkout(root, files, test_files(root) - files, entries, binaries)


def as_listed(root: Path, known: CheckoutLists, has_own_lists: bool) -> Checkout:
    """Describes the checkout by the stored lists."""

    def is_blocked(name: str) -> bool:
        return name.startswith(known.blocked_prefixes) or name in known.blocked

    names = test_files(root)
    blocked = set(filter(is_blocked, names))
    extra = {name for name in known.extra if (root / f"{name}.py").is_file()}
    files = names - blocked | extra
    binaries = {name: path for name, path in _binaries().items() if not is_blocked(name)}

    present = {name for name, source in SOURCES.items() if (root / source).exists()}
    files -= present
    handled = {lists.DOCTESTS, *SOURCES} - files
    usual = handled.intersection(known.extra)
    if not has_own_lists:
        # A tree with none of PyTorch's extra files is no place for torch's doctests either.
        usual &= present | ({lists.DOCTESTS} if present or extra else set())
    found = _checkout(root, files, blocked - extra, {*handled, *binaries}, binaries)
    return replace(found, only_if_named=frozenset(handled - usual))


def test_files(root: Path) -> set[str]:
    found = glob.glob("**/test_*.py", root_dir=root, recursive=True)
    return {path.removesuffix(".py").replace(os.sep, "/") for path in found}


def _checkout(
    root: Path, files: set[str], blocked: set[str], entries: set[str], binaries: dict[str, str]
) -> Checkout:
    inifile = next((p for d in (root, root.parent) if (p := d / "pytest.ini").is_file()), None)
    rootdir = inifile.parent if inifile else root
    paths = [root / f"{name}.py" for name in sorted(files)]
    paths += [rootdir / entry for entry in sorted(entries)]
    others = tuple(root / f"{name}.py" for name in sorted(blocked))
    suite = Suite(root, rootdir, tuple(paths), others, frozenset(entries))
    return Checkout(suite, inifile, binaries)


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
    return "." not in file_id.rpartition("/")[2]


def usual_durations(root: Path) -> list[str]:
    names = ("test-times.json", "test-class-times.json")
    paths = (root.parent / ".additional_ci_files" / name for name in names)
    return [str(path) for path in paths if path.is_file()]
