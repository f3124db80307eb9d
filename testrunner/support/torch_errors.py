"""Reads what torch says when a device lacks a kernel."""

import re

_MISSING = re.compile(
    r"Could not run '(?P<dispatched>[\w:.]+)' with arguments from the '\w+' backend"
    r"|[Tt]he operator '(?P<listed>[\w:.]+)' is not (?:currently )?implemented"
    r"|\b(?P<overrideable>\w+_overrideable) not implemented"
    r"""|"(?P<kernel>[\w:. ]+)" not implemented for '(?P<dtype>\w+)'"""
)
# The start of an exception's own line, as pytest or Python prints it; a line of source is indented.
_RAISED = re.compile(r"^(?:E +)?(?:[\w.]*(?:Error|Exception)): .*", re.MULTILINE)


def missing_operator(text: str) -> str:
    """Return the name of the operator that a traceback says is missing, or an empty string."""
    for line in _RAISED.findall(text):
        if "AssertionError" not in line and (found := _MISSING.search(line)):
            return " for ".join(group for group in found.groups() if group)
    return ""
