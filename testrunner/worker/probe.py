"""Counts the devices of one type. Runs in a throwaway process, since this starts the driver."""

import importlib
import json
import sys
from contextlib import suppress


def main() -> None:
    device = sys.argv[1]
    answer: dict[str, object]
    try:
        torch = importlib.import_module("torch")
        known = [name for name, module in vars(torch).items() if _is_backend(name, module)]
        count = 0
        if device in known and getattr(torch, device).is_available():
            count = getattr(getattr(torch, device), "device_count", lambda: 1)()
        answer = {"count": count, "known": known, "detail": f"torch {torch.__version__} sees none"}
        with suppress(Exception):
            answer["name"] = str(getattr(torch, device).get_device_name(0))
    except Exception as error:
        answer = {"count": 0, "known": [], "detail": f"{type(error).__name__}: {error}"}
    print(f"\n{json.dumps(answer)}")


def _is_backend(name: str, module: object) -> bool:
    if name.startswith("_") or name in ("accelerator", "distributed"):
        return False
    # `dir` rather than `getattr`, which `torch.ops` answers for any name.
    return "is_available" in dir(module)
