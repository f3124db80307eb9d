"""Describes the devices of one type."""

import importlib
import json
import sys
from contextlib import suppress
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from testrunner.protocol.places import ANSWER
from testrunner.worker.devices import backend, visibility

_GROUP = "testrunner.backends"


def main() -> None:
    described: dict[str, Any] = json.loads(sys.argv[1])
    answer: dict[str, Any] = {"count": 0}
    try:
        sys.path.append(described["fallback_path"])
        _describe(described, answer)
    except Exception as error:
        answer.update(count=0, why_none=f"{type(error).__name__}: {error}")
    print(ANSWER + json.dumps(answer))


def _describe(described: dict[str, Any], answer: dict[str, Any]) -> None:
    torch = importlib.import_module("torch")
    name = described["name"]
    for point in entry_points(group=_GROUP, name=name):
        stated = {"module": point.module, **(point.load() if point.attr else {})}
        described = {**stated, **{key: value for key, value in described.items() if value}}
    backend.load(described.get("module", ""))
    device_type = "cuda" if name == "rocm" else name
    known = [key for key, module in vars(torch).items() if _is_backend(key, module)]
    module: Any = vars(torch).get(device_type)
    answer.update({key: described.get(key, "") for key in ("module", "like")})
    answer["why_none"] = f"torch {torch.__version__} sees none"
    is_rocm = device_type == "cuda" and bool(torch.version.hip)
    answer["is_rocm"] = is_rocm
    variables = visibility.settle(described.get("visibility"), device_type, is_rocm)
    if count := described.get("count"):
        answer["count"] = int((count if callable(count) else resolve_name(count))())
    elif device_type not in known:
        answer["known"] = known
    elif module.is_available() and (name != "rocm" or is_rocm):
        if device_type == "cuda":
            module.init()  # Until then torch counts the physical cards, also under MIG.
        answer["count"] = getattr(module, "device_count", lambda: 1)()
    ids = visibility.ids(variables, answer["count"])
    if device_type == "xpu" and ids:
        ids = visibility.xpu_ids(module, variables[0], answer["count"]) or ids
    answer.update(
        visibility=variables, ids=ids, identities=visibility.identities(module, ids, is_rocm)
    )
    answer["keeps_order"] = bool(described.get("keeps_order")) or device_type == "cuda"
    with suppress(Exception):
        answer["name"] = str(module.get_device_name(0))
    if described.get("computes"):
        get_custom_name = getattr(torch._C, "_get_privateuse1_backend_name", None)
        custom = get_custom_name() if get_custom_name else ""
        others = {"cuda", "xpu", "mps", custom} & set(known)
        answer["available"] = sorted(key for key in others if vars(torch)[key].is_available())
        answer["faults"] = [_fault(torch, device_type, i) for i in range(answer["count"])]


def _fault(torch: Any, device_type: str, index: int) -> str:
    try:
        matrix = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).to(f"{device_type}:{index}")
        product = (matrix @ matrix + 1).cpu().tolist()
    except Exception as error:
        return f"{type(error).__name__}: {error}".strip().partition("\n")[0]
    return "" if product == [[8, 11], [16, 23]] else f"a product of matrices came out as {product}"


def _is_backend(name: str, module: object) -> bool:
    if name.startswith("_") or name in ("accelerator", "distributed"):
        return False
    # `hasattr` would not do, since `torch.ops` has an attribute of any name.
    return "is_available" in dir(module)
