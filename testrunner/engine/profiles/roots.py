"""Implements the setting `roots`: files of other suites run where they lie, by their own rules."""

import glob
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from testrunner.discovery.suite import Suite
from testrunner.engine.profiles.base import Ask, Profile
from testrunner.engine.profiles.pytorch import PyTorchProfile
from testrunner.errors import UsageError
from testrunner.model.units import Unit
from testrunner.protocol.to_worker import Assignment
from testrunner.settings.project import is_pytorch
from testrunner.settings.roots import Root
from testrunner.support.notices import Notices
from testrunner.support.wording import suggestion

_USUAL_NAMES = ("**/test_*.py", "**/*_test.py")


class OtherRoot:
    """A further root with a plain suite. pytest finds the ini file and conftests from each file."""

    def __init__(self, root: Root) -> None:
        self.directory, self._root = Path(root.directory), root

    def files(self) -> list[Path]:
        """Returns the files that the setting names."""
        suite, names = self._suite(), self._root.names
        files = [file for file in suite.files if suite.file_id(file) not in suite.entries]
        for name in names or ["*"]:
            if not any(suite.matches(file, [name]) for file in files):
                hint = suggestion(name, suite.by_name)
                raise UsageError(
                    f"{self._root.place}: no test file in {self.directory} is named {name}{hint}"
                )
        return [f for f in files if (suite.matches(f, names) if names else self._is_usual(f))]

    def consult(self, ask: Ask) -> None:
        pass

    def planned(self, unit: Unit, path: Path) -> Unit:
        return unit

    def keeps_whole(self, unit: Unit, path: Path) -> bool:
        return False

    def launched(self, unit: Unit, path: Path) -> Sequence[Unit]:
        return [replace(unit, launch=replace(unit.launch, other_root_path=str(path)))]

    def assigned(self, rules: Assignment) -> Assignment:
        return replace(rules, rootdir=str(self.directory))

    def _suite(self) -> Suite:
        found = (glob.glob(name, root_dir=self.directory, recursive=True) for name in _USUAL_NAMES)
        files = sorted({self.directory / name for names in found for name in names})
        return Suite(self.directory, self.directory, tuple(files))

    def _is_usual(self, file: Path) -> bool:
        return True


class OtherCheckout(OtherRoot):
    """A further root with PyTorch's tests. Its own profile says how each of them is started."""

    def __init__(self, root: Root, host: Profile) -> None:
        super().__init__(root)
        project = replace(host.project, root=self.directory, profile="pytorch")
        request = replace(host.request, located=project)
        request = request.with_selection(targets=(), include=(), exclude=())
        scratch = Path(tempfile.mkdtemp(dir=host.scratch))
        self._profile = PyTorchProfile(request, scratch, Notices(sink=None))

    def consult(self, ask: Ask) -> None:
        profile = self._profile
        profile.consult(lambda question, _: ask(question, ()))
        self._found = found = profile.discover(NotImplemented)
        self._arguments = (
            *profile.briefing.arguments(profile.scratch),
            *profile.location(found.configured),
        )

    def planned(self, unit: Unit, path: Path) -> Unit:
        return replace(self._profile.planned(self._as_theirs(unit, path)), file=unit.file)

    def keeps_whole(self, unit: Unit, path: Path) -> bool:
        return self._profile.keeps_whole(self._as_theirs(unit, path))

    def launched(self, unit: Unit, path: Path) -> Sequence[Unit]:
        theirs = [self._as_theirs(unit, path)]
        return [
            replace(each, file=unit.file, launch=replace(each.launch, other_root_path=str(path)))
            for each in self._profile.launched(theirs, theirs)
        ]

    def assigned(self, rules: Assignment) -> Assignment:
        return (
            super()
            .assigned(rules)
            .with_fields(
                pytest_args=(*rules.startup.pytest_args, *self._arguments),
                conventions=self._profile.conventions,
                slow_tests=self._profile.briefing.slow_tests,
            )
        )

    def _suite(self) -> Suite:
        return self._found.suite

    def _is_usual(self, file: Path) -> bool:
        """Whether `run_test.py` would run the file here."""
        return file in self._found.picks

    def _as_theirs(self, unit: Unit, path: Path) -> Unit:
        return replace(unit, file=self._found.suite.file_id(path))


def other_root(root: Root, host: Profile) -> OtherRoot:
    if not Path(root.directory).is_dir():
        raise UsageError(f"{root.place}: there is no directory {root.directory}")
    return OtherCheckout(root, host) if is_pytorch(Path(root.directory)) else OtherRoot(root)
