"""Metadata as plain attributes: this file needs nothing of the runner."""

import unittest

from tinynet import warmup_then_decay


class TestSchedule(unittest.TestCase):
    ci_hardware = "generic"

    def test_peaks_after_warmup(self):
        self.assertEqual(warmup_then_decay(10, warmup=10, total=100), 1.0)

    def test_ends_at_zero(self):
        self.assertEqual(warmup_then_decay(100, warmup=10, total=100), 0.0)

    def test_rejects_steps_past_the_end(self):
        with self.assertRaisesRegex(ValueError, "outside"):
            warmup_then_decay(101, warmup=10, total=100)


class TestLongSchedules(unittest.TestCase):
    ci_hardware = "generic"
    ci_frequency = "periodic:weekly"

    def test_stays_between_zero_and_one(self):
        factors = [warmup_then_decay(step, 2000, 200_000) for step in range(200_001)]
        self.assertEqual((min(factors), max(factors)), (0.0, 1.0))
