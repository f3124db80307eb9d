import pytest

pytest.register_assert_rewrite("harness")

from harness import Project  # noqa: E402
from standin import INI, fake_torch  # noqa: E402


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def tree(project):
    """A checkout with none of PyTorch's scripts, and a torch that answers at once."""
    project.variables["PYTHONPATH"] = str(project.path / "site")
    return project.write({"pytest.ini": INI, "test/run_test.py": "", **fake_torch()})


@pytest.fixture(params=[(), ("--no-fork",)], ids=["forked", "cold"])
def mode(request):
    return request.param
