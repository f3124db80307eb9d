"""A worker's plugin: applies PyTorch's filters, whatever its conftest knows. PYTEST_DONT_REWRITE"""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from testrunner.errors import MetadataError
from testrunner.metadata import Hardware, parse_classification, parse_hardware
from testrunner.pytorch.filters import OPTION, Filters
from testrunner.pytorch.published import Index, names_in
from testrunner.pytorch.script_options import CLASSIFICATIONS
from testrunner.support.codec import from_json
from testrunner.worker.devices import torch_classes
from testrunner.worker.selection.identity import repetition

_SWITCHES = {
    "asan": ("PYTORCH_TEST_WITH_ASAN",),
    "dynamo": ("PYTORCH_TEST_WITH_DYNAMO", "PYTORCH_TEST_WITH_INDUCTOR"),
    "dynamo_wrapped": ("PYTORCH_TEST_WITH_DYNAMO", "PYTORCH_TEST_WITH_INDUCTOR"),
    "inductor": ("PYTORCH_TEST_WITH_INDUCTOR",),
    "rocm": ("PYTORCH_TEST_WITH_ROCM",),
    "slow": ("PYTORCH_TEST_WITH_SLOW",),
}
_SYSTEMS = {
    "mac": "darwin",
    "macos": "darwin",
    "win": "win32",
    "windows": "win32",
    "linux": "linux",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(OPTION, help="set by the runner")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    filters = from_json(Filters, Path(config.getoption(OPTION)).read_bytes())
    # `merge` compares the options of the shards, and the file's path is no part of that.
    config.option.testrunner_filters = replace(filters, disabled={})
    disabled = Index(filters.disabled)
    kept: list[pytest.Item] = []
    for item in items:
        if not _passes(item, filters):
            continue
        is_exact = not (
            filters.lists_by_prefix or torch_classes.variant(getattr(item, "cls", None))
        )
        keys = disabled.keys_for(*names_in(item.nodeid), is_exact)
        entries = (filters.disabled[key] for key in keys)
        issue = next((issue for issue, platforms in entries if _is_one_of(platforms)), None)
        if filters.repeats is None:
            kept.append(item)
            # torch looks at the list in `setUp`, which a class may replace.
            if issue is not None:
                reason = f"Test is disabled because an issue exists disabling it: {issue}"
                item.add_marker(pytest.mark.skip(reason))
        elif issue is not None:
            is_distributed = item.nodeid.removeprefix("test/").startswith("distributed")
            usual_count, distributed_count = filters.repeats
            count = distributed_count if is_distributed else usual_count
            kept += [item, *(repetition(item) for _ in range(count - 1))]
    items[:] = kept


def _passes(item: pytest.Item, filters: Filters) -> bool:
    cls = getattr(item, "cls", None)
    if filters.classifications and _classifications(cls).isdisjoint(filters.classifications):
        return False
    if filters.periodic_only and not item.get_closest_marker("periodic"):
        return False
    is_multigpu = cls is None or torch_classes.spawns_ranks(cls)
    if item.get_closest_marker("multigpu"):
        is_multigpu = True
    if is_multigpu and filters.min_gpus > 0:
        owner = cls or getattr(item, "module", None)
        function = getattr(owner, getattr(item, "originalname", ""), None)
        if torch_classes.gpus_needed(function) < filters.min_gpus:
            return False
    return filters.multigpu in (None, is_multigpu)


def _classifications(cls: type | None) -> set[str]:
    try:
        if (stated := getattr(cls, "hw_classification", None)) is not None:
            requirement = parse_classification(stated)
        elif (stated := getattr(cls, "ci_hardware", None)) is not None:
            requirement = parse_hardware(stated)
        else:
            return set()
    except MetadataError:
        # The test is kept, so that the selector reports the mistake with its place.
        return set(CLASSIFICATIONS)
    if requirement is None:
        return set()
    if requirement.kind is Hardware.GENERIC:
        return {"GENERIC"}
    return set(map(str.upper, requirement.devices)) or {"ACCELERATOR"}


def _is_one_of(platforms: tuple[str, ...]) -> bool:
    known = [name for name in platforms if name in (*_SWITCHES, *_SYSTEMS, "xpu")]
    return not known or any(map(_is_platform, known))


def _is_platform(name: str) -> bool:
    torch: Any = sys.modules.get("torch")
    if name == "xpu":
        return bool(torch and torch.xpu.is_available())
    if name == "rocm" and torch and torch.version.hip:
        return True
    is_switched = any(os.environ.get(switch) == "1" for switch in _SWITCHES.get(name, ()))
    return is_switched or _SYSTEMS.get(name) == sys.platform
