"""Watches the loaded modules, and follows imports.

Every module is watched, and the public classes of the public ones, since a test may patch any.
In the project and its tests, so are all classes, and the objects that they hold.
"""

import sys
import weakref
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec

from testrunner.model.units import Watch
from testrunner.state.changes import Change
from testrunner.state.objects.groups import Group
from testrunner.state.objects.members import Members
from testrunner.state.objects.watched import Attributes, LoadedModules
from testrunner.state.owners import Owners, file_of, namespace_of
from testrunner.support.source.ownership import is_installed

_KEPT_BY_SPEC = "_testrunner_watchers"
_inherited = Group()


def watch_loaded_modules() -> None:
    """Watch all loaded modules. There are thousands, so a fork server does it for its workers."""
    _inherited.add_modules([name for name in list(sys.modules) if name != "__main__"])
    _inherited.seal()


class Namespaces:
    def __init__(self, owners: Owners, listed: Sequence[str], watch: Watch) -> None:
        """`listed` are the patterns of `restore_state`."""
        self._owners = owners
        self._listed = listed
        self._watch = watch
        self._group = Group(_inherited if watch else None)
        self._members = Members(self._group, owners, listed, watch)
        self._modules = LoadedModules()
        # The watchers of the modules that the running test has imported.
        self._newly_imported: dict[str, weakref.ref[Group]] = {}
        if not watch:
            self._modules.copy.clear()  # Or it would keep every module alive.
            return
        self._group.add(self._modules)
        changes = self.poll()
        known = _inherited.files
        self._group.add_modules([name for name in self._modules.copy if name not in known])
        self._members.enter_modules([*known.items(), *self._group.files.items()])
        self.follow(changes)

    def poll(self) -> list[Change]:
        changes = self._group.poll()
        for reference in self._newly_imported.values():
            if group := reference():
                changes += group.poll_own()
        return changes

    def follow(self, changes: Iterable[Change], is_in_test: bool = False) -> None:
        """Watch the modules and objects that these lasting changes have brought."""
        loaded = []
        for change in changes:
            source = change.source
            key = str(change.key)
            if source is self._modules:
                if not (is_in_test and self._watch_without_holding(key)):
                    loaded.append(key)
            elif isinstance(source, Attributes) and self._group.has_entered(source):
                self._members.add_member(source.place, key, source.live.get(key), 1)
        if loaded:
            self._group.add_modules(loaded)
            self._members.enter_modules([(name, self._group.files.get(name)) for name in loaded])
        self._group.seal()

    def follow_left(self, change: Change, is_by_test: bool) -> None:
        """Follow a change that was not undone, but a test's objects only if all are watched.

        The objects that each test leaves would add up, and to watch one keeps it alive.
        """
        if change.source is self._modules or not is_by_test or self._watch is Watch.OBJECTS:
            self.follow([change])

    def end_test(self) -> None:
        """Hold the modules that the test has imported and left, like all others from now on."""
        newly_imported = self._newly_imported
        self._newly_imported = {}
        for name in newly_imported:
            self._modules.hold(name)
            spec = namespace_of(sys.modules.get(name)).get("__spec__")
            if group := namespace_of(spec).pop(_KEPT_BY_SPEC, None):
                self._group.absorb(group)
        if newly_imported:
            self._group.seal()

    def _watch_without_holding(self, name: str) -> bool:
        """A test may unload a module that it has imported, and wait for it to be freed.

        Copies of the module's attributes lead back to it. So only its own spec holds them.
        Returns False for a library's module, of which there can be thousands.
        """
        module = sys.modules.get(name)
        spec = namespace_of(module).get("__spec__")
        file = file_of(module)
        is_library = name.partition(".")[0] in sys.stdlib_module_names or is_installed(file or "")
        if is_library or type(spec) is not ModuleSpec:
            return False
        group = Group(self._group)
        group.add_modules([name])
        Members(group, self._owners, self._listed, self._watch).enter_modules([(name, file)])
        vars(spec)[_KEPT_BY_SPEC] = group
        self._newly_imported[name] = weakref.ref(group)
        self._modules.hold_weakly(name)
        return True
