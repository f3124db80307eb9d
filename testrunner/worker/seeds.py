"""The seeds that plugins choose, and how another session gets the same."""

import re
from collections.abc import Mapping
from typing import Any

import pytest

from testrunner.worker import pytest_internals as internals
from testrunner.worker.plugins import call_alone, hooks_of_others

_SEED_LIKE = re.compile(r"(?=.*\d)[\w:.-]{1,40}")


def chosen(
    config: pytest.Config, parsed: Mapping[str, Any], handed: Mapping[str, Any]
) -> tuple[list[str], dict[str, int]]:
    """As arguments, and as entries of `handed`, which is what plugins give a worker.

    An option holds a seed by its name, or if it has become a number that is handed on. `parsed`
    are the options from before any plugin was configured.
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
    return list(words.values()), {k: v for k, v in numbers.items() if "seed" in k.lower()}


def header_of(config: pytest.Config, hook: Any) -> str:
    start = config.invocation_params.dir
    lines = call_alone(config, "pytest_report_header", hook, start_path=start, startdir=start) or ""
    return lines if isinstance(lines, str) else "\n".join(lines)


def seeds_in(header: str) -> str:
    return "\n".join(line for line in header.splitlines() if "seed" in line.lower())


def unlike_the_leads(config: pytest.Config, headers: Mapping[str, str]) -> str:
    """Those of a plugin that draws anew in each process, as far as its header shows them."""
    hooks = hooks_of_others(config, "pytest_report_header") if headers else {}
    ours = {name: seeds_in(header_of(config, hooks[name])) for name in headers if name in hooks}
    return "\n".join(text for name, text in ours.items() if text != headers[name])
