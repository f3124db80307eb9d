"""pytest's style, with `classify`. The `device` fixture comes from the job."""

import pytest
import torch
from tinynet import TinyNet, batch, train

from testrunner import classify


@classify(hardware="device-generic")
class TestTraining:
    @pytest.mark.parametrize("size", [1, 32])
    def test_output_shape(self, model, device, size):
        assert model(batch(size, device)[0]).shape == (size, 1)

    def test_loss_falls(self, model, device):
        losses = train(model, 20, device)
        assert losses[-1] < losses[0]

    def test_running_mean_is_smoother(self, model, device):
        errors = (model(batch(64, device)[0]) - 1).flatten()
        running = errors.cumsum(0) / torch.arange(1, 65, device=device)
        assert running[32:].std() < errors.std()

    @classify(frequency="trunk")
    def test_converges(self, model, device):
        assert train(model, 300, device)[-1] < 0.1

    @classify(frequency="periodic:4h")
    def test_stays_finite(self, model, device):
        assert torch.tensor(train(model, 2000, device)).isfinite().all()


@classify(hardware="generic", frequency="trunk")
class TestCheckpoints:
    def test_round_trip(self, model, tmp_path):
        torch.save(model.state_dict(), tmp_path / "model.pt")
        restored = TinyNet()
        restored.load_state_dict(torch.load(tmp_path / "model.pt", weights_only=True))
        x, _ = batch(4)
        assert torch.equal(restored(x), model(x))


def test_parameter_count():
    """Unclassified, so every job runs it."""
    assert sum(parameter.numel() for parameter in TinyNet(width=8).parameters()) == 57
