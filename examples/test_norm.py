"""PyTorch's own style: one class, from which a class for each device is generated."""

import torch
from tinynet import rms_norm
from torch.testing._internal.common_device_type import dtypes, instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase, run_tests, slowTest


class TestRmsNorm(TestCase):
    @dtypes(torch.float32, torch.float64)
    def test_matches_torch(self, device, dtype):
        x = torch.randn(8, 16, device=device, dtype=dtype)
        weight = torch.rand(16, device=device, dtype=dtype)
        self.assertEqual(rms_norm(x, weight), torch.nn.functional.rms_norm(x, (16,), weight, 1e-6))

    def test_zeros_stay_zero(self, device):
        zeros = torch.zeros(2, 4, device=device)
        self.assertEqual(rms_norm(zeros, 1.0), zeros)

    @slowTest
    def test_gradients(self, device):
        x = torch.randn(6, 12, device=device, dtype=torch.float64, requires_grad=True)
        weight = torch.rand(12, device=device, dtype=torch.float64, requires_grad=True)
        self.assertTrue(torch.autograd.gradcheck(rms_norm, (x, weight)))


instantiate_device_type_tests(TestRmsNorm, globals())

if __name__ == "__main__":
    run_tests()
