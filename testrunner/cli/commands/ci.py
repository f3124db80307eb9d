"""`ci`: the files with which a CI system runs the project's jobs."""

import os
import sys
from pathlib import Path

from testrunner.ci import github, jenkins, jobs, slurm
from testrunner.ci.steps import HEADER, steps_for
from testrunner.cli.arguments import Arguments
from testrunner.errors import UsageError
from testrunner.model import ExitCode
from testrunner.settings.project import locate
from testrunner.support.files import write_output
from testrunner.support.source_text import read_source

_SYSTEMS = {"github": github, "jenkins": jenkins, "slurm": slurm}


def execute(arguments: Arguments) -> ExitCode:
    flags, system = arguments.flags, _SYSTEMS[arguments.flags.system]
    project = locate(flags.root, None, [])
    ci = project.common_settings().ci
    homes = (project.home, *project.home.parents)
    top = next((home for home in homes if (home / ".git").exists()), project.home)
    steps = steps_for(ci, project, top)
    scheduled = jobs.resolve(ci.jobs or jobs.ON_THE_CPU, project)
    wanted: dict[Path, str] = {top / name: text for name, text in system.files(scheduled, steps)}
    # Git may have changed the line endings, which `read_source` changes back.
    present = {p: read_source(str(p)) for p in (top / system.DIRECTORY).glob(system.PATTERN)}
    ours = {path for path, text in present.items() if HEADER in text}
    stale = [path for path, text in wanted.items() if present.get(path) != text]
    obsolete = sorted(ours - wanted.keys())
    if flags.check:
        for path in (*stale, *obsolete):
            advice = f"run `{os.path.basename(arguments.program[-1])} ci {flags.system}`"
            print(f"{os.path.relpath(path)} is stale; {advice}", file=sys.stderr)
        return ExitCode.FAILED if stale or obsolete else ExitCode.PASSED
    if foreign := sorted(set(stale).intersection(present) - ours):
        raise UsageError(f"{os.path.relpath(foreign[0])} was not written by this command; move it")
    for path in stale:
        write_output(path, wanted[path])
        if path.suffix == ".sh":
            path.chmod(0o755)
    for path in obsolete:
        path.unlink()
    for path in (*wanted, *obsolete):
        verb = "Wrote" if path in stale else "Removed" if path in obsolete else "Kept"
        print(f"{verb} {os.path.relpath(path)}")
    if ci.install is None and not ci.command and "testrunner" in steps.program:
        advice = "add it to your requirements, or set ci.install"
        print(f"note: the jobs need the runner installed; {advice}", file=sys.stderr)
    return ExitCode.PASSED
