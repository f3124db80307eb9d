import pytest
import torch
from tinynet import TinyNet

import testrunner


@pytest.fixture
def device():
    return testrunner.current_device()


@pytest.fixture
def model(device):
    torch.manual_seed(0)
    return TinyNet().to(device)
