import pytest

pytest.register_assert_rewrite("harness")

from harness import Project  # noqa: E402


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(params=[(), ("--no-fork",)], ids=["forked", "cold"])
def mode(request):
    return request.param
