"""No class here says what hardware it needs, so every job runs all of them."""

import torch

import testrunner


class TestSchedule:
    def test_decay(self):
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)
        optimizer.step()
        schedule.step()
        assert schedule.get_last_lr() == [0.5]


class TestLayer:
    def test_parameter_count(self):
        assert sum(each.numel() for each in torch.nn.Linear(3, 2).parameters()) == 8

    def test_relu(self):
        values = torch.tensor([-1.0, 2.0]).to(testrunner.current_device())
        assert values.relu().cpu().tolist() == [0.0, 2.0]
