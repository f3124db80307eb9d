"""Finds the owners of a file, in its `# Owner(s):` line or else in CODEOWNERS."""

import re
from functools import cache
from pathlib import Path

from testrunner.support.source.source_text import read_source

_LINE = re.compile(r"^#\s*Owner\(s\):(.*)$", re.MULTILINE | re.IGNORECASE)
_PLACES = (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS", ".gitlab/CODEOWNERS")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Owners:
    def __init__(self, start: Path) -> None:
        self.of = cache(self._find)
        self._rules: list[tuple[re.Pattern[str], tuple[str, ...]]] = []
        tops = [start, *start.parents]
        # Look as far up as the top of the repository, or without one, only in the parent.
        tops = tops[: next((i for i, top in enumerate(tops, 1) if (top / ".git").exists()), 2)]
        places = ((top, top / place) for top in tops for place in _PLACES)
        self._top, file = next((pair for pair in places if pair[1].is_file()), (start, None))
        for line in read_source(str(file)).splitlines() if file else ():
            words = re.findall(r"(?:\\.|\S)+", re.sub(r"(?:^|\s)#.*", "", line))
            if words and not words[0].startswith(("[", "^[")):
                pattern, *owners = words
                self._rules.append((_expression(re.sub(r"\\(.)", r"\1", pattern)), tuple(owners)))

    def _find(self, path: Path) -> tuple[str, ...]:
        if line := _LINE.search(read_source(str(path))):
            names = (name.strip(" \t\"'") for name in line[1].strip().strip("[]").split(","))
            return tuple(name for name in names if name)
        name = path.relative_to(self._top).as_posix() if path.is_relative_to(self._top) else ""
        return next((owners for rule, owners in reversed(self._rules) if rule.fullmatch(name)), ())


def _expression(pattern: str) -> re.Pattern[str]:
    """Follows GitHub: `docs/*` takes no subdirectory, and a bare name is found anywhere."""
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", re.sub(r"\*{3,}", "**", pattern.strip("/")))
    start = "" if "/" in pattern.rstrip("/") else "(?:.*/)?"
    if pattern.endswith("/"):
        end = "/.*"
    elif pattern.endswith("/*"):
        end = ""
    else:
        end = "(?:/.*)?"
    return re.compile(start + "".join(_WILDCARDS.get(p, re.escape(p)) for p in parts) + end)
