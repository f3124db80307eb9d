"""Rotary position embeddings, with a bug: the cache's key leaves out the default dtype."""

import torch

_ANGLES = {}


def angles(length, width):
    if (length, width) not in _ANGLES:
        speeds = 10_000 ** (-torch.arange(0, width, 2) / width)
        _ANGLES[length, width] = torch.outer(torch.arange(length), speeds)
    return _ANGLES[length, width]


def rotate(x):
    turn, (a, b) = angles(*x.shape), x.chunk(2, dim=-1)
    return torch.cat([a * turn.cos() - b * turn.sin(), a * turn.sin() + b * turn.cos()], dim=-1)
