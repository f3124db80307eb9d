import prices
import pytest


@pytest.mark.parametrize(("text", "cents"), [("3", 300), ("3.5", 350), ("0.99", 99)])
def test_amounts(text, cents):
    assert prices.parse(text) == cents


def test_rejects_words():
    with pytest.raises(ValueError):
        prices.parse("free")
