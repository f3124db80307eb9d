import os
import shutil

import pytest

pytest.register_assert_rewrite("fakes", "harness", "queue_contract", "chaos")

from fakes import World  # noqa: E402
from harness import Project  # noqa: E402
from servers import QueueServer  # noqa: E402
from standin import INI, fake_torch  # noqa: E402

from testrunner.execution.processes.usage import Usage  # noqa: E402

# By marker. Without a server, the tests of the queue fail rather than skip.
PROGRAMS = {
    "needs_actionlint": ["actionlint"],
    "needs_browser": ["chromium", "chromedriver"],
    "needs_compiler": ["g++"],
}


def pytest_runtest_setup(item):
    for marker, programs in PROGRAMS.items():
        if item.get_closest_marker(marker) and not all(map(shutil.which, programs)):
            pytest.skip(f"needs {' and '.join(programs)}")
    if item.get_closest_marker("needs_plugins") and "PYTHON_WITH_PLUGINS" not in os.environ:
        pytest.skip("needs the environment that `make test-extra` sets up")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def tree(project):
    """A checkout with none of PyTorch's scripts, and a torch that answers at once."""
    project.variables["PYTHONPATH"] = str(project.path / "site")
    return project.write({"pytest.ini": INI, "test/pytest_shard_custom.py": "", **fake_torch()})


@pytest.fixture
def server():
    with QueueServer() as started:
        yield started


@pytest.fixture(params=[(), ("--no-fork",)], ids=["forked", "cold"])
def mode(request):
    return request.param


@pytest.fixture
def world(tmp_path, monkeypatch):
    """Makes a `fakes.World`."""

    def make(files, **details):
        made = World(tmp_path, files, **details)
        monkeypatch.setattr(Usage, "measure", lambda usage, pid, *_: made.measure(usage, pid))
        return made

    return make


@pytest.fixture(autouse=True)
def quick_tests_start_no_process(request, monkeypatch):
    if request.node.get_closest_marker("quick"):
        for name in ("subprocess.Popen", "os.fork", "os.kill"):
            monkeypatch.setattr(name, lambda *_, **__: pytest.fail("this test is not quick"))
