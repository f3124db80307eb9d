"""Any pytest suite. pytest itself says what the files are."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from testrunner.discovery.suite import Suite, Target, pick, require_target
from testrunner.engine.profiles.base import Ask, Discovered, Profile
from testrunner.engine.profiles.briefing import for_any_suite
from testrunner.engine.profiles.roots import OtherRoot, other_root
from testrunner.engine.request import Request
from testrunner.errors import UsageError
from testrunner.execution.lead import Lead
from testrunner.model import Unit
from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.with_lead import Configured, Search, Surveyed
from testrunner.settings.project import Project
from testrunner.support.notices import Notices
from testrunner.support.wording import counted, first_few

_MOST_NAMED = 10


class PlainProfile(Profile):
    def __init__(self, request: Request, scratch: Path, notify: Notices) -> None:
        super().__init__(request, request.resolve({}, {}), scratch, notify)
        self.briefing = for_any_suite(self.settings, scratch, request.rerun_disabled_tests)
        # `python -m unittest` and `python -m pytest` find the project's modules in its directory.
        if self.project.file.directory or self.project.home == self.cwd:
            self.fallback_path = str(self.project.home)
        self._roots = [other_root(root, self) for root in self.settings.roots]

    def consult(self, ask: Ask) -> None:
        for root in self._roots:
            root.consult(ask)

    def discover(self, survey: Callable[[Search], Lead]) -> Discovered:
        request, project = self.request, self.project
        targets = [require_target(text, project.root) for text in request.targets]
        is_guessed = not (project.root_is_stated or request.include)
        looks_around = is_guessed and project.default_paths != (project.home,)
        own = [target for target in targets if not self._root_of(target.path)]
        search = Search(
            targets=tuple(dict.fromkeys(str(target.path) for target in own)),
            defaults=tuple(map(str, project.default_paths)),
            needs_all=bool(request.include or request.exclude),
            prefers_testpaths=not project.root_is_stated,
            surroundings=str(project.home) * looks_around,
            typed=tuple(map(_typed, own)),
            own_options=request.own_options,
            given=self.shared_options,
        )
        result = survey(search)

        found = result.found or Surveyed(files=search.arguments)
        for directory, reason in found.skipped.items():
            self.notify(f"{os.path.relpath(directory)} is skipped: {reason}")
        args, paths = list(request.pytest_args), list(found.paths)
        for index in reversed(request.unsure):
            if args[index] in paths:
                paths.remove(args[index])
                targets.insert(0, require_target(args.pop(index), project.root))
        files = tuple(map(Path, found.files))
        if left_out := sorted(set(map(Path, result.around)).difference(files)):
            self.notify(_left_outside(left_out, project))
        _refuse_separators(files, project.home)
        configured = _anchored(result.configured, project, args)
        files = tuple(file for file in files if not self._root_of(file))
        files += tuple(dict.fromkeys(file for root in self._roots for file in root.files()))
        others = tuple(root.directory for root in self._roots)
        self._suite = suite = Suite(
            project.root, Path(configured.rootdir), files, other_roots=others
        )
        self._ours_alone = (self.location(configured), found.forwarded)
        picks = pick(suite, targets, request.include, request.exclude, self.settings.exclude)
        is_narrowed = bool(targets) or search.needs_all
        args += found.forwarded
        typed = tuple(map(_typed, targets))
        return Discovered(suite, picks, is_narrowed, tuple(args), configured, found, typed)

    def planned(self, unit: Unit) -> Unit:
        root = self._root_of(path := self._path_of(unit))
        return root.planned(unit, path) if root else unit

    def keeps_whole(self, unit: Unit) -> bool:
        root = self._root_of(path := self._path_of(unit))
        return root.keeps_whole(unit, path) if root else False

    def launched(self, everything: Sequence[Unit], own: Sequence[Unit]) -> tuple[Unit, ...]:
        started: list[Unit] = []
        for unit in own:
            root = self._root_of(path := self._path_of(unit))
            started += root.launched(unit, path) if root else [unit]
        return tuple(started)

    def assigned(self, unit: Unit, rules: Assignment) -> Assignment:
        if not (unit.launch.abroad and (root := self._root_of(Path(unit.launch.abroad)))):
            return rules
        arguments = reduce(_without, self._ours_alone, rules.pytest_args)
        return root.assigned(replace(rules, pytest_args=arguments))

    def _path_of(self, unit: Unit) -> Path:
        return Path(os.path.normpath(self._suite.rootdir / unit.file))

    def _root_of(self, path: Path) -> OtherRoot | None:
        return next((root for root in self._roots if path.is_relative_to(root.directory)), None)


def _without(words: tuple[str, ...], run: tuple[str, ...]) -> tuple[str, ...]:
    starts = (start for start in range(len(words)) if words[start : start + len(run)] == run)
    start = next(starts, len(words))
    return words[:start] + words[start + len(run) :]


def _typed(target: Target) -> str:
    return f"{target.path}::{target.inner}" if target.inner else str(target.path)


def _left_outside(files: list[Path], project: Project) -> str:
    names = first_few([os.path.relpath(file) for file in files], _MOST_NAMED)
    places = " and ".join(os.path.relpath(path) for path in project.default_paths)
    return (
        f"a bare pytest would also collect {counted(len(files), 'file')} outside {places}, which "
        f"this run leaves out: {names}; "
        "--root . takes them in, and stating any root ends this note"
    )


def _refuse_separators(files: tuple[Path, ...], home: Path) -> None:
    for file in files:
        if "::" in str(file):
            shown = os.path.relpath(file, home) if "::" not in str(home) else home
            raise UsageError(
                f"{shown}: pytest reads '::' in a path as the start of an id; rename it"
            )


def _anchored(configured: Configured | None, project: Project, args: list[str]) -> Configured:
    """With nothing to mark a rootdir, pytest's depends on where it was started. Ours must not."""
    if configured is None:
        return Configured(str(project.home), None, None)
    is_marked = configured.inifile or os.path.isfile(os.path.join(configured.rootdir, "setup.py"))
    if is_marked or any(arg.startswith("--rootdir") for arg in args):
        return configured
    return replace(configured, rootdir=str(project.home), confcutdir=configured.confcutdir or "/")
