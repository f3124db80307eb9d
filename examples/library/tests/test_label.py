import os

import prices


def test_euro():
    os.environ["CURRENCY"] = "EUR"
    assert prices.label(350) == "3.50 EUR"


def test_zero():
    assert prices.label(0) == "0.00 EUR"
