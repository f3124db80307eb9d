"""Runs the rounds of `watch`. Each has an engine of its own, and only the fork servers stay.

The next round's engine is opened before it is needed, so that its session has already started.
It is given up if a save touches anything that this session has used.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from testrunner import events
from testrunner.engine import affected
from testrunner.engine.engine import Engine
from testrunner.engine.ordering import last_failed, ordered_units
from testrunner.engine.request import Request
from testrunner.engine.run import Run
from testrunner.engine.shard import run_shard
from testrunner.engine.startup import open_engine
from testrunner.engine.uses import modules_in, sessions_notes
from testrunner.errors import UsageError
from testrunner.execution.processes.interrupts import counting_interrupts
from testrunner.execution.processes.server_cache import ServerCache
from testrunner.history.last_run import LastRun
from testrunner.model.results import ExitCode
from testrunner.model.units import Unit
from testrunner.protocol.places import Note
from testrunner.reporting.text.output import Output
from testrunner.support.disk.scratch import scratch_directory
from testrunner.support.notices import say
from testrunner.support.source.repository import Repository
from testrunner.support.wording import counted, first_few
from testrunner.watch.keys import HELP, Key, Keys
from testrunner.watch.saves import Saves

_TICK = 0.05
_MOST_NAMED = 3


@dataclass
class _Pending:
    """Holds the reasons for the next round."""

    saved: set[str] = field(default_factory=set)
    unfinished: set[str] = field(default_factory=set)  # A cancelled round has left these files.
    key: Key | None = None
    is_first: bool = False

    def __bool__(self) -> bool:
        return bool(self.saved or self.unfinished or self.key or self.is_first)


def watch(request: Request) -> ExitCode:
    with ExitStack() as cleanup:
        interrupts = cleanup.enter_context(counting_interrupts())
        saves = cleanup.enter_context(closing(Saves(Repository(request.project.home))))
        server_cache = ServerCache(cleanup.enter_context(scratch_directory()), interrupts)
        cleanup.callback(server_cache.cool)
        keys = Keys()
        cleanup.callback(keys.release)
        _Watch(request, server_cache, saves, keys).run()
        return ExitCode.INTERRUPTED if interrupts.is_signalled else ExitCode.PASSED


class _Watch:
    def __init__(
        self, request: Request, server_cache: ServerCache, saves: Saves, keys: Keys
    ) -> None:
        self._request = request
        self._server_cache = server_cache
        self._saves = saves
        self._keys = keys
        self._interrupts = server_cache.interrupts
        self._output = Output()
        self._pending = _Pending(is_first=True)
        self._unseen: set[str] = set()  # The open engine may not have seen these saves.
        self._imported_at_start: set[str] = set()  # The last session began by importing these.
        self._relevant_paths: Callable[[set[str]], list[str]] | None = None
        self._said: set[str] = set()
        self._last_failure = ""
        self._sessions_modules: list[str] = []  # These may lie outside the project too.
        self._opened = self._session_began = 0.0
        self._has_begun = False

    def run(self) -> None:
        while not self._is_over:
            try:
                with self._engine() as engine:
                    self._serve(engine)
            except KeyboardInterrupt:
                pass  # An engine says by this that it was cut off.
            except UsageError as error:
                if not self._has_begun:
                    raise
                say(f"error: {error}")
                self._server_cache.answers.clear()
                self._wait_after_error()
            self._interrupts.resume()

    @property
    def _is_over(self) -> bool:
        return self._interrupts.is_signalled or self._pending.key is Key.QUIT

    @contextmanager
    def _engine(self) -> Iterator[Engine]:
        if not self._unseen <= self._saves.modules:
            self._server_cache.answers.clear()
            self._server_cache.close_servers_of_project(self._saves.tree.spellings)
        self._unseen = set()
        self._opened = time.time()
        self._saves.forget_bytecode(self._pending.saved)
        self._interrupts.on_pool_turn = self._while_opening
        # A copy reads the project's settings anew. Verdicts wait for their key.
        self._request = replace(self._request, round=self._request.round + 1)
        request = self._request.stating(retry=self._pending.key is Key.DIAGNOSE)
        with open_engine(request, holds_notes=True, server_cache=self._server_cache) as engine:
            try:
                yield engine
            finally:
                self._interrupts.on_pool_turn = None

    def _serve(self, engine: Engine) -> None:
        """Returns after one round, or once the engine is of no more use."""
        self._learn_modules(engine)
        while not self._is_over:
            has_waited = not self._pending
            if has_waited or self._keys.is_typing or self._saves.is_checking_out():
                engine.pool.warm(engine.setup, engine.units)
                self._wait(until=lambda: self._pending)
            is_behind = has_waited or bool(self._unseen)
            if self._is_over or not self._is_as_asked(engine):
                return
            if is_behind and not self._is_current(engine):
                return
            self._saves.forget_bytecode(self._pending.saved)
            self._unseen = set()
            self._opened = time.time()
            if is_behind:
                engine.catch_up()
            run = self._choose(engine)
            is_aside = self._pending.key in (Key.FAILURES, Key.DIAGNOSE)  # What is saved runs next.
            self._pending = replace(self._pending, key=None) if is_aside else _Pending()
            if run:
                self._perform(run)
            if not (self._pending or self._is_over):
                self._output.line(HELP, label="\nWatching. ")
            if run:
                return

    def _learn_modules(self, engine: Engine) -> None:
        self._has_begun = True
        notes = sessions_notes(engine)
        self._sessions_modules = list(filter(os.path.exists, notes[Note.MODULE]))
        self._session_began = self._opened
        self._imported_at_start = modules_in(engine, notes)
        modules, stable = affected.modules_of(engine)
        self._saves.modules |= modules
        self._saves.stable |= stable
        self._relevant_paths = partial(affected.relevant_paths, engine)
        engine.notify.forget(self._said)

    def _is_as_asked(self, engine: Engine) -> bool:
        asked = (self._request.selection.keyword, self._pending.key is Key.DIAGNOSE)
        return asked == (engine.request.selection.keyword, engine.settings.retry)

    def _is_current(self, engine: Engine) -> bool:
        """Whether a new engine would find the same files, and start the same session."""
        known, top = self._saves.modules - self._imported_at_start, engine.tree.top
        are_edits = all(
            path in known and os.path.exists(os.path.join(top, path)) for path in self._unseen
        )
        is_outdated = self._saves.newer(self._sessions_modules, self._session_began)
        return are_edits and not (is_outdated or engine.pool.launcher.is_outdated())

    def _choose(self, engine: Engine) -> Run | None:
        pending, units = self._pending, ordered_units(engine)
        failed = LastRun(engine.project.state).before
        if pending.key is Key.DIAGNOSE:
            file = self._last_failure or next(iter(failed), "")
            return self._round(engine, [u for u in units if file in u.files], "a diagnosis")
        if pending.key is Key.FAILURES:
            are_any = any(file in failed for unit in units for file in unit.files)
            chosen = last_failed(engine, units, failed) if are_any else []
            return self._round(engine, chosen, "the failures")
        if pending.key:
            keyword = self._request.selection.keyword
            return self._round(engine, units, f"-k {keyword}" if keyword else "all tests")
        touched = affected.touched_since_runs(engine) if pending.is_first else {}
        change = affected.change_of(engine, pending.saved, touched)
        forced = pending.unfinished | (set(failed) if pending.is_first else set())
        found = affected.affected(engine, units, change, forced)
        what = (
            first_few(sorted(pending.saved), _MOST_NAMED) or "what has changed since the last run"
        )
        affected.name_failing_left_out(engine, found)
        return self._round(engine, found.units, what, found.left_out)

    def _round(
        self, engine: Engine, units: list[Unit], what: str, unaffected: int = 0
    ) -> Run | None:
        files = len({file for unit in units for file in unit.files})
        text = f"{what}: {counted(files, 'test file') if files else 'nothing'} to run"
        self._output.line(text, label="\n--- ", colour="cyan")
        return Run(engine, units, unaffected=unaffected) if units else None

    def _perform(self, run: Run) -> None:
        self._interrupts.on_pool_turn = lambda: self._while_running(run)
        if run.engine.request.is_interactive:
            self._keys.release()
        try:
            with self._saves.while_tests_run():
                run_shard(run, self._note_failure)
        finally:
            self._said.update(
                t for t in run.engine.notify.said if not t.startswith(affected.STILL_FAILING)
            )
            if self._interrupts.count:
                self._pending.unfinished |= run.uses.unfinished

    def _note_failure(self, event: events.Event) -> None:
        match event:
            case events.TestFinished(file=file, result=result) if result.outcome.is_failure:
                self._last_failure = file
            case events.UnitFinished(file=file, error=error) if error:
                self._last_failure = file

    def _wait(self, until: Callable[[], object]) -> None:
        self._saves.rest()
        while not self._is_over and (
            not until() or self._keys.is_typing or self._saves.is_checking_out()
        ):
            self._note_saves(self._saves.take(_TICK))
            self._note_keys()
        self._saves.work()

    def _wait_after_error(self) -> None:
        """Waits for a save or a key. The files that were to be run stay pending."""
        if not self._is_over:
            self._pending.key = None
        self._output.line(HELP, label="\nWatching. ")
        self._wait(until=lambda: self._unseen or self._pending.key)

    def _while_opening(self) -> None:
        saved = self._note_saves(self._saves.take())
        self._note_keys()
        if self._is_over or not saved <= self._saves.modules - self._imported_at_start:
            self._interrupts.cancel("it is out of date")

    def _while_running(self, run: Run) -> None:
        if self._interrupts.debugger_has_terminal:
            self._keys.release()
            return
        engine = run.engine
        saved = self._note_saves(self._saves.take())
        if not engine.request.is_interactive and self._note_keys():
            self._interrupts.cancel("a key was pressed")
        elif saved and (unfinished := run.uses.unfinished) and not self._interrupts.count:
            left = [unit for unit in run.units if not unfinished.isdisjoint(unit.files)]
            if affected.affected(engine, left, affected.change_of(engine, saved, {})).units:
                self._interrupts.cancel(f"{first_few(sorted(saved), _MOST_NAMED)} has changed")

    def _note_saves(self, saved: set[str]) -> set[str]:
        """Returns the saves that the open engine has not seen."""
        if saved and self._relevant_paths:
            saved = set(self._relevant_paths(saved))
        self._pending.saved |= saved
        unseen = self._saves.newer(saved, self._opened)
        self._unseen |= unseen
        return unseen

    def _note_keys(self) -> bool:
        pressed = list(self._keys.pressed())
        for key, line in pressed:
            if line is not None:
                self._request = self._request.with_selection(keyword=line or None)
            if self._pending.key is not Key.QUIT:
                self._pending.key = key
        if pressed and self._keys.is_typing:
            self._output.line("an expression as for -k, or nothing for all tests", label="Filter: ")
        return bool(pressed)
