"""The seeds that plugins choose, and how another session gets the same."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pytest

from testrunner.worker import pytest_internals as internals

_SEED_LIKE = re.compile(r"(?=.*\d)[\w:.-]{1,40}")


def as_options(
    config: pytest.Config, parsed: Mapping[str, Any], handed: Mapping[str, Any]
) -> list[str]:
    """The arguments that give another session the seeds of this one.

    An option holds a seed if its name says so, or if it has become a number that a worker is
    `handed`. `parsed` has the options from before any plugin was configured.
    """
    numbers = {k: v for k, v in handed.items() if type(v) is int and k != "workercount"}
    words = {}
    for name, action in internals.argument_parser(config)._option_string_actions.items():
        value = getattr(config.option, action.dest, None)
        takes_one = name.startswith("--") and action.nargs in (None, "?")
        if takes_one and type(value) in (int, str) and _SEED_LIKE.fullmatch(str(value)):
            is_drawn = value != parsed.get(action.dest) and value in numbers.values()
            if "seed" in name.lower() or (is_drawn and action.dest != "numprocesses"):
                words[action.dest] = f"{name}={value}"
    return list(words.values())


def handed(inputs: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    """The seeds in `workerinput`. A number that differs between slots is no seed of the run's."""
    numbers = {k: v for k, v in inputs[0].items() if type(v) is int and "seed" in k.lower()}
    return {k: v for k, v in numbers.items() if all(each.get(k) == v for each in inputs)}
