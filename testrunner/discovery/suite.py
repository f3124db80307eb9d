"""The files of a suite, and narrowing them by paths, ids, `-i` and `-x`."""

import importlib.util
import os
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path

from testrunner.errors import NoMatchError, UsageError
from testrunner.ids import TestId
from testrunner.support.file_names import clean, is_named_by, is_under
from testrunner.support.records import frozen
from testrunner.support.wording import suggestion

# Maps each file to what the user wrote after `file::`. An empty tuple takes the whole file.
Picks = dict[Path, tuple[str, ...]]


@frozen
class Target:
    """A path or a test id from the command line."""

    text: str
    path: Path
    inner: str = ""


@frozen
class Suite:
    root: Path  # The names of files are relative to this.
    rootdir: Path  # Test ids are relative to this.
    files: tuple[Path, ...]
    blocked: tuple[Path, ...] = ()
    entries: frozenset[str] = frozenset()  # The ids of those `files` that exist only by name.
    other_roots: tuple[Path, ...] = ()  # The names of their files are relative to them.

    def other_root_of(self, file: Path) -> Path | None:
        return next((root for root in self.other_roots if file.is_relative_to(root)), None)

    def name(self, file: Path) -> str:
        """How `-i`, `-x`, patterns and durations refer to a file: `nn/test_dropout`."""
        if self.entries and (entry := self.file_id(file)) in self.entries:
            return entry
        return _relative(file, self.other_root_of(file) or self.root).removesuffix(".py")

    def name_of(self, file_id: str) -> str:
        return self.name(self.rootdir / file_id)

    def target(self, text: str) -> "Target":
        written, inner = TestId.parse(text)
        for path in (self.rootdir / written, Path(os.path.abspath(written))):
            if written and self.file_id(path) in self.entries:
                return Target(text, path, inner)
        return require_target(text, self.root)

    @cached_property
    def by_name(self) -> dict[str, Path]:
        return {self.name(file): file for file in self.files}

    def file_id(self, file: Path) -> str:
        return _relative(file, self.rootdir)

    def matches(self, file: Path, patterns: Iterable[str]) -> bool:
        return is_named_by(self.name(file), patterns)


def find_target(text: str, root: Path | None = None) -> Target | None:
    """Look from this directory, as pytest does. Failing that, read it as a test id.

    An id starts at pytest's rootdir, which may not be known yet but is the root or above it.
    """
    written, inner = TestId.parse(text)
    paths = [Path(os.path.abspath(written))]
    if root:
        from_above = (Path(os.path.normpath(base / written)) for base in (root, *root.parents))
        paths += [path for path in from_above if path.is_relative_to(root)]
    for path in paths:
        if written and os.path.exists(path):
            if inner and path.is_dir():
                raise UsageError(f"{text}: a test id needs a file before '::', not a directory")
            return Target(text, path, inner.removesuffix("::"))
    return None


def installed_path(text: str) -> str:
    """What `--pyargs` makes of `package.module::test`. Nothing is imported."""
    test = TestId.parse(text)
    top, *parts = test.file.split(".")
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    if os.path.exists(test.file) or spec is None:
        return text
    start = next(iter(spec.submodule_search_locations or ()), spec.origin or top)
    path = os.path.join(start, *parts)
    return (path if os.path.exists(path) else f"{path}.py") + text.removeprefix(test.file)


def require_target(text: str, root: Path) -> Target:
    if target := find_target(text, root):
        return target
    written = TestId.parse(text).file
    directory = os.path.dirname(written)
    beside = os.listdir(directory or ".") if os.path.isdir(directory or ".") else []
    hint = suggestion(os.path.basename(written), beside)
    raise NoMatchError(text, hint)


def pick(
    suite: Suite,
    targets: Sequence[Target],
    include: Sequence[str],
    exclude: Sequence[str],
    ignored: Sequence[str],
) -> Picks:
    """What the targets and `include` name, or else every file; less what `exclude` names.

    Files that match an `ignored` pattern run only when they are named one by one.
    """
    groups = [_by_target(suite, target) for target in targets]
    groups += [_by_name(suite, name, "-i") for name in include]
    inner: dict[Path, list[str]] = {}
    for group in groups or [[(file, "") for file in suite.files]]:
        for file, selector in group:
            if (groups and len(group) == 1) or not suite.matches(file, ignored):
                inner.setdefault(file, []).append(selector)
    unwanted = excluded(suite, exclude)
    return {
        file: () if "" in wanted else tuple(dict.fromkeys(wanted))
        for file, wanted in inner.items()
        if file not in unwanted
    }


def excluded(suite: Suite, names: Sequence[str]) -> set[Path]:
    files = set()
    for name in names:
        for file, selector in _by_name(suite, name, "-x"):
            if selector:
                raise UsageError(
                    f"-x {name}: only files can be excluded; for tests, use -k or --deselect"
                )
            files.add(file)
    return files


def _by_target(suite: Suite, target: Target) -> list[tuple[Path, str]]:
    if target.path in suite.blocked:
        raise UsageError(_blocked_message(suite, target.text, target.path))
    if not target.path.is_dir():
        return [(target.path, target.inner)]
    inside = [(file, "") for file in suite.files if file.is_relative_to(target.path)]
    if not inside:
        for file in suite.blocked:
            if file.is_relative_to(target.path):
                raise UsageError(_blocked_message(suite, target.text, file))
        raise UsageError(f"no test file matches {target.text}")
    return inside


def _by_name(suite: Suite, text: str, flag: str) -> list[tuple[Path, str]]:
    written, inner = TestId.parse(text)
    names = suite.by_name
    # The users of run_test.py write a test as `test_nn.TestNN.test_x`.
    module, _, dotted = clean(written).partition(".")
    steps = [step for step in (*dotted.split("."), inner) if step]
    readings = [(clean(written), inner), (module, "::".join(steps))]
    if target := find_target(written, suite.root) or find_target(f"{written}.py", suite.root):
        readings.append((suite.name(target.path), inner))
    for name, selector in readings:
        if name in names:
            namesakes = suite.files if suite.other_roots else [names[name]]
            return [(file, selector) for file in namesakes if suite.name(file) == name]
        if not selector and (files := [f for f in suite.files if suite.matches(f, [name])]):
            return [(file, "") for file in files]
    for file in suite.files:
        # A directory stands for its files when they could not be listed.
        if is_under(clean(written), suite.name(file)) and file.is_dir():
            return [] if flag == "-x" else [(file, "")]
    for file in suite.blocked:
        if suite.matches(file, [module]):
            if flag == "-x":
                return []
            raise UsageError(_blocked_message(suite, f"{flag} {text}", file))
    if inner and any(suite.matches(file, [written]) for file in suite.files):
        raise UsageError(
            f"{flag} {text}: a pattern or a directory takes whole files; for tests, use -k"
        )
    raise UsageError(f"{flag} {text}: no test file has that name{suggestion(module, names)}")


def _blocked_message(suite: Suite, asked: str, file: Path) -> str:
    umbrella = f"test_{suite.name(file).partition('/')[0]}"
    if suite.root / f"{umbrella}.py" in suite.files:
        return f"{asked}: these tests run through an umbrella file; use -i {umbrella} and -k"
    return f"{asked}: PyTorch's discovery rules block {suite.name(file)}; --profile plain runs it"


@cache
def _relative(path: Path, start: Path) -> str:
    return os.path.relpath(path, start).replace(os.sep, "/")
