"""The code under test: a normalisation layer, a small model and its training loop."""

import torch
from torch import nn


def rms_norm(x, weight, eps=1e-6):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight


def warmup_then_decay(step, warmup, total):
    """The factor on the learning rate: up in a line, then down in a line."""
    if not 0 <= step <= total:
        raise ValueError(f"step {step} is outside 0..{total}")
    return step / warmup if step < warmup else (total - step) / (total - warmup)


class TinyNet(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.up = nn.Linear(4, width)
        self.gain = nn.Parameter(torch.ones(width))
        self.down = nn.Linear(width, 1)

    def forward(self, x):
        return self.down(torch.tanh(rms_norm(self.up(x), self.gain)))


def batch(size, device="cpu", seed=0):
    x = torch.randn(size, 4, generator=torch.Generator().manual_seed(seed)).to(device)
    return x, x[:, :1] - 0.5 * x[:, 1:2]


def train(model, steps, device="cpu", rate=0.05):
    """Plain gradient descent. Returns the loss at each step."""
    x, y = batch(64, device)
    losses = []
    for _ in range(steps):
        model.zero_grad()
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= rate * parameter.grad
        losses.append(loss.item())
    return losses
