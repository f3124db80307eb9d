"""A library without torch. docs/from-pytest.md walks through its suite."""

import os


def parse(text):
    whole, _, cents = text.partition(".")
    return int(whole) * 100 + int(cents.ljust(2, "0"))


def label(cents):
    return f"{cents // 100}.{cents % 100:02} {os.environ.get('CURRENCY', 'USD')}"
