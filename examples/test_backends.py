"""Classes that are tied to one kind of device."""

import unittest

import torch
from tinynet import TinyNet, batch, train


class TestThreads(unittest.TestCase):
    ci_hardware = "device-specific:cpu"

    def test_result_does_not_depend_on_threads(self):
        self.addCleanup(torch.set_num_threads, torch.get_num_threads())
        model, (x, _) = TinyNet(256), batch(512)
        outputs = []
        for threads in (1, 2):
            torch.set_num_threads(threads)
            outputs.append(model(x))
        torch.testing.assert_close(*outputs)


@unittest.skipUnless(torch.cuda.is_available(), "needs a CUDA card")
class TestCudaMemory(unittest.TestCase):
    ci_hardware = "device-specific:cuda"
    ci_frequency = "periodic:8h"

    def test_training_does_not_grow(self):
        model = TinyNet().cuda()
        train(model, 5, "cuda")
        before = torch.cuda.memory_allocated()
        train(model, 50, "cuda")
        self.assertEqual(torch.cuda.memory_allocated(), before)


@unittest.skipUnless(torch.cuda.is_available(), "needs a CUDA card")
class TestCudaStreams(unittest.TestCase):
    ci_hardware = "device-specific:cuda"

    def test_side_stream_agrees(self):
        model, (x, _) = TinyNet().cuda(), batch(8, "cuda")
        expected = model(x)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            actual = model(x)
        torch.cuda.synchronize()
        torch.testing.assert_close(actual, expected)
