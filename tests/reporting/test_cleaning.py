"""The runner removes and replaces only what it has written."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from harness import FAILING, PASSING, RUNNER, wait_until

BESIDE = {
    "logs/2026-03-01.log": "a service's log",
    "logs/0001-deploy.log": "a deployment's log",
    "coverage/notes.md": "what is not covered",
}


def reports(project):
    return sorted((project.path / ".testrunner/reports").iterdir())


@pytest.mark.parametrize(
    "name",
    ["results.json", "plan.json", "events.jsonl", "junit.xml", "uses.json", "coverage/data/lcov"],
)
@pytest.mark.parametrize("is_a_report", [False, True])
def test_a_report_directory_with_a_file_of_the_users_in_the_way_is_refused(
    project, name, is_a_report
):
    project.write(test_a=PASSING)
    if is_a_report:
        project.run().expect(0)
    run = project.write({f"../report/{name}": '{"schema": 1}'}).run().expect(2)
    assert name.removesuffix("/lcov") in run.stderr and "--report-dir" in run.stderr
    assert project.read(f"../report/{name}") == '{"schema": 1}\n'


def test_an_earlier_report_goes_and_the_users_files_beside_it_stay(project):
    project.write({f"../report/{name}": text for name, text in BESIDE.items()}, test_a=FAILING)
    project.run("--coverage").expect(1)
    (project.path / "test_a.py").unlink()
    project.write(test_b=PASSING).run().expect(0)
    assert {name: project.read(f"../report/{name}").strip() for name in BESIDE} == BESIDE
    assert not list(project.report.glob("logs/*test_a*"))
    assert os.listdir(project.report / "coverage") == ["notes.md"]


@pytest.mark.parametrize("command", ["repro", "merge"])
def test_a_report_that_is_being_read_does_not_make_room(project, command):
    project.write(test_a=FAILING).execute([*RUNNER, "--no-retry"]).expect(1)
    (oldest,) = reports(project)
    for number in range(9):
        shutil.copytree(oldest, f"{oldest}-{number}")
    project.execute([*RUNNER, command, str(oldest)]).expect(1)
    assert (oldest / "results.json").exists()


def test_killed_runs_leave_nothing_for_ever_and_the_users_files_stay(project, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    project.variables["TMPDIR"] = str(temporary)
    project.write(test_a="import os, time\ndef test_it(): os.mkdir('begun'); time.sleep(60)")
    project.command = lambda: RUNNER
    process = project.start()
    wait_until((project.path / "begun").exists)
    (live,) = reports(project)
    for day in range(1, 15):
        shutil.copytree(live, live.with_name(f"209901{day:02}-120000-killed"))
    mine = {"20990101-120000-killed/notes.md": "mine", "0-named/events.jsonl": ""}
    project.write({f".testrunner/reports/{name}": text for name, text in mine.items()})
    project.write(test_b=PASSING).execute([*RUNNER, "test_b.py"]).expect(0)
    assert (live / "events.jsonl").exists() and list(temporary.glob("testrunner-*"))
    process.kill()
    project.finish(process)
    project.execute([*RUNNER, "test_b.py"]).expect(0)
    assert not live.exists() and not list(temporary.glob("testrunner-*"))
    assert len(list(project.path.glob(".testrunner/reports/2*/events.jsonl"))) == 10
    assert all((project.path / ".testrunner/reports" / name).exists() for name in mine)


def test_an_empty_ignore_file_is_written_again(project):
    project.write({".testrunner/.gitignore": b""}, test_a=PASSING).run().expect(0)
    assert project.read(".testrunner/.gitignore") == "*\n"


def test_ci_removes_only_what_it_has_written_and_keeps_an_edit_that_it_replaces(project):
    project.write(test_a=PASSING).run("ci", "slurm").expect(0)
    pull, trunk = project.read("ci/slurm/pull-cpu.sh"), project.read("ci/slurm/trunk-cpu.sh")
    mine = {
        "ci/slurm/copy.sh": trunk.encode(),
        "ci/slurm/trunk-cpu.sh": f"{trunk}# mine\n".encode(),
    }
    project.write({**mine, "ci/slurm/pull-cpu.sh": f"{pull}# tuned\n".encode()})
    run = project.write({"testrunner.yaml": "ci: {jobs: [{config: pull}]}"}).run("ci", "slurm")
    left = {f"ci/slurm/{p.name}": p.read_bytes() for p in project.path.glob("ci/slurm/*")}
    assert left == {**mine, "ci/slurm/pull-cpu.sh": pull.encode()}
    (place,) = (line.rpartition(" ")[2] for line in run.expect(0).lines if "what it held" in line)
    assert project.read(place) == f"{pull}# tuned\n"
    project.run("ci", "slurm", "--check").expect(0)


def test_a_slurm_script_leaves_the_clusters_work_directory_alone(project):
    project.write({"../work/merged/thesis": "mine"}, test_a=PASSING).run("ci", "slurm").expect(0)
    project.write({"bin/python": "#!/bin/sh\nexit 3"})
    (project.path / "bin/python").chmod(0o755)
    variables = {"WORK": f"{project.path.parent}/work", "PATH": f"bin:{os.environ['PATH']}"}
    project.execute(["bash", "ci/slurm/pull-cpu.sh"], **variables).expect(3)
    assert project.read("../work/merged/thesis") == "mine\n"


@pytest.mark.parametrize(
    "mine", [b"env:\r\n  A: b\r\n", b"\xef\xbb\xbfenv: {A: b} # why\r\nseed: 1"]
)
def test_migrate_changes_nothing_but_its_keys(tree, mine):
    tree.write({"../private.yaml": mine, "test/test_a.py": PASSING})
    (real := tree.path.parent / "private.yaml").chmod(0o600)
    (tree.path / "testrunner.yaml").symlink_to(real)
    tree.run("migrate").expect(0)
    migrated = real.read_bytes()
    assert migrated.startswith(mine) and b"checkout_lists:\r\n" in migrated
    assert real.stat().st_mode & 0o777 == 0o600 and (tree.path / "testrunner.yaml").is_symlink()
    assert "kept" not in tree.run("migrate").expect(0).stdout and real.read_bytes() == migrated


def test_migrate_keeps_the_lines_that_it_replaces(tree):
    mine = "checkout_lists:\n  # Needs the whole card.\n  serial: [test_a]\n"
    run = tree.write({"testrunner.yaml": mine.encode()}).run("migrate").expect(0)
    assert tree.read(run.lines[0].rpartition(" ")[2]) == mine


def test_a_list_that_is_updated_keeps_its_mode_and_its_line_ends(project):
    project.write({"known.json": b'{\r\n"schema": 1, "leaks": {}}\r\n'}, test_a=PASSING)
    (path := project.path / "known.json").chmod(0o640)
    project.run("--leak-baseline", path, "--update-leak-baseline").expect(0)
    assert path.stat().st_mode & 0o777 == 0o640
    assert path.read_bytes().count(b"\r\n") == path.read_bytes().count(b"\n") > 2


def test_a_quarantine_keeps_its_issue_numbers(project):
    mine = {"test_x (__main__.TestA)": ["17", "https://example.com/tracker", ["Linux"]]}
    project.write({"disabled.json": json.dumps(mine)}, test_a=PASSING).run().expect(0)
    project.run("trends", "--export-quarantine", "disabled.json").expect(0)
    assert json.loads(project.read("disabled.json")) == mine


def test_another_programs_database_is_not_made_a_history(project):
    with closing(sqlite3.connect(path := project.path / "shop.db")) as database:
        database.execute("create table samples (id)")
    before = path.read_bytes()
    run = project.write(test_a=PASSING).run("--history", path).expect(0)
    assert "another program's database" in run.text and path.read_bytes() == before
