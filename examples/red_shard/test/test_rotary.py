import torch
from rotary import rotate
from torch.testing._internal.common_utils import TestCase, run_tests, set_default_dtype


class TestRotary(TestCase):
    def test_first_row(self):
        x = torch.randn(2, 8)
        self.assertEqual(rotate(x)[0], x[0])

    def test_gradients(self):
        with set_default_dtype(torch.float64):
            x = torch.randn(4, 8, requires_grad=True)
            self.assertTrue(torch.autograd.gradcheck(rotate, x))

    def test_norm(self):
        x = torch.randn(16, 8)
        self.assertEqual(rotate(x).norm(dim=-1), x.norm(dim=-1))

    def test_same_dtype(self):
        self.assertEqual(rotate(torch.ones(4, 8)).dtype, torch.float32)


if __name__ == "__main__":
    run_tests()
