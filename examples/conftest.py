import pytest
import torch
from tinynet import TinyNet

import testrunner

collect_ignore = ["library", "red_shard", "unlabelled"]  # Projects of their own.


@pytest.fixture
def device():
    return testrunner.current_device()


@pytest.fixture
def model(device):
    torch.manual_seed(0)
    return TinyNet().to(device)
