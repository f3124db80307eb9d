"""The job's device, inside a test process."""

import os
import sys
from importlib import import_module

_ALWAYS_CHECKED = ("cuda", "xpu")


def load(module: str) -> None:
    if module.endswith(".py"):
        directory, name = os.path.split(module.removesuffix(".py"))
        sys.path += [] if directory in sys.path else [directory]
        module = name
    if module:
        import_module(module)


def why_dead(device_type: str | None) -> str | None:
    """After a device-side assert, every further call to the device fails."""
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
