import torch
from torch.testing._internal.common_utils import TestCase, run_tests


class TestMask(TestCase):
    def test_hides_the_future(self):
        scores = torch.zeros(3, 3).masked_fill(torch.ones(3, 3).triu(1).bool(), -torch.inf)
        self.assertEqual(scores.softmax(-1)[0], torch.tensor([1.0, 0.0, 0.0]))


if __name__ == "__main__":
    run_tests()
