"""What a probe sees of the files that SQLite and torch use from native code."""

import sqlite3
import sys
import time
from contextlib import closing

import pytest

from testrunner.worker.probing import sqlite_access
from testrunner.worker.probing.changed_files import ChangedFiles


@pytest.fixture
def audit_hooks(monkeypatch):
    """Takes the hooks that are added, since a real one can never be removed."""
    hooks = []
    monkeypatch.setattr(sys, "addaudithook", hooks.append)
    return hooks


@pytest.mark.quick
@pytest.mark.parametrize(
    ("written", "content", "opened", "changed"),
    [
        ("dev.db", "rows", "dev.db", "dev.db"),
        ("dev.db", "rows", "file:dev.db?mode=ro", "dev.db"),
        ("dev.db", "rows", "file:dev.db?mode=memory", ""),
        ("dev.db-wal", "rows", "dev.db", "dev.db-wal"),
        ("dev.db-wal", "", "dev.db", ""),
    ],
)
def test_a_changed_database_is_noticed(
    audit_hooks, tmp_path, monkeypatch, written, content, opened, changed
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / written).write_text(content)
    monkeypatch.setattr("testrunner.worker.probing.changed_files.time", lambda: time.time() + 60)
    files = ChangedFiles(str(tmp_path), since=0, others=())
    audit_hooks[0]("sqlite3.connect", (opened,))
    assert files.first == changed


@pytest.mark.quick
@pytest.mark.parametrize(
    ("pragma", "writes"),
    [
        ("user_version = 3", True),
        ("main.APPLICATION_ID = 3", True),
        ("journal_mode = wal", True),
        ("user_version", False),
        ("temp.user_version = 3", False),
        ("foreign_keys = on", False),
        ("table_info(orders)", False),
    ],
)
def test_only_a_pragma_that_is_stored_in_the_file_is_a_write(tmp_path, monkeypatch, pragma, writes):
    events = []
    for module in (sqlite3, sqlite3.dbapi2):
        monkeypatch.setattr(module, "connect", module.connect)
    sqlite_access._wrap_connect(sqlite3)
    monkeypatch.setattr(sys, "audit", lambda event, *_: events.append(event))
    with closing(sqlite3.connect(tmp_path / "dev.db")) as database:
        database.execute(f"pragma {pragma}")
    assert (sqlite_access.WRITE in events) == writes


def test_what_torch_saves_is_undone_in_the_test_that_imports_it(project):
    source = "def test_it(): import torch; torch.save(1, '../weights.pt')"
    project.write({"../weights.pt": b"mine"}, test_a=source).run("shuffle").expect(0)
    assert (project.path.parent / "weights.pt").read_bytes() == b"mine"
