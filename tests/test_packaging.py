"""Installing the runner, and the rules of its structure that import-linter cannot state."""

import re
import shutil
import subprocess
import sys

import pytest
from harness import CHECKOUT, PASSING, RUNNER

PACKAGE = CHECKOUT / "testrunner"


def call(*command, cwd=None):
    subprocess.run(list(map(str, command)), cwd=cwd, check=True, capture_output=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_runner_works_without_the_checkout(project, tmp_path, source):
    copy, site = tmp_path / "copy", tmp_path / "lib" / "site-packages"
    shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    pip, offline = (
        (sys.executable, "-m", "pip"),
        ("--no-deps", "--no-build-isolation", "--no-index"),
    )
    if source == "wheel":
        call(*pip, "wheel", *offline, "-w", tmp_path, copy)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        call("git", "init", cwd=copy)
        call("git", "add", ".", cwd=copy)
        call("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "all", cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    call(*pip, "install", *offline, "--target", site, requirement)
    shutil.rmtree(copy)

    def modules(top):
        return {path.relative_to(top) for path in top.rglob("*.py")}

    assert modules(site / "testrunner") == modules(PACKAGE)
    project.write(
        test_a=f"import testrunner\nassert {str(site)!r} in testrunner.__file__\n{PASSING}"
    )
    for profile in ("plain", "pytorch"):
        command = [site / "bin" / "run-tests", "--config", "trunk", "--profile", profile]
        run = project.execute(command, PYTHONPATH=str(site)).expect(0)
        assert run.lines[-1].startswith("PASSED: 1 passed")


def test_missing_dependencies_are_named(project, tmp_path):
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    command = [tmp_path / "bare" / "bin" / "python", RUNNER[1]]
    error = project.execute(command, PYTHONPATH="").expect(2).stderr
    assert "missing psutil, pytest, pyyaml, rich" in error
    assert "--config" in project.execute([*command, "--help"], PYTHONPATH="").expect(0).stdout


def test_the_controller_imports_neither_pytest_nor_torch(project):
    code = (
        f"import sys; sys.path.insert(0, {str(CHECKOUT)!r}); from testrunner.cli.main import main; "
        "print(main([]), {'pytest', 'torch', 'numpy', 'test_a', 'conftest'} & set(sys.modules))"
    )
    project.write(conftest="import numpy", test_a=PASSING)
    assert project.execute([sys.executable, "-c", code]).lines[-1] == "0 set()"


@pytest.mark.quick
def test_only_the_pool_starts_workers_and_waits_for_them():
    calls = re.compile(r"(?<!class )\bWorker\(|launcher\.wait\(|worker\.poll\(")
    paths = set(PACKAGE.rglob("*.py")).difference((PACKAGE / "worker").rglob("*.py"))
    users = [path for path in paths if calls.search(path.read_text())]
    assert users == [PACKAGE / "execution" / "pool.py"]


def test_every_benchmark_can_be_imported():
    names = ", ".join(path.stem for path in (CHECKOUT / "benchmarks").glob("*.py"))
    call(sys.executable, "-c", f"import {names}", cwd=CHECKOUT / "benchmarks")
