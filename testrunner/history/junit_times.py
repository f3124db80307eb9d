"""Reads durations from JUnit XML: the runner's own, pytest's and PyTorch's."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import ParseError, iterparse
from xml.parsers.expat import ErrorString

from testrunner.errors import UsageError, blaming
from testrunner.history.database import Times
from testrunner.support.quantities import parse_seconds

SIZE_LIMIT = 1024**3


def read_junit_times(paths: Iterable[Path], files: Mapping[str, str]) -> tuple[Times, int]:
    """Return the times, and how many tests belong to no file.

    `files` maps each dotted name of a test file to its id.
    """
    tests: dict[tuple[str, str, str], float] = {}  # A test that was retried counts once.
    strays = 0
    for path in paths:
        for case in _cases(path):
            if place := _file_and_class(case, path.parent.name, files):
                tests[(*place, f"{case.get('classname')} {case['name']}")] = _time(case, path)
            else:
                strays += 1
    times: Times = {}
    for (file, owner, _), seconds in tests.items():
        classes = times.setdefault(file, {})
        classes[owner] = classes.get(owner, 0.0) + seconds
    return times, strays


def _cases(path: Path) -> Iterator[dict[str, str]]:
    try:
        if os.path.getsize(path) > SIZE_LIMIT:
            raise UsageError(f"{path}: larger than the limit of 1 GiB")
        for _, element in iterparse(path):
            if element.tag.lower() == "testcase":
                attributes = {name.lower(): value for name, value in element.items()}
                if attributes.get("name"):
                    yield attributes
                element.clear()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except ParseError as error:
        line, column = error.position
        raise UsageError(
            f"{path}:{line}:{column + 1}: not valid XML: {ErrorString(error.code)}"
        ) from None
    except (LookupError, ValueError) as error:
        raise UsageError(f"{path}:1: not valid XML: {error}") from None


def _time(case: dict[str, str], path: Path) -> float:
    with blaming(f"{path}: the time of {case['name']}", ValueError):
        return parse_seconds(case.get("time") or "0")


def _file_and_class(
    case: dict[str, str], directory: str, files: Mapping[str, str]
) -> tuple[str, str] | None:
    words = case.get("classname", "").split(".")
    for size in range(len(words), 0, -1):
        if file := files.get(".".join(words[:size])):
            return file, words[size] if size < len(words) else ""
    # PyTorch gives the bare class, and names the directory after the file that was started.
    file = files.get(directory) or files.get(dotted(case.get("file", "")))
    return (file, words[-1]) if file and words[-1] else None


def dotted(path: str) -> str:
    return path.removesuffix(".py").replace("\\", ".").replace("/", ".")
