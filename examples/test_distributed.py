"""Classes that need several devices. `--device cpu --device-count 2` runs the first over gloo."""

import pytest
import torch
import torch.distributed as dist
from tinynet import TinyNet, batch

from testrunner import classify


def average_gradients(rank, device_type, store):
    device = "cpu" if device_type == "cpu" else f"{device_type}:{rank}"
    backend = "nccl" if device_type == "cuda" else "gloo"
    dist.init_process_group(backend, init_method=store, rank=rank, world_size=2)
    torch.manual_seed(0)
    model = TinyNet().to(device)
    x, _ = batch(8, device)
    (whole,) = torch.autograd.grad(model(x).mean(), model.gain)
    (half,) = torch.autograd.grad(model(x.chunk(2)[rank]).mean(), model.gain)
    dist.all_reduce(half)
    dist.destroy_process_group()
    torch.testing.assert_close(half / 2, whole)


@classify(hardware="multi-device-generic")
class TestDataParallel:
    @pytest.mark.serial
    def test_halves_average_to_the_whole(self, device, tmp_path):
        store = (tmp_path / "store").as_uri()
        torch.multiprocessing.spawn(average_gradients, args=(device, store), nprocs=2)


@classify(hardware="multi-device-specific:cuda", frequency="periodic:daily", min_devices=4)
@pytest.mark.skipif(torch.cuda.device_count() < 4, reason="needs four CUDA cards")
class TestRing:
    def test_tensor_survives_the_trip(self):
        start = moved = batch(64, "cuda:0")[0]
        for card in (1, 2, 3, 0):
            moved = moved.to(f"cuda:{card}")
        assert torch.equal(moved, start)
