"""Raises an audit event before SQLite writes to a database.

Python has one only for opening it, which a test that merely reads does in the same way.
"""

import sys
from functools import cache, partial, wraps
from os import fsdecode
from os.path import realpath
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from testrunner.worker.process.import_hooks import after_import

CONNECT = "sqlite3.connect"
WRITE = "testrunner.sqlite3.write"

_ALLOW = 0
_PRAGMA = 19
# SQLite's codes for the actions that leave a file as it is: creating a temporary index, table,
# trigger or view; READ, SELECT and TRANSACTION; ATTACH and DETACH; FUNCTION, SAVEPOINT and
# RECURSIVE.
_READING = frozenset((3, 4, 5, 6, 20, 21, 22, 24, 25, 31, 32, 33))
# The values of these pragmas are kept in the file. Those of the others last for one connection.
_STORED_PRAGMAS = {
    "application_id", "auto_vacuum", "default_cache_size", "journal_mode", "schema_version",
    "user_version",
}  # fmt: skip


def file_of(database: Any) -> str:
    """Return the database's path, which may be relative, and is empty for one in memory."""
    name = fsdecode(database)
    if name.startswith("file:"):
        name = "" if "mode=memory" in name else unquote(urlsplit(name).path)
    return "" if name == ":memory:" else name


@cache
def announce_writes() -> None:
    after_import("sqlite3", _wrap_connect)


def _wrap_connect(sqlite3: ModuleType) -> None:
    real = sqlite3.connect

    @wraps(real)
    def connect(database: Any, *args: Any, **kwargs: Any) -> Any:
        connection = real(database, *args, **kwargs)
        if file := file_of(database):
            connection.set_authorizer(partial(_authorize, realpath(file)))
        return connection

    for module in (sqlite3, sqlite3.dbapi2):
        vars(module)["connect"] = connect


def _authorize(
    file: str, action: int, name: Any, value: Any, schema: str | None, trigger: Any
) -> int:
    """Announce a write. SQLite calls this as it prepares a statement."""
    if action == _PRAGMA:
        is_write = name.lower() in _STORED_PRAGMAS and value is not None
    else:
        is_write = action not in _READING
    if is_write and schema != "temp":
        sys.audit(WRITE, file)
    return _ALLOW
