"""`ci` writes the files with which a CI system runs the project's jobs."""

import os
import sys
from pathlib import Path

from testrunner.ci import github, jenkins, jobs, slurm
from testrunner.ci.generated_files import GeneratedFiles
from testrunner.ci.steps import steps_for
from testrunner.cli.arguments import Arguments
from testrunner.model.results import ExitCode
from testrunner.settings.project import locate
from testrunner.support.disk.kept import Kept

_SYSTEMS = {"github": github, "jenkins": jenkins, "slurm": slurm}


def execute(arguments: Arguments) -> ExitCode:
    flags, system = arguments.flags, _SYSTEMS[arguments.flags.system]
    project = locate(flags.root, None, [])
    ci = project.common_settings().ci
    homes = (project.home, *project.home.parents)
    top = next((home for home in homes if (home / ".git").exists()), project.home)
    steps = steps_for(ci, project, top)
    scheduled = jobs.resolve(ci.jobs or jobs.DEFAULT_CPU_JOBS, project)
    wanted: dict[Path, str] = {top / name: text for name, text in system.files(scheduled, steps)}
    files = GeneratedFiles(wanted, (top / system.DIRECTORY).glob(system.PATTERN))
    if flags.check:
        for path in (*files.stale, *files.obsolete):
            advice = f"run `{os.path.basename(arguments.program[-1])} ci {flags.system}`"
            print(f"{os.path.relpath(path)} is stale; {advice}", file=sys.stderr)
        return ExitCode.FAILED if files.stale or files.obsolete else ExitCode.PASSED
    for line in files.write(Kept.new(project.state)):
        print(line)
    if ci.install is None and not ci.command and "testrunner" in steps.program:
        advice = "add it to your requirements, or set ci.install"
        print(f"note: the jobs need the runner installed; {advice}", file=sys.stderr)
    return ExitCode.PASSED
