import pytest
from queue_contract import QueueContract

from testrunner.execution.work_queue import LocalQueue

pytestmark = pytest.mark.quick


class TestLocalQueue(QueueContract):
    @pytest.fixture
    def make(self):
        return lambda *work: LocalQueue(work)
