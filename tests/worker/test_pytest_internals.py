"""Names what is missing when a new pytest moves one of its private names."""

import ast
import functools
import re

import _pytest
import pytest
from harness import CHECKOUT

pytestmark = pytest.mark.quick

MODULE = CHECKOUT / "testrunner" / "worker" / "pytest_internals.py"
VERSION = pytest.version_tuple[:2]
# Each from what it is reached, and whether this version of pytest should have it.
NEEDED = {
    "session._setupstate.stack": True,
    "session._setupstate.teardown_exact": True,
    "session._setupstate.addfinalizer": True,
    "session._shouldstop": VERSION >= (8, 0),
    "config._cleanup": VERSION < (8, 4),
    "config._cleanup_stack._exit_callbacks": VERSION >= (8, 4),
    "config.stash._storage": True,
    "_pytest.skipping.evaluate_xfail_marks": True,
    "config._parser.optparser": True,
    "config._tmp_path_factory._basetemp": True,
    "config._tmp_path_factory._given_basetemp": True,
    "terminal._show_progress_info": True,
    "_pytest.subtests.failed_subtests_key": VERSION >= (9, 0),
    "config._parser._groups": True,
    "config._parser._anonymous": True,
    "config._parser._getparser": VERSION < (9, 0),
    "config.pluginmanager._conftest_plugins": True,
    "config.hook.pytest_runtest_logreport._remove_plugin": True,
    "config.hook.pytest_runtest_logreport._hookexec": True,
    "item._fixtureinfo.name2fixturedefs": True,
    "item._fixtureinfo.argnames": True,
    "item._report_sections": True,
    "item._initrequest": True,
    "item._request._fillfixtures": True,
    "item.callspec._arg2scope": True,
    "item.parent._getobj": True,
    "item.parent._obj": True,
    "fixture._finalizers": True,
    "_pytest._io.TerminalWriter": True,
    "_pytest.capture.TemporaryFile": True,
    "_pytest.config.get_config": True,
    "_pytest.config._prepareconfig": True,
    "_pytest.fixtures.FixtureDef.finish": True,
    "_pytest.fixtures.getfixturemarker": True,
    "_pytest.main.scandir": VERSION >= (8, 0),
    "_pytest.python.scandir": VERSION >= (8, 0),
    "_pytest.unraisableexception.collect_unraisable": VERSION >= (8, 4),
    "_pytest.threadexception.collect_thread_exception": VERSION >= (8, 4),
}
PRIVATE = {name for path in NEEDED for name in path.split(".") if name.startswith("_")}


@pytest.mark.parametrize("path", [path for path, is_expected in NEEDED.items() if is_expected])
def test_pytest_has(request, path):
    roots = {
        "session": request.session,
        "config": request.config,
        "item": request.node,
        "fixture": request._get_active_fixturedef("monkeypatch"),
        "terminal": request.config.pluginmanager.get_plugin("terminalreporter"),
        "_pytest": _pytest,
    }
    first, *names = path.split(".")
    try:
        functools.reduce(getattr, names, roots[first])
    except AttributeError as error:
        advice = f"adapt {MODULE.relative_to(CHECKOUT)}"
        pytest.fail(f"pytest {pytest.__version__} has no {path} ({error}); {advice}", pytrace=False)


def test_that_list_has_every_private_name_of_the_module():
    assert set(re.findall(r"(?<!\w)_[a-z]\w+", MODULE.read_text())) == PRIVATE


def test_no_other_module_uses_one():
    for path in set((CHECKOUT / "testrunner").rglob("*.py")) - {MODULE}:
        nodes = (n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.Attribute))
        used = {n.attr for n in nodes if getattr(n.value, "id", "") != "self"}
        assert used.isdisjoint(PRIVATE), path
