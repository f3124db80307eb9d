"""What this process is working on. A session goes through many assignments, and so do its forks."""

import os
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import pytest

from testrunner.protocol.places import WORKER_VARIABLE, Workplace
from testrunner.protocol.to_worker import Assignment
from testrunner.support.codec import from_json
from testrunner.worker.process import descriptors
from testrunner.worker.process.channel import Channel
from testrunner.worker.process.forking import flush

Wrapper = Generator[None, Any, None]  # What an old-style wrapper of a pytest hook returns.

# This value of `session.shouldstop` tells a stop of the runner's from one of the suite's.
WORKER_STOPS = "the runner stops this worker"


def read_assignment(workplace: str) -> Assignment:
    with open(Workplace(workplace).assignment, "rb") as file:
        return from_json(Assignment, file.read())


@dataclass(eq=False)
class Current:
    start: Assignment  # The assignment with which the session was started.
    channel: Channel
    log: int  # A descriptor of the log that pytest's capturing does not redirect.
    # The seeds that plugins have drawn for this session alone, and not for the run.
    seeds: str = ""
    is_unfit: bool = False  # No further test may run in this process.
    has_run_in_place: bool = False  # Tests have run in a session that could not give them a fork.

    def __post_init__(self) -> None:
        self.assignment = self.start
        self._inherited = descriptors.opened()
        self._outputs: list[descriptors.Identity | None] = []

    def move_to(self, assignment: Assignment) -> None:
        """Sends all further output and messages to the files of another assignment."""
        flush()
        outputs = self._known_outputs()
        self.assignment = assignment
        self.channel.move_to(assignment.workplace.channel)
        flags = (os.O_WRONLY | os.O_APPEND, os.O_RDWR, os.O_RDWR)
        places = zip(self._output_paths(), flags, strict=True)
        descriptors.redirect(dict(zip(outputs, places, strict=True)))
        self._outputs = self._identify_outputs()

    def become_worker(self) -> None:
        """What this process starts from now on is the worker's, and ends with it."""
        self.channel.adopt()
        os.environ[WORKER_VARIABLE] = self.assignment.workplace.path

    def own_files(self) -> set[descriptors.Identity | None]:
        """The open files that are the runner's or were inherited, as opposed to the suite's."""
        return {*self._inherited.values(), *self._known_outputs(), self.channel.identity}

    def stop(self, session: pytest.Session, is_unfit: bool = False) -> None:
        """Keeps any further test of this assignment from starting."""
        session.shouldstop = session.shouldstop or WORKER_STOPS
        if is_unfit:
            self.is_unfit = True

    def _output_paths(self) -> tuple[str, ...]:
        return self.assignment.log, *self.assignment.workplace.captures

    def _known_outputs(self) -> list[descriptors.Identity | None]:
        """The outputs' identities are remembered, since a host outlives their directory."""
        self._outputs = self._outputs or self._identify_outputs()
        return self._outputs

    def _identify_outputs(self) -> list[descriptors.Identity | None]:
        return list(map(descriptors.identity_of, self._output_paths()))
