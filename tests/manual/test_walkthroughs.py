"""Types each `console` block of the manual, and makes each `diff` block's edit, page by page."""

import doctest
import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import CHECKOUT

PAGES = [
    page
    for page in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")))
    if "```console" in page.read_text()
]
COMMAND = f"""#!{sys.executable}
import sys
sys.path.insert(0, {str(CHECKOUT)!r})
from testrunner.cli.main import main
sys.exit(main())
"""
VARYING = {
    r"\b(\d+\.\d|\d+m\d\d)s\b": "TIME",
    r"reports/\d{8}-\S+": "REPORT",
    # Which trials are affordable depends on how long each takes.
    r"failed 0/\d+ alone, (\d+)/\1 after \d+ tests?": "EVIDENCE",
}


def masked(text):
    for pattern, word in VARYING.items():
        text = re.sub(pattern, word, text)
    return text


def edit(directory, diff):
    name, *lines = diff.splitlines()
    path = directory / name.removeprefix("--- ")
    old, new = ("".join(f"{x[1:]}\n" for x in lines if x[:1] != other) for other in "+-")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def clone(project):
    """With what `make example` would have installed."""
    left_out = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(CHECKOUT / "examples", project.path / "examples", ignore=left_out)
    shutil.copy(CHECKOUT / "testrunner.yaml", project.path)
    project.write({".venv/bin/activate": "", ".venv/bin/run-tests": COMMAND})
    (project.path / ".venv/bin/run-tests").chmod(0o755)
    project.variables["PATH"] = f"{project.path / '.venv/bin'}{os.pathsep}{os.environ['PATH']}"
    return project


def test_each_newcomer_has_one():
    names = {"README.md", "from-pytest.md", "new-device.md", "red-shard.md", "relabelling.md"}
    assert {page.name for page in PAGES} == names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_output_is_as_shown(clone, page):
    directory = clone.path
    for kind, block in re.findall(r"^```(console|diff)\n(.*?)^```", page.read_text(), re.M | re.S):
        if kind == "diff":
            edit(directory, block)
            continue
        for step in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.M)[1:]:
            command, _, shown = step.partition("\n")
            if command.startswith("cd "):
                directory /= command.removeprefix("cd ")
                continue
            done = subprocess.run(
                ["bash", "-c", command],
                cwd=directory,
                env=clone.environment(),
                capture_output=True,
                text=True,
            )
            is_alike = doctest.OutputChecker().check_output(
                masked(shown).replace("...\n", "..."), masked(done.stdout), doctest.ELLIPSIS
            )
            assert is_alike, f"$ {command}\n{done.stdout}{done.stderr}"
            assert done.returncode == bool(re.search("^(FAILED|DIFFERENT):", shown, re.M))
