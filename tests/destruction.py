"""Generates suites that damage files, searches them, kills the search, and looks for every byte.

For many: python tests/destruction.py COUNT [--first SEED]
"""

import argparse
import os
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from multiprocessing.pool import ThreadPool
from pathlib import Path

from harness import Project, wait_until

FILES = ("a.txt", "b.txt", "twin.txt", "data/c.txt", "data/inner/d.txt", "pointer", "shop.db")
PATHS = (*FILES, "data", "data/inner", "new.txt", "moved", "data/new.txt")
HEAD = """
import contextlib, os, shutil, sqlite3, subprocess, sys, time

def write(path, mode):
    with open(path, mode) as file:
        file.write(os.urandom(4).hex())

def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(statement)

def attempt(*steps):
    open(os.environ["BEGUN"], "w").close()
    for step in steps:
        with contextlib.suppress(OSError, sqlite3.Error):
            step()
        time.sleep(0.01)
"""
IN_PYTHON = (
    "write({a}, 'w')", "write({a}, 'a')", "write({a}, 'r+')", "os.remove({a})", "os.mkdir({a})",
    "os.replace({a}, {b})", "os.link({a}, {b})", "os.symlink({a}, {b})", "shutil.rmtree({a})",
    "shutil.copy({a}, {b})", "os.truncate({a}, 2)", "os.chmod({a}, 0o700)",
    "sql('shop.db', 'delete from orders')", "sql({a}, 'create table more (id)')",
    "sql('shop.db', 'pragma journal_mode = wal; insert into orders values (9)')",
    "write('../elsewhere.txt', 'w')", "os.replace('../elsewhere.txt', {a})",
)  # fmt: skip
IN_A_SHELL = (
    "echo $$ > {a}", "echo $$ >> {a}", "rm -rf {a}", "mv {a} {b}", "ln -f {a} {b}", "cp {a} {b}",
    "ln -sf {a} {b}", "mkdir -p {a}", "mv {a} aside && ln -s aside {a}",
)  # fmt: skip


def step(generator):
    a, b = generator.sample(PATHS, 2)
    if generator.random() < 0.6:
        return "lambda: " + generator.choice(IN_PYTHON).format(a=repr(a), b=repr(b))
    return f"lambda: subprocess.run({generator.choice(IN_A_SHELL).format(a=a, b=b)!r}, shell=True)"


def make_project(generator, directory):
    project = Project(Path(directory, "project"))
    project.variables.update(BEGUN=f"{directory}/.cache/begun")
    Path(directory, ".cache").mkdir()
    tests = [
        f"def test_{number}(): attempt({', '.join(step(generator) for _ in range(4))})"
        for number in range(3)
    ]
    tests.append("def test_victim(): assert open('a.txt').read() == 'my a.txt\\n'")
    texts = ("a.txt", "b.txt", "data/c.txt", "data/inner/d.txt", "../elsewhere.txt")
    project.write({name: f"my {name}" for name in texts}, test_a="\n".join([HEAD, *tests]))
    os.link(project.path / "b.txt", project.path / "twin.txt")
    os.symlink("data/c.txt", project.path / "pointer")
    with closing(sqlite3.connect(project.path / "shop.db")) as database:
        database.executescript("create table orders (id); insert into orders values (1), (2)")
    return project


def contents(project):
    """Of each file, link and directory, but for the tools' own."""
    found = {}
    for path in (*project.path.rglob("*"), project.path.parent / "elsewhere.txt"):
        if {".testrunner", "__pycache__", ".pytest_cache"}.isdisjoint(path.parts):
            if path.is_symlink():
                found[path] = os.readlink(path)
            elif path.exists():
                found[path] = path.read_bytes() if path.is_file() else None
    return found


def check(seed, directory):
    """Returns how the search has ended, and what is wrong."""
    generator = random.Random(seed)
    project = make_project(generator, directory)
    before, is_killed = contents(project), seed % 4 > 0
    words = generator.choice([("bisect", "test_a.py::test_victim"), ("shuffle", "--orders", 1)])
    process = project.start(*words, "--seed", seed, *generator.choice([(), ("-j", 2)]))
    if is_killed:
        if seed % 4 > 1:
            wait_until(Path(project.variables["BEGUN"]).exists)
        time.sleep(generator.uniform(0, 0.1 if seed % 4 == 2 else 3))
        process.kill()
    told = project.finish(process, seconds=600).text
    if is_killed and generator.random() < 0.3:  # So is the command that recovers.
        process = project.start("list")
        time.sleep(generator.uniform(0.2, 1.2))
        process.kill()
        told += project.finish(process).text
    told += project.run("list").expect(0).text
    after, kept = contents(project), []
    for place in project.path.glob(".testrunner/kept/*"):
        if str(place) in told:
            kept += [p.read_bytes() for p in place.rglob("*") if p.is_file() and not p.is_symlink()]
    wrong = [f"{path} is left behind" for path in project.path.glob(".testrunner/undo-*")]
    for path, content in before.items():
        is_in_place = isinstance(after.get(path), bytes) and isinstance(content, bytes)
        is_in_place = is_in_place and after[path].startswith(content)
        if isinstance(content, bytes) and not (is_in_place or content in kept):
            wrong.append(f"{path} is lost:\n{told}")
    if not is_killed and after != before:
        wrong.append(f"not put back: {dict(after.items() ^ before.items()).keys()}\n{told}")
    how = "killed" if is_killed else "finished"
    return f"{how}, {'all in place' if after == before else 'not all in place'}", wrong


def _checked(seed):
    with tempfile.TemporaryDirectory() as directory:
        return seed, *check(seed, directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    args = parser.parse_args()
    endings, failures = Counter(), 0
    with ThreadPool(os.cpu_count() + 1) as pool:
        seeds = range(args.first, args.first + args.count)
        for seed, ending, wrong in pool.imap_unordered(_checked, seeds):
            endings[ending] += 1
            failures += bool(wrong)
            for text in wrong:
                print(f"{seed}: {text}", flush=True)
    print(f"{dict(endings)}; {failures} went wrong")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
