"""Tells which files pytest finds, and has it import only those that the run has picked.

Only pytest knows all that decides this: ini settings, `collect_ignore`, and plugins that collect
other kinds of file. It also settles which arguments are paths.
"""

import glob
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from testrunner.ids import TestId
from testrunner.protocol.from_worker import Rejected
from testrunner.protocol.with_session import Configured, Found, Importing, Picks, SessionRules
from testrunner.support.environment import changed
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Current, Wrapper
from testrunner.worker.process.preload import WITHOUT_STARTING_CUDA
from testrunner.worker.process.uses import USES
from testrunner.worker.running.combining import skip_reason
from testrunner.worker.selection.identity import ROOT_OF_IDS, file_id
from testrunner.worker.selection.selector import SelectorPlugin
from testrunner.worker.session import shared_options

_BY_CACHE = {"stepwise": "--sw", "failedfirst": "--ff", "newfirst": "--nf"}


class ListingPlugin:
    def __init__(
        self,
        current: Current,
        rules: SessionRules,
        selector: SelectorPlugin,
        on_found: Callable[[pytest.Config], None],
        await_picks: Callable[[pytest.Session], Picks | None],
    ) -> None:
        self._rules, self._search, self._selector = rules, rules.search, selector
        self._current = current
        self._channel, self._default_root = current.channel, current.start.rootdir
        self._on_found, self._await_picks = on_found, await_picks
        self._picks = rules.picks
        self._lookups = list(rules.search.lookups)
        self._files: dict[str, None] = {}
        self._skipped: dict[str, str] = {}
        # Each file that is not imported yet, with the `conftest` and `sys.path` of its turn.
        self._waiting: dict[pytest.Collector, tuple[Any, list[str]]] = {}
        self._variables = ExitStack()
        is_set_by_user = any(name in os.environ for name in WITHOUT_STARTING_CUDA)
        if current.start.job.device_type == "cuda" and not is_set_by_user:
            # A driver that has been started would keep every file from getting a fork.
            self._variables.enter_context(changed(WITHOUT_STARTING_CUDA))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, parser: pytest.Parser, args: list[str]
    ) -> Wrapper:
        self._root = self._root_of_ids(early_config)
        early_config.stash[ROOT_OF_IDS] = self._root
        self._current.start = replace(self._current.start, rootdir=self._root)
        inifile = str(early_config.inipath) if early_config.inipath else None
        self._channel.send(Configured(self._root, inifile))
        self._pick(self._picks)
        if self._lookups and not self._search.root:
            self._lookups = _testpaths(early_config) or self._lookups
        outcome = yield
        if not outcome.excinfo:
            self._forwarded, self._refusal = shared_options.forwarded(parser, self._search, args)
            args += self._forwarded
            if self._refusal:
                self._channel.send(Rejected(self._refusal))

    def _root_of_ids(self, config: pytest.Config) -> str:
        """The directory where ids begin.

        With nothing to mark a rootdir, pytest's depends on where it starts. Ids must not.
        """
        is_stated = config.known_args_namespace.rootdir
        is_marked = is_stated or config.inipath or (config.rootpath / "setup.py").is_file()
        root = str(config.rootpath) if is_marked else self._default_root
        elsewhere = self._search.ids_from
        return elsewhere if elsewhere and not Path(elsewhere).is_relative_to(root) else root

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self) -> int | None:
        return pytest.ExitCode.USAGE_ERROR if self._refusal else None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Wrapper:
        outcome = yield
        if outcome.excinfo:
            return
        config = outcome.get_result()
        self._options = dict(vars(config.option))
        self._paths = list(config.option.file_or_dir)
        for path in self._search.arguments:
            self._paths.remove(path)
        self._chosen = [TestId.parse(path).file for path in config.args]
        config.args += [path for path in self._lookups if path not in config.args]
        # Plugins tell by this what the user has asked for.
        config.option.file_or_dir = [*self._search.typed, *self._paths]

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_collection(self, session: pytest.Session) -> Wrapper:
        if self._rules.waits_for_picks:
            vars(session)["genitems"] = partial(self._defer_files, session.genitems)
        hook = session.config.pluginmanager.hook.pytest_collection_modifyitems
        internals.before_next_call(hook, partial(self._end_listing, session))
        with self._variables:
            yield

    def _defer_files(self, genitems: Any, node: Any) -> Iterator[pytest.Item]:
        if _is_file(node):
            self._files[str(node.path)] = None
            self._waiting[node] = (sys.modules.get("conftest"), list(sys.path))
        else:
            yield from genitems(node)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        path = str(collector.path)
        if _is_file(collector):
            self._files[path] = None
            if self._picks is not None and path not in self._picks:
                vars(collector)["collect"] = _collect_nothing
            elif path in self._rules.broken:
                vars(collector)["collect"] = partial(_fail, collector, self._rules.broken[path])
            self._channel.send(Importing(path))
            with USES.importing(file_id(collector.path, self._root)):
                outcome = yield
            # pytest lets some exceptions end the session, as that of `sys.exit`.
            if not outcome.excinfo:
                self._channel.send(Importing(""))
            return
        outcome = yield
        if outcome.excinfo or path in self._files:
            return
        if (report := outcome.get_result()).skipped:
            self._skipped[path] = skip_reason(report)
        elif report.failed:
            self._files[path] = None  # Its unit reports the error.

    def _end_listing(self, session: pytest.Session) -> None:
        self._on_found(session.config)
        if self._rules.waits_for_picks:
            USES.note()  # `watch` may keep this session waiting while files are edited.
        self._channel.send(self._found(session.config))
        if not self._rules.waits_for_picks:
            return
        del session.genitems
        self._pick(self._await_picks(session))
        for node, (conftest, path) in self._waiting.items():
            # What the file imports by a bare name must still come from its own directory.
            sys.path[:] = [*path, *(entry for entry in sys.path if entry not in path)]
            if conftest:
                sys.modules["conftest"] = conftest
            session.items += session.genitems(node)

    def _pick(self, picks: Picks | None) -> None:
        self._picks = picks
        named = {path: inner for path, inner in (picks or {}).items() if inner}
        self._selector.named = {file_id(Path(p), self._root): named[p] for p in named}

    def _found(self, config: pytest.Config) -> Found:
        options = self._options
        theirs = internals.option_names(internals.option_parser(config))
        max_failures = options.get("maxfail") or 0
        if config.getoption("stepwise", False):
            max_failures = 2 if config.getoption("stepwise_skip") else 1
        actions = internals.argument_parser(config)._option_string_actions
        return Found(
            paths=tuple(self._paths),
            chosen=tuple(map(os.path.abspath, self._chosen)),
            files=tuple(self._files),
            skipped=dict(self._skipped),
            max_failures=max_failures,
            junit_xml=options.get("xmlpath"),
            last_failed=bool(options.get("lf")),
            none_unless_failed=options.get("last_failed_no_failures") == "none",
            clears_cache=bool(options.get("cacheclear")),
            by_cache=next((_BY_CACHE[n] for n in _BY_CACHE if config.getoption(n, False)), ""),
            clashes=tuple(theirs.intersection(self._search.own_options)),
            forwarded=tuple(self._forwarded),
            choices={
                name: tuple(map(str, action.choices))
                for name, action in actions.items()
                if isinstance(action.choices, list | tuple | set)
            },
        )


def _is_file(node: object) -> bool:
    """Before version 8, a package is a kind of file to pytest."""
    return isinstance(node, pytest.File) and not isinstance(node, pytest.Package)


def _collect_nothing() -> list[pytest.Item]:
    return []


def _fail(collector: pytest.Collector, text: str) -> None:
    raise collector.CollectError(text)


def _testpaths(config: pytest.Config) -> list[str]:
    root = glob.escape(str(config.rootpath))
    patterns = (os.path.join(root, pattern) for pattern in config.getini("testpaths"))
    return [path for pattern in patterns for path in sorted(glob.glob(pattern, recursive=True))]
