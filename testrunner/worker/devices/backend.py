"""Loads the module of the job's device in a test process, and checks that the device works."""

import os
import sys
from importlib import import_module

_ALWAYS_CHECKED = ("cuda", "xpu")


def load(module: str) -> None:
    if module.endswith(".py"):
        directory, name = os.path.split(module.removesuffix(".py"))
        if directory not in sys.path:
            sys.path.append(directory)
        module = name
    if module:
        import_module(module)


def why_dead(device_type: str | None) -> str | None:
    """Return why a device is unusable, if one is. After a device-side assert, every call fails."""
    namespace = getattr(sys.modules.get("torch"), "__dict__", {})
    for name in {*_ALWAYS_CHECKED, device_type or "cpu"} - {"cpu"}:
        module = namespace.get(name)
        if hasattr(module, "synchronize") and getattr(module, "is_initialized", lambda: True)():
            try:
                module.synchronize()  # type: ignore[union-attr]
            except Exception as error:
                first_line = str(error).strip().partition("\n")[0]
                return f"left the {name} device unusable ({first_line})"
    return None
