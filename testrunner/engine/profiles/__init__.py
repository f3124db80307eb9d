"""Holds what differs between a plain suite and a PyTorch checkout.

Nothing outside this package asks which of the two it is.
"""

from testrunner.engine.profiles.plain import PlainProfile
from testrunner.engine.profiles.pytorch import PyTorchProfile
from testrunner.settings.project import Project


def profile_of(project: Project) -> type[PlainProfile | PyTorchProfile]:
    return PyTorchProfile if project.profile == "pytorch" else PlainProfile
