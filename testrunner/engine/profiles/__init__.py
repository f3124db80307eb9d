"""What differs between a plain suite and a PyTorch checkout. Nothing else asks which it is."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testrunner.engine.profiles.base import Profile
from testrunner.engine.profiles.plain import PlainProfile
from testrunner.engine.profiles.pytorch import PyTorchProfile
from testrunner.engine.request import Request
from testrunner.settings.project import Project
from testrunner.support.notices import Notices

__all__ = ["Profile", "open_profile", "profile_of"]


def profile_of(project: Project) -> type[PlainProfile | PyTorchProfile]:
    return PyTorchProfile if project.profile == "pytorch" else PlainProfile


@contextmanager
def open_profile(request: Request, notify: Notices) -> Iterator[Profile]:
    for note in request.notes:
        notify(note)
    with tempfile.TemporaryDirectory(prefix="testrunner-", ignore_cleanup_errors=True) as scratch:
        yield profile_of(request.project)(request, Path(scratch), notify)
