"""The profile of any pytest suite. pytest itself says what the files are."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from testrunner.discovery.suite import Suite, Target, find_target, pick, require_target
from testrunner.engine.profiles.base import Ask, Discovered, Profile, StartSession
from testrunner.engine.profiles.briefing import for_any_suite
from testrunner.engine.profiles.roots import OtherRoot, other_root
from testrunner.engine.request import Request
from testrunner.errors import UsageError
from testrunner.ids import TestId
from testrunner.model.units import Unit
from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.with_session import Configured, Found, Search
from testrunner.support.notices import Notices


class PlainProfile(Profile):
    def __init__(self, request: Request, scratch: Path, notify: Notices) -> None:
        super().__init__(request, request.resolve({}, {}), scratch, notify)
        self.briefing = for_any_suite(self.settings, scratch, request.running.rerun_disabled_tests)
        # `python -m unittest` and `python -m pytest` find the project's modules in its directory.
        if self.project.file.directory or self.project.home == self.cwd:
            self.fallback_path = str(self.project.home)
        self._roots = [other_root(root, self) for root in self.settings.roots]

    def consult(self, ask: Ask) -> None:
        for root in self._roots:
            root.consult(ask)

    def discover(self, start: StartSession) -> Discovered:
        request, project = self.request, self.project
        targets = [require_target(text, project.root) for text in request.selection.targets]
        own = [target for target in targets if not self._root_of(target.path)]
        search = Search(
            targets=tuple(dict.fromkeys(str(target.path) for target in own)),
            options=request.pytest_args,
            root=str(project.root) if project.root_is_stated else "",
            lookups=self._lookups(has_paths=bool(targets or request.unsure)),
            typed=tuple(map(_typed, own)),
            own_options=request.own_options,
            given=self.shared_options,
        )
        if request.selection.packages:
            search = _for_packages(search, request.selection.packages, targets)
        is_picked = (
            request.selection.include
            or request.selection.exclude
            or self.settings.exclude
            or self._roots
        )
        session = start(search, bool(is_picked or any(target.inner for target in targets)))

        named = tuple(str(target.path) for target in own) or search.arguments
        found = session.found or Found(files=named or project.likely_paths)
        for directory, reason in found.skipped.items():
            self.notify(f"{os.path.relpath(directory)} is skipped: {reason}")
        args, paths = list(request.pytest_args), list(found.paths)
        for index in reversed(request.unsure):
            if args[index] in paths:
                paths.remove(args[index])
                targets.insert(0, require_target(args.pop(index), project.root))
        narrowing = request.narrowing(targets) + [arg for arg in args if arg.startswith("@")]
        if project.is_run_from_below and not project.root_is_stated:
            narrowing.append(Path.cwd().relative_to(project.home).as_posix())
        # What is left comes from `addopts`, or from a file of arguments.
        further = [target for target in map(find_target, paths) if target]
        typed = tuple(_typed(target) for target in (*targets, *further))
        if targets or (any(target.inner for target in further) and not request.selection.include):
            targets += further
        files = tuple(map(Path, found.files))
        _refuse_separators(files, project.home)
        configured = session.configured or Configured(str(project.home), None)
        files = tuple(file for file in files if not self._root_of(file))
        files += tuple(dict.fromkeys(file for root in self._roots for file in root.files()))
        others = tuple(root.directory for root in self._roots)
        self._suite = suite = Suite(
            project.root, Path(configured.rootdir), files, other_roots=others
        )
        self._forwarded = found.forwarded
        targets = self._with_tests(suite, targets)
        picks = pick(
            suite,
            targets,
            request.selection.include,
            request.selection.exclude,
            self.settings.exclude,
        )
        if search.lookups and found.chosen and not (targets or request.selection.include):
            places = (*map(Path, found.chosen), *others)
            picks = {file: picks[file] for file in picks if any(map(file.is_relative_to, places))}
        args += found.forwarded
        return Discovered(suite, picks, tuple(narrowing), tuple(args), configured, found, typed)

    def _lookups(self, has_paths: bool) -> tuple[str, ...]:
        """`-i` and `--exclude` may name files that lie outside of what pytest is going to list."""
        request, project = self.request, self.project
        if (request.selection.include or request.selection.exclude) and (
            has_paths or project.is_run_from_below
        ):
            return tuple(map(str, project.default_paths))
        return ()

    def _with_tests(self, suite: Suite, targets: list[Target]) -> list[Target]:
        """Drops directories without tests.

        As under pytest, that is fine if another path has some.
        """
        empty = [
            target
            for target in targets
            if target.path.is_dir() and not any(f.is_relative_to(target.path) for f in suite.files)
        ]
        if len(empty) == len(targets):
            return targets
        for target in empty:
            self.notify(f"no test file is in {target.text}")
        return [target for target in targets if target not in empty]

    def planned(self, unit: Unit) -> Unit:
        path = self._path_of(unit)
        root = self._root_of(path)
        return root.planned(unit, path) if root else unit

    def keeps_whole(self, unit: Unit) -> bool:
        path = self._path_of(unit)
        root = self._root_of(path)
        return root.keeps_whole(unit, path) if root else False

    def launched(self, everything: Sequence[Unit], own: Sequence[Unit]) -> tuple[Unit, ...]:
        started: list[Unit] = []
        for unit in own:
            path = self._path_of(unit)
            root = self._root_of(path)
            started += root.launched(unit, path) if root else [unit]
        return tuple(started)

    def assigned(self, unit: Unit, rules: Assignment) -> Assignment:
        path = unit.launch.other_root_path
        root = self._root_of(Path(path)) if path else None
        if not root:
            return rules
        arguments = _without(rules.startup.pytest_args, self._forwarded)
        return root.assigned(rules.with_fields(pytest_args=arguments))

    def _path_of(self, unit: Unit) -> Path:
        return Path(os.path.normpath(self._suite.rootdir / unit.file))

    def _root_of(self, path: Path) -> OtherRoot | None:
        return next((root for root in self._roots if path.is_relative_to(root.directory)), None)


def _without(words: tuple[str, ...], run: tuple[str, ...]) -> tuple[str, ...]:
    starts = (start for start in range(len(words)) if words[start : start + len(run)] == run)
    start = next(starts, len(words))
    return words[:start] + words[start + len(run) :]


def _typed(target: Target) -> str:
    return str(TestId(str(target.path), target.inner))


def _refuse_separators(files: tuple[Path, ...], home: Path) -> None:
    for file in files:
        if "::" in str(file):
            shown = os.path.relpath(file, home) if "::" not in str(home) else home
            raise UsageError(
                f"{shown}: pytest reads '::' in a path as the start of an id; rename it"
            )


def _for_packages(search: Search, names: Sequence[str], targets: Sequence[Target]) -> Search:
    """pytest gets the names, so it takes the ini file of this directory. Ids begin at a package."""
    first = targets[0].path if targets[0].path.is_dir() else targets[0].path.parent
    above = next(path for path in (first, *first.parents) if not (path / "__init__.py").exists())
    return replace(
        search,
        targets=tuple(dict.fromkeys(TestId.parse(name).file for name in names)),
        options=("--pyargs", *search.options),
        ids_from=str(above),
    )
