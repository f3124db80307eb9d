"""Names the modules that have unittest's `load_tests`, which pytest never calls."""

import os
import sys
from itertools import accumulate

import pytest

from testrunner.events import Notice
from testrunner.state.owners import file_of, namespace_of
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Wrapper
from testrunner.worker.process.channel import Channel


class LoadTestsPlugin:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        outcome = yield
        if type(collector) is not pytest.Module or outcome.excinfo:
            return
        if not (module := internals.imported_module(collector)):
            return
        packages = accumulate(module.__name__.split(".")[:-1], "{}.{}".format)
        for each in (module, *map(sys.modules.get, packages)):
            function = namespace_of(each).get("load_tests")
            # PyTorch's `load_tests` adds no test: it only checks those that there are.
            is_torchs = str(getattr(function, "__module__", "")).startswith("torch.")
            if callable(function) and not is_torchs:
                path = os.path.relpath(file_of(each) or collector.path, collector.config.rootpath)
                text = (
                    f"{path} has a load_tests, which only `python -m unittest` calls; as under "
                    "pytest, the tests that it adds do not run"
                )
                self._channel.send(Notice(text))
