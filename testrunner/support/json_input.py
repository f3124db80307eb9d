"""Reads the JSON files that users hand to the runner."""

import json
from typing import Any

from testrunner.errors import UsageError

SIZE_LIMIT = 64 * 1024 * 1024


def read_object(path: str, what: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(SIZE_LIMIT + 1)
        if len(content) > SIZE_LIMIT:
            raise UsageError(f"{path}: larger than the limit of 64 MiB for {what}")
        data = json.loads(content)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        place = f"{path}:{error.lineno}:{error.colno}"
        raise UsageError(f"{place}: {what} must be valid JSON: {error.msg}") from None
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path}: not UTF-8 text at byte {error.start}; save it as UTF-8"
        ) from None
    except (RecursionError, ValueError) as error:
        raise UsageError(f"{path}: cannot be read as {what}: {error}") from None
    if not isinstance(data, dict):
        raise UsageError(f"{path}: {what} must be a JSON object, not {type(data).__name__}")
    return data
