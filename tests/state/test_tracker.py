"""Who is charged with a change, and what is put back, without pytest's scopes around it."""

import importlib
import os
import sys
from types import ModuleType
from unittest import mock

import pytest

from testrunner import register_state, registration
from testrunner.model.units import Watch
from testrunner.state.imports import watch_imports
from testrunner.state.owners import Owners
from testrunner.state.tracker import Reset, Scope, Tracker

pytestmark = pytest.mark.quick


@pytest.fixture
def level(monkeypatch):
    """A registered state."""
    monkeypatch.setattr(registration, "registered", {})
    box = {"value": 0}
    register_state("level", lambda: box["value"], lambda value: box.update(value=value))
    return box


@pytest.fixture
def product(monkeypatch, tmp_path):
    """A module of the project."""
    module = ModuleType("product")
    vars(module).update(__file__=str(tmp_path / "product.py"), LIMIT=1, compute=len)
    monkeypatch.setitem(sys.modules, "product", module)
    return module


@pytest.fixture
def track(tmp_path):
    def make(is_on=True, kept=(), listed=(), complain=pytest.fail):
        reset = Reset(is_on, kept, listed, Watch.OBJECTS, reports_objects=True)
        return Tracker(Owners(str(tmp_path), []), reset, complain)

    return make


def leaks_of(tracker, action, scope=None):
    tracker.open(scope := scope or Scope("test", is_test=True))
    action()
    tracker.close(scope, is_last=False)
    return [(leak.state, leak.restored) for leak in scope.leaks]


@pytest.mark.parametrize(
    ("settings", "leaks", "value"),
    [
        ({}, [("level", True)], 0),
        ({"is_on": False}, [("level", False)], 5),
        ({"kept": ["lev*"]}, [], 5),
    ],
)
def test_named_state_is_restored_unless_a_setting_keeps_it(track, level, settings, leaks, value):
    assert leaks_of(track(**settings), lambda: level.update(value=5)) == leaks
    assert level["value"] == value


def test_a_change_that_is_undone_is_no_leak(track, level):
    assert leaks_of(track(), lambda: (level.update(value=5), level.update(value=0))) == []


def test_each_entry_of_a_table_is_a_leak_of_its_own(track):
    with mock.patch.dict(os.environ):
        leaks = leaks_of(track(), lambda: os.environ.update(FIRST="1", SECOND="2"))
        assert leaks == [("os.environ['FIRST']", True), ("os.environ['SECOND']", True)]
        assert "FIRST" not in os.environ


def test_a_wider_fixture_answers_for_its_change_when_its_scope_ends(track, level):
    tracker, wider = track(), Scope("class")

    def sets_up():
        with tracker.on_behalf_of(wider, sees=None):
            level.update(value=5)

    def both_tests():
        assert leaks_of(tracker, sets_up) == []
        assert leaks_of(tracker, lambda: level.update(value=6)) == [("level", True)]
        assert level["value"] == 5

    assert leaks_of(tracker, both_tests, wider) == [("level", True)]
    assert level["value"] == 0


def test_a_wider_tear_down_sees_the_leaks_that_reset_has_undone(track, level):
    tracker = track()
    began = tracker.now
    leaks_of(tracker, lambda: level.update(value=5))
    with tracker.on_behalf_of(tracker.outermost, sees=began):
        assert level["value"] == 5
    assert level["value"] == 0


def test_what_an_import_changes_is_not_the_tests(track, level):
    tracker = track()

    def imports():
        with tracker.importing("library", "elsewhere.py"):
            level.update(value=5)

    assert (leaks_of(tracker, imports), level["value"]) == ([], 5)


def test_an_import_that_once_failed_is_still_not_the_tests(track, tmp_path):
    (tmp_path / "late_plugin.py").write_text("import os; os.environ['PLUGIN'] = '1'")
    tracker = track()

    def fails():
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module("late_plugin")

    def succeeds():
        with mock.patch.object(sys, "path", [str(tmp_path), *sys.path]):
            importlib.import_module("late_plugin")

    with mock.patch.dict(os.environ), mock.patch.dict(sys.modules):
        stop_watching = watch_imports(tracker.importing)
        try:
            assert leaks_of(tracker, fails) == leaks_of(tracker, succeeds) == []
        finally:
            stop_watching()
        assert os.environ["PLUGIN"] == "1"


def test_a_forgotten_patch_is_undone(track, product):
    leaks = leaks_of(track(), lambda: setattr(product, "compute", mock.Mock()))
    assert (leaks, product.compute) == ([("product.compute", True)], len)


@pytest.mark.parametrize(("listed", "value"), [((), 2), (["product.LIMIT"], 1)])
def test_any_other_change_to_an_object_is_undone_only_if_listed(track, product, listed, value):
    leaks = leaks_of(track(listed=listed), lambda: setattr(product, "LIMIT", 2))
    assert (leaks, product.LIMIT) == ([("product.LIMIT", bool(listed))], value)


def test_state_that_cannot_be_restored_poisons_the_worker(track, level):
    register_state("fuse", lambda: level.get("fuse"), poisonous=True)
    scope = Scope("test", is_test=True)
    assert leaks_of(track(), lambda: level.update(fuse="blown"), scope) == [("fuse", False)]
    assert scope.poison == "fuse"


def test_a_reader_that_raises_is_named_and_fails_no_test(track, level):
    register_state("broken", lambda: 1 / 0)
    complaints = []
    assert leaks_of(track(complain=lambda *words: complaints.append(words)), bool) == []
    assert complaints[0] == ("the reader of broken", "ZeroDivisionError: division by zero")


def test_a_reader_that_raises_does_not_have_the_other_states_read_twice(track, level):
    read = mock.Mock(return_value=0)
    register_state("counted", read)
    register_state("broken", lambda: 1 / 0)
    tracker = track(complain=lambda *words: None)
    read.reset_mock()
    tracker.catch_up()
    assert read.call_count == 1
