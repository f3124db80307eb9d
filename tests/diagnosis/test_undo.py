"""`bisect` and `shuffle` put files back, leave those of other programs, and lose nothing."""

import hashlib
import json
import os
import sqlite3
import threading
import time
from contextlib import closing, contextmanager

import destruction
import pytest
from harness import PASSING, wait_until

from testrunner.execution.undo import snapshot
from testrunner.execution.undo.undo_record import restoring
from testrunner.support.disk.kept import Kept

HEAD = "import os, sqlite3, subprocess, sys, time\n"
ASIDE = """
import os, subprocess, pytest
@pytest.fixture
def aside():
    subprocess.run(["mv", "{0}", "{0}.bak"]); yield; subprocess.run(["mv", "{0}.bak", "{0}"])
def test_it(aside): open("{0}", "w").write("for tests")
"""


def kept(project, run):
    """The texts in the directories that the command has named."""
    places = [place for place in project.path.glob(".testrunner/kept/*") if str(place) in run.text]
    return {path.read_text() for place in places for path in place.rglob("*") if path.is_file()}


@pytest.mark.parametrize("seed", range(12))
def test_every_byte_is_in_place_or_in_the_named_place(seed, tmp_path):
    assert destruction.check(seed, tmp_path)[1] == []


@pytest.mark.parametrize("name", ["local.ini", "../outside.ini"])
def test_a_file_that_a_program_puts_aside_and_back_is_not_taken_for_a_tests(project, name):
    project.write({name: "mine"}, test_a=ASIDE.format(name)).run("shuffle").expect(0)
    assert project.read(name) == "mine\n"


@pytest.mark.parametrize("name", [".coveragerc", ".coverage.ini", "notes.txt"])
def test_what_is_overwritten_is_put_back_and_what_that_displaces_is_named(project, name):
    source = f"def test_it(): open('{name}', 'w').write('new'); open('made', 'w').write('made')"
    run = project.write({name: "mine"}, test_a=source).run("shuffle").expect(0)
    assert project.read(name) == "mine\n" and not (project.path / "made").exists()
    assert kept(project, run) == {"new", "made"}


def test_what_a_program_writes_is_undone_so_that_its_test_is_found(project):
    project.write(
        {"notes.txt": "mine"},
        test_a=f"{HEAD}def test_polluter(): subprocess.run('echo x > notes.txt', shell=True)\n"
        "def test_victim(): assert open('notes.txt').read() == 'mine\\n'",
    )
    found = json.loads(project.run("bisect", "test_a.py::test_victim", "--json").expect(0).stdout)
    assert found["culprits"] == ["test_a.py::test_polluter"]
    assert project.read("notes.txt") == "mine\n"


def test_what_native_code_overwrites_is_left_and_its_original_is_named(project):
    source = "import ctypes\ndef test_it(): ctypes.CDLL(None).truncate(b'notes.txt', 1)"
    run = project.write({"notes.txt": "mine"}, test_a=source).run("shuffle").expect(0)
    assert "notes.txt has changed" in run.text and kept(project, run) == {"mine\n"}


def test_a_large_file_that_is_moved_comes_back(project):
    project.write(
        {"model": "weights"}, test_a="import os\ndef test_it(): os.replace('model', 'v1')"
    )
    os.truncate(project.path / "model", 2**28 + 1)
    assert "state: file model (proved" in project.run("bisect", "test_a.py::test_it").expect(0).text
    assert (project.path / "model").stat().st_size == 2**28 + 1
    assert not (project.path / "v1").exists()


@contextmanager
def other_writer(project, pause):
    """Commits rows to dev.db once a test has begun. Yields a list with an entry for each."""
    committed, is_over = [], threading.Event()

    def execute(statement):
        with closing(sqlite3.connect(project.path / "dev.db", 20, isolation_level=None)) as db:
            return db.execute(statement).fetchall()

    def serve():
        while not is_over.wait(0.01):
            if (project.path.parent / ".cache" / "begun").exists():
                committed.append(execute("insert into orders values ('theirs')"))
                is_over.wait(pause)

    execute("create table orders (owner)")
    (project.path.parent / ".cache").mkdir()
    (thread := threading.Thread(target=serve)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
    assert committed
    assert execute("select count(*) from orders where owner = 'theirs'") == [(len(committed),)]


@pytest.mark.parametrize(
    ("use", "pause"),
    [
        ("sqlite3.connect('dev.db').execute('select * from orders').fetchall()", 600),
        (
            "sqlite3.connect('dev.db', isolation_level=None).execute('delete from orders where 0')",
            0.05,
        ),
        ("subprocess.run(['cat', 'dev.db'])", 0.05),
    ],
)
def test_the_rows_of_another_program_stay(project, use, pause):
    body = f"{use}; open('../.cache/begun', 'w'); time.sleep(0.3)"
    project.write(test_a=f"{HEAD}def test_it(): {body}")
    with other_writer(project, pause):
        project.run("shuffle").expect(0)


def test_the_rows_of_a_test_are_undone(project):
    with closing(sqlite3.connect(project.path / "dev.db")) as database:
        database.execute("create table orders (id)")
    before = (project.path / "dev.db").read_bytes()
    project.write(
        test_a=f"{HEAD}def sql(text):\n"
        "    return sqlite3.connect('dev.db', isolation_level=None).execute(text)\n"
        "def test_polluter(): sql('insert into orders values (1)')\n"
        "def test_victim(): assert not sql('select * from orders').fetchall()"
    )
    found = json.loads(project.run("bisect", "test_a.py::test_victim", "--json").expect(0).stdout)
    assert (found["state"], found["proved"]) == (["file dev.db"], True)
    assert (project.path / "dev.db").read_bytes() == before


def test_what_the_user_saves_meanwhile_stays(project):
    (project.path.parent / ".cache").mkdir()
    body = "subprocess.run('touch ../.cache/begun; sleep 0.5', shell=True)"
    project.write({"product.py": "old = 1"}, test_a=f"{HEAD}def test_it(): {body}")
    process = project.start("shuffle")
    wait_until((project.path.parent / ".cache" / "begun").exists)
    project.write(product="new = 1", added="")
    run = project.finish(process).expect(0)
    assert project.read("product.py") == "new = 1\n" and (project.path / "added.py").exists()
    assert kept(project, run) == {"old = 1\n"}


def test_the_runners_own_output_in_the_project_is_not_undone(project):
    project.write(test_a=f"{HEAD}def test_it(): subprocess.run('true')")
    command = 'exec "$@" --report-dir out --junitxml copy.xml > log.txt'
    project.execute(["sh", "-c", command, "sh", *project.command("shuffle")]).expect(0)
    assert "PASSED" in project.read("log.txt") and "test_it" in project.read("copy.xml")
    assert (
        list(project.path.glob("out/logs/*")) and not (project.path / ".testrunner/kept").exists()
    )


def test_the_record_of_an_earlier_release_is_recovered(project):
    path = str(project.write({"notes.txt": "damaged"}, test_a=PASSING).path / "notes.txt")
    copy = f".testrunner/undo-4194305-x/originals/{hashlib.sha256(path.encode()).hexdigest()[:32]}"
    entry = {"path": path, "mode": 0o100644, "size": 5, "modified": 1, "target": "", "schema": 1}
    run = project.write({copy: "mine", f"{copy}.json": json.dumps(entry)}).run("list").expect(0)
    assert project.read("notes.txt") == "mine\n" and kept(project, run) == {"damaged\n"}


@pytest.mark.quick
def test_files_for_which_there_is_no_room_survive_a_move_and_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_MOST_COPIED", 10)
    (top := tmp_path / "project").mkdir()
    for name in ("moved", "removed"):
        (top / name).write_text(f"{name}, and too large to copy")
    notes, state = [], top / ".testrunner"
    with restoring(top, (), state, Kept.new(state), notes.append) as restorer:
        restorer.expect_changes()
        time.sleep(0.03)
        (top / "moved").rename(top / "archive")
        (top / "removed").unlink()
    left = {path.name: path.read_text() for path in top.iterdir() if path.is_file()}
    assert left == {name: f"{name}, and too large to copy" for name in ("moved", "removed")}
    assert len(notes) == 1 and "no room to copy 2 files" in notes[0]
