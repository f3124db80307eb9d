"""What a special launch needs before pytest starts: builds, and a place for each MPI rank."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from testrunner.model.results import Ending
from testrunner.model.units import Step
from testrunner.protocol.from_worker import FileSkipped, Problem
from testrunner.protocol.places import Workplace
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.support.log_text import tail
from testrunner.support.system import for_the_shell
from testrunner.worker.process.channel import Channel

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK")


def prepare(assignment: Assignment, channel: Channel) -> bool:
    """Runs the unit's build steps. Returns whether its tests can be imported."""
    unit = assignment.unit
    last_build = Path(assignment.workplace.last_build)
    if not unit.launch.steps:
        return True
    # Units may install into the same place, and a retry should not build again.
    if not last_build.exists() or last_build.read_text() != unit.file:
        if assignment.task is Task.COLLECT:
            channel.send(FileSkipped("its tests are known only once it is built, which a run does"))
            return False
        last_build.unlink(missing_ok=True)
        for step in unit.launch.steps:
            if failure := _run(step):
                command = f"`{for_the_shell(step.command)}` in {step.directory}"
                channel.send(Problem(f"{command} {failure}\n\n{tail(assignment.log)}".strip()))
                return False
        last_build.write_text(unit.file)
    found = [str(path) for top in unit.launch.installs for path in Path(top).rglob("*-packages")]
    sys.path[:0] = found
    if inherited := os.getenv("PYTHONPATH"):
        found.append(inherited)
    os.environ["PYTHONPATH"] = os.pathsep.join(found)
    return True


def _run(step: Step) -> str | None:
    if step.is_optional and not shutil.which(step.command[0]):
        return None
    if step.removes:
        shutil.rmtree(os.path.join(step.directory, step.removes), ignore_errors=True)
    try:
        exit_code = subprocess.call(step.command, cwd=step.directory)
    except OSError as error:
        return f"could not be started: {error.strerror}: {error.filename}"
    return str(Ending(exit_code)) if exit_code else None


def is_later_rank() -> bool:
    return any(os.environ.get(name, "0") != "0" for name in _RANK_VARIABLES)


def private_workplace(shared: Workplace) -> Workplace:
    """A workplace for a later MPI rank. Nobody reads it, so only its exit code counts."""
    workplace = Workplace(tempfile.mkdtemp(dir=shared.path))
    Path(workplace.channel).touch()
    return workplace
