"""The state behind a dependence, its lines and its cure; other files; and files on disk."""

import json
import os
import random
import time

import pytest
from harness import PASSING, wait_until

LIBRARY = """
    import contextvars
    user = contextvars.ContextVar("user")
    def only_one(make):
        made = []
        def get(*args):
            if not made:
                made.append(make(*args))
            return made[0]
        return get
    @only_one
    def till(currency="EUR"): return currency
"""


def bisect(project, test="test_a.py::test_victim", *args, code=0):
    return json.loads(project.run("bisect", test, "--json", *args).expect(code).stdout)


def pair(polluter, victim, top=""):
    return (
        f"import asyncio, os, pathlib, pytest, shutil, signal, sys, time\n{top}\n"
        f"def test_polluter(request): {polluter}\ndef test_victim(request): {victim}"
    )


def test_the_answer_has_the_path_the_lines_and_a_cure_that_works(project):
    source = pair("shop.till('JPY')", "assert shop.till() == 'EUR'", "import shop")
    found = bisect(project.write(shop=LIBRARY, test_a=source))
    assert (found["state"], found["proved"]) == (["shop.till.<closure made>"], True)
    (change,) = found["changes"]
    places = [change[name] for name in ("changed_at", "called_at", "used_at")]
    assert places == ["shop.py:7", "test_a.py:3", "shop.py:6"]
    assert (change["before"], change["after"]) == ("[]", "[<str of 3>]")
    run = project.run().expect(1)
    assert run.tests["test_victim"]["proved"] and "changed at: shop.py:7" in run.stdout
    assert run.tests["test_victim"]["cure"] == found["cure"]
    run = project.write({"testrunner.yaml": found["cure"]}).run().expect(0)
    assert run.leaked["test_polluter"] == found["state"]


@pytest.mark.parametrize(
    ("top", "polluter", "victim", "state"),
    [
        ("import shop", "shop.user.set(1)", "assert not shop.user.get(0)", ["shop.user.get()"]),
        (
            "@pytest.fixture(scope='module')\ndef stock(): return {'sizes': []}",
            "request.getfixturevalue('stock')['sizes'].append(1)",
            "assert not request.getfixturevalue('stock')['sizes']",
            ["<fixture stock>['sizes']"],
        ),
        (
            "",
            "import shop; shop.till('JPY')",
            "import shop; assert shop.till() == 'EUR'",
            ["shop.till.<closure made>"],
        ),
        ("", "import shop", "assert 'shop' not in sys.modules", ["import shop"]),
        ("", "sys.modules['shop'] = None", "import shop", ["sys.modules['shop']"]),
        (
            "def a(x=[]): return x\ndef b(x=[]): return x\ndef c(x=[]): return x",
            "a().append(1); b().append(1); c().append(1)",
            "assert not (a() or c())",
            ["test_a.a.__defaults__[0]", "test_a.c.__defaults__[0]"],
        ),
        (
            "import mimetypes; mimetypes.init()",
            "mimetypes.add_type('a/b', '.abc1')",
            "assert not mimetypes.guess_type('x.abc1')[0]",
            ["mimetypes.types_map"],
        ),
        (
            "",
            "os.environ['TZ'] = 'FAR-11:17'; time.tzset(); del os.environ['TZ']",
            "assert time.localtime(0).tm_min != 17",
            ["time.tzname (the time zone)"],
        ),
        (
            "signal.signal(signal.SIGALRM, lambda *_: 1 / 0)",
            "signal.setitimer(signal.ITIMER_REAL, 1)",
            "assert not signal.getitimer(signal.ITIMER_REAL)[0]",
            ["signal.alarm() (a pending timer)"],
        ),
        (
            "",
            "asyncio.set_event_loop(loop := asyncio.new_event_loop()); loop.close()",
            "assert not getattr(asyncio.get_event_loop_policy()._local._loop, '_closed', 0)",
            ["asyncio.get_event_loop() (the event loop)"],
        ),
        (
            "import shop",
            "del sys.modules['shop']",
            "import shop as again; assert again is shop",
            ["sys.modules['shop']"],
        ),
        (
            "import types; lazy = types.ModuleType('lazy')",
            "lazy.resolved = 1",
            "assert not hasattr(lazy, 'resolved')",
            ["test_a.lazy.resolved"],
        ),
        (
            "import shop as first",
            "del sys.modules['shop']; import shop",
            "import shop; assert shop is first",
            ["sys.modules['shop']"],
        ),
        (
            "import gc\nclass Plugin: pass",
            "extra = type('Extra', (Plugin,), {}); gc.collect()",
            "assert not Plugin.__subclasses__()",
            ["test_a.Plugin.__subclasses__()"],
        ),
        (
            "import resource as r",
            "r.setrlimit(r.RLIMIT_NOFILE, (200, r.getrlimit(r.RLIMIT_NOFILE)[1]))",
            "assert r.getrlimit(r.RLIMIT_NOFILE)[0] != 200",
            ["resource.getrlimit(RLIMIT_NOFILE)"],
        ),
        (
            "",
            "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])",
            "assert signal.SIGUSR2 not in signal.pthread_sigmask(signal.SIG_BLOCK, [])",
            ["signal.pthread_sigmask() (the blocked signals)"],
        ),
        (
            "import codecs",
            "codecs.register_error('dash', lambda error: ('-', error.end))",
            "pytest.raises(LookupError, codecs.lookup_error, 'dash')",
            ["<codecs' error handlers>"],
        ),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_states_are_proved(project, top, polluter, victim, state):
    found = bisect(project.write(shop=LIBRARY, test_a=pair(polluter, victim, top)))
    assert (found["state"], found["proved"]) == (state, True)


def test_a_shared_parameter_and_a_worker_that_cannot_fork(project):
    source = """
        import pytest, threading
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        pytestmark = pytest.mark.parametrize("rows", [[1]], ids=["one"])
        def test_polluter(rows): rows.pop()
        def test_victim(rows): assert rows
    """
    found = bisect(project.write(test_a=source))
    assert (found["state"], found["proved"]) == (["<parameter rows>"], True)


def test_a_brittle_test_fails_once_the_state_is_taken_away(project):
    source = pair("shop.user.set(1); shop.till()", "shop.user.get()", "import shop")
    found = bisect(project.write(shop=LIBRARY, test_a=source))
    assert (found["verdict"], found["state"]) == ("brittle", ["shop.user.get()"])


def test_what_cannot_be_put_back_is_a_guess_and_no_import_is_one(project):
    top = "import sqlite3\nDB = sqlite3.connect(':memory:'); DB.execute('create table t (x)')"
    polluter = "import getpass; DB.execute('insert into t values (1)')"
    project.write(test_a=pair(polluter, "assert not list(DB.execute('select * from t'))", top))
    found = bisect(project)
    assert (found["state"], found["proved"]) == (["test_a.DB"], False)
    assert "test_a.DB (a guess)" in project.run("bisect", "test_a.py::test_victim").stdout


@pytest.mark.parametrize("is_brittle", [False, True])
def test_bisect_goes_on_to_the_other_files_likeliest_first(project, is_brittle):
    victim = f"import shop\ndef test_victim(): assert shop.user.get(0) == {int(is_brittle)}"
    culprit = "import shop\ndef test_sets(): shop.user.set(1)\ndef test_cleans(): shop.user.set(0)"
    project.write(shop=LIBRARY, test_a=victim, test_b=PASSING, test_c="(", test_z=culprit)
    run = project.run("bisect", "test_a.py::test_victim", "--json").expect(0)
    found = json.loads(run.stdout)
    assert (found["culprits"], found["proved"]) == (["test_z.py::test_sets"], True)
    assert "Trying it after test_z.py (1 of 3)" in run.stderr and "test_b.py" not in run.stderr


def test_the_budget_holds_for_the_other_files_and_the_search_goes_on_with_the_next(project):
    slow = "import time\ndef test_it(): time.sleep(200)"
    project.write(test_a=PASSING, test_b=PASSING, test_c=slow)
    found = bisect(project, "test_a.py::test_it", "--budget", 10, code=1)
    assert (found["verdict"], found["note"]) == ("inconclusive", "the budget is spent")
    again = project.write(test_c=PASSING).run("bisect", "test_a.py::test_it").expect(1)
    assert "test_c.py (1 of 2)" in again.stderr and "test_b.py (2 of 2)" in again.stderr


def test_a_pytorch_checkout_keeps_to_the_file(tree):
    tree.write({"test/test_a.py": PASSING, "test/test_b.py": PASSING})
    assert "test_b" not in tree.run("bisect", "test/test_a.py::test_it").expect(1).text


def test_a_test_that_pollutes_itself(project):
    project.write(test_a="SEEN = []\ndef test_it(): SEEN.append(1); assert len(SEEN) == 1")
    found = bisect(project, "test_a.py::test_it")
    assert (found["culprits"], found["state"]) == (["test_a.py::test_it"], ["test_a.SEEN"])
    judged = project.run("shuffle").expect(1).tests["test_it"]
    assert (judged["verdict"], judged["culprits"]) == ("order-dependent", found["culprits"])


def test_shuffle_can_mix_files(project):
    project.write(
        shop=LIBRARY, test_a="import shop\ndef test_victim(): assert not shop.user.get(0)"
    )
    project.write(test_b="import shop\ndef test_polluter(): shop.user.set(1)")
    project.run("shuffle").expect(0)
    judged = project.run("shuffle", "--across-files").expect(1).tests["test_victim"]
    assert (judged["culprits"], judged["proved"]) == (["test_b.py::test_polluter"], True)


DATA = {"data/a.txt": "a", "data/inner/b.txt": "b", "notes.txt": "mine"}
UNTOUCHED = "assert open('notes.txt').read() == 'mine\\n' and os.path.exists('data/inner/b.txt')"


def files_of(project):
    paths = (p for p in project.path.rglob("*") if not {".testrunner", "__pycache__"} & {*p.parts})
    return {
        path: (path.lstat().st_mode, path.is_file() and (path.read_bytes(), path.stat().st_mtime))
        for path in paths
        if ".pytest_cache" not in path.parts
    }


@pytest.mark.parametrize(
    ("polluter", "victim", "state"),
    [
        ("open('notes.txt', 'a').write('x')", UNTOUCHED, "file notes.txt"),
        ("os.replace('data/a.txt', 'notes.txt')", UNTOUCHED, "file notes.txt"),
        ("shutil.rmtree('data')", UNTOUCHED, "file data"),
        ("os.rename('data', 'moved')", UNTOUCHED, "file data"),
        (
            "os.chmod('notes.txt', 0o700)",
            "assert not os.stat('notes.txt').st_mode & 0o100",
            "notes",
        ),
        ("os.symlink('nowhere', 'link')", "assert not os.path.islink('link')", "file link"),
        (
            "from unittest import mock; mock.patch('builtins.open').start(); "
            "os.remove('notes.txt'); mock.patch.stopall()",
            UNTOUCHED,
            "file notes.txt",
        ),
        ("os.makedirs('out/x')", "os.listdir('out/x')", "file out/x"),
        ("import torch; torch.save(1, 'w.pt')", "assert not os.path.exists('w.pt')", "file w.pt"),
    ],
)
def test_files_are_state_and_are_left_as_they_were(project, polluter, victim, state):
    top = "import torch" * ("torch" in polluter)
    before = files_of(project.write(DATA, test_a=pair(polluter, victim, top)))
    found = bisect(project)
    assert found["culprits"] == ["test_a.py::test_polluter"] and found["proved"]
    assert len(found["state"]) == 1 and state in found["state"][0]
    assert files_of(project) == before and not list(project.path.glob(".testrunner/undo*"))


def test_an_ordinary_run_points_to_a_file_that_an_earlier_test_has_left(project):
    project.write(DATA, test_a=pair("open('notes.txt', 'a').write('x')", UNTOUCHED))
    assert (
        "reads notes.txt, which has changed" in project.run().expect(1).tests["test_victim"]["note"]
    )


def test_shuffle_finds_a_dependence_through_a_file(project):
    source = "import os\ndef test_victim(): assert not os.path.exists('x')\n"
    before = files_of(project.write(test_a=f"{source}def test_polluter(): open('x', 'w')"))
    assert project.run("shuffle").expect(1).tests["test_victim"]["state"] == ["file x"]
    assert files_of(project) == before


def test_a_test_that_passes_once_its_own_file_is_there_is_flaky(project):
    project.write(test_a="import os\ndef test_it(): os.path.exists('x') or (open('x', 'w'), 1 / 0)")
    assert bisect(project, "test_a.py::test_it", code=1)["verdict"] == "flaky"


VANDAL = """
    import os, shutil, time
    def test_polluter():
        for _ in range(5):
            open("notes.txt", "a").write("x")
            time.sleep(0.01)
        os.rename("data", "moved")
        shutil.rmtree("moved/inner")
        open("new.txt", "w").write("x")
        time.sleep(float(os.environ.get("LINGER", 0.05)))
    def test_victim():
        assert not os.path.exists("new.txt")
"""


def test_after_a_kill_at_any_moment_the_next_command_restores_the_files(project):
    before, generator = files_of(project.write(DATA, test_a=VANDAL)), random.Random(0)
    restorations = 0
    for number in range(int(os.environ.get("BISECT_KILLS", 8))):
        process = project.start("bisect", "test_a.py::test_victim")
        if number % 2:
            wait_until(lambda: "x" in project.read("notes.txt"))
        time.sleep(generator.uniform(0, 0.06 if number % 2 else 2.5))
        process.kill()
        project.finish(process)
        restorations += "that a killed search had changed" in project.run("list").expect(0).stderr
        assert files_of(project) == before
    assert restorations


def test_a_file_that_was_edited_after_the_kill_is_left_and_its_original_kept(project):
    project.write(DATA, test_a=VANDAL).variables["LINGER"] = "60"
    process = project.start("bisect", "test_a.py::test_victim")
    wait_until((project.path / "new.txt").exists)
    assert "restored" not in project.run("list").stderr and (project.path / "new.txt").exists()
    process.kill()
    project.finish(process)
    project.thresholds["execution.undo.undo_record._WORKER_OUTLIVES"] = 0.3
    time.sleep(0.4)
    told = project.write({"notes.txt": "edited"}).run("list").expect(0).stderr
    assert project.read("notes.txt") == "edited\n" and project.read("data/inner/b.txt") == "b\n"
    assert project.read(told.rpartition("is in ")[2].strip()) == "mine\n"
    assert not project.run("list").stderr


def test_two_workers_that_collide_on_a_path_are_named_as_that(project):
    holder = """
        import os, time
        def test_holder():
            open("scratch.txt", "w").write("a")
            for _ in range(500):
                time.sleep(0.01 * (not os.path.exists("../met")))
            os.remove("scratch.txt")
    """
    victim = """
        import os, time
        def test_victim():
            for _ in range(500):
                time.sleep(0.01 * (not any(map(os.path.exists, ["scratch.txt", "../met"]))))
            try:
                open("scratch.txt", "x").close()
                os.remove("scratch.txt")
            finally:
                open("../met", "a").close()
    """
    project.write(test_a=holder, test_b=victim)
    run = project.run("-j2").expect(1)
    judged = run.tests["test_victim"]
    assert (judged["verdict"], judged["state"]) == ("order-dependent", ["file scratch.txt"])
    assert judged["culprits"] == ["test_a.py::test_holder"] and "collide on a path" in run.stdout


def test_a_module_that_a_descriptor_imports_lazily_is_proved(project):
    lazy = """
        import importlib, types
        class Lazy:
            def __get__(self, instance, owner):
                del owner.colours
                instance.colours = importlib.import_module("colorsys")
                return instance.colours
        class Moves(types.ModuleType):
            colours = Lazy()
        moves = Moves("moves")
    """
    victim = "assert 'colorsys' not in sys.modules; assert moves.colours is sys.modules['colorsys']"
    source = pair("moves.colours", victim, "from lazy import moves")
    found = bisect(project.write(lazy=lazy, test_a=source))
    assert found["proved"] and {"import colorsys", "lazy.moves.colours"} <= set(found["state"])
