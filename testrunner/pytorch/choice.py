"""Chooses the files to run by the stored groups and block lists, in `run_test.py`'s order."""

import os
import platform
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from testrunner.pytorch.ci_variables import is_on
from testrunner.pytorch.installed_torch import InstalledTorch
from testrunner.pytorch.lists import is_listed, prefixes
from testrunner.pytorch.script_options import EXCLUDING, NARROWING, REPLACING, UpstreamOptions
from testrunner.settings.checkout_lists import CheckoutLists, Names, ScriptFeature
from testrunner.support.records import frozen

_MOST_NAMED = 8


@frozen
class _Rule:
    drops: Callable[[str], bool]
    reason: str  # It completes "Excluding test_nn ...".
    applies: Callable[[], bool] = lambda: True  # It is asked last, since it may import torch.
    is_loud: bool = False  # If false, only files that were asked for by name are reported.
    option: str = ""


def _is_for_another_python(name: str) -> bool:
    version = re.search(r"(?:^|/)cpython/v?(\d+)_(\d+)/", name)
    return version is not None and tuple(map(int, version.groups())) != sys.version_info[:2]


@dataclass(eq=False)
class Chooser:
    _options: UpstreamOptions
    _lists: CheckoutLists
    _torch: InstalledTorch
    _notify: Callable[[str], None]

    def by_options(self, names: Iterable[str], named: Collection[str]) -> list[str]:
        """`named` were asked for one by one, so that none of them is dropped in silence."""
        chosen = list(names)
        rules = list(self._narrowing())
        for option, group in REPLACING.items():
            if option in self._options:
                replacement = getattr(self._lists, group)
                self._say([n for n in named if n not in replacement], f"as {option} replaces it")
                chosen = list(replacement)
                rules = [rule for rule in rules if rule.option == "--onnx"]
        return self._apply((*rules, *self._excluding()), chosen, named, ())

    def by_lists(
        self,
        names: list[str],
        named: Collection[str],
        by_path: Collection[str],
        excluded: Collection[str],
    ) -> list[str]:
        """Applies `-x`, the gates and the block lists. Files given `by_path` pass them all."""
        reason = "since -x goes by prefix in this checkout"
        by_prefix = _Rule(self._excluded_with(tuple(excluded)), reason, is_loud=True)
        return self._apply((by_prefix, *self._gates(), *self._block_lists()), names, named, by_path)

    def _apply(
        self,
        rules: Iterable[_Rule],
        chosen: list[str],
        named: Collection[str],
        spared: Collection[str],
    ) -> list[str]:
        for rule in rules:
            dropped = [name for name in chosen if rule.drops(name) and name not in spared]
            if dropped and rule.applies():
                chosen = [name for name in chosen if name not in dropped]
                self._say([name for name in dropped if rule.is_loud or name in named], rule.reason)
        return chosen

    def _say(self, names: list[str], reason: str) -> None:
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        if names:
            self._notify(f"Excluding {', '.join(names[:_MOST_NAMED])}{more} {reason}")

    def _among(self, names: Names) -> Callable[[str], bool]:
        return lambda name: is_listed(name, names)

    def _excluded_with(self, names: Names) -> Callable[[str], bool]:
        """Some versions take each name that is left out for the beginning of others."""
        is_prefix = self._lists.has(ScriptFeature.EXCLUDE_BY_PREFIX)
        return self._among(prefixes(names) if is_prefix else names)

    def _narrowing(self) -> Iterator[_Rule]:
        def outside(group: Names) -> Callable[[str], bool]:
            return lambda name: not is_listed(name, group)

        for option, group in NARROWING.items():
            if option in self._options:
                reason = f"as it is not in the group of {option}"
                yield _Rule(outside(getattr(self._lists, group)), reason, option=option)

    def _excluding(self) -> Iterator[_Rule]:
        for option, group in EXCLUDING.items():
            if option in self._options:
                drops = self._excluded_with(getattr(self._lists, group))
                yield _Rule(drops, f"by {option}")

    def _gates(self) -> Iterator[_Rule]:
        lists = self._lists
        for option, group in (
            ("--cpp", lists.cpp),
            ("--onnx", lists.onnx),
            ("--mps", lists.mps_only),
            ("--xpu", lists.xpu_only),
            ("--openreg", lists.openreg),
        ):
            if option not in self._options:
                yield _Rule(self._excluded_with(group), f"as it needs {option}")
        yield _Rule(
            self._excluded_with(lists.not_on_cuda_builds),
            "on a CUDA build",
            lambda: self._torch.build.cuda,
        )
        if sys.version_info >= (3, 12):
            yield _Rule(self._excluded_with(lists.not_on_python_3_12), "on Python 3.12 and later")
        yield _Rule(_is_for_another_python, "as it is for another version of Python")

    def _block_lists(self) -> Iterator[_Rule]:
        lists = self._lists
        torch = self._torch
        has_windows_list = sys.platform == "win32" and "--ignore-win-blocklist" not in self._options

        def is_rocm() -> bool:
            return not has_windows_list and (is_on("PYTORCH_TEST_WITH_ROCM") or torch.build.hip)

        def is_windows_with(capability: int) -> bool:
            return has_windows_list and torch.cards.capability >= capability

        is_x64 = os.environ.get("VSCMD_ARG_TGT_ARCH") == "x64"
        conditions: list[tuple[Names, str, Callable[[], bool]]] = [
            (lists.not_on_xpu, "on XPU", lambda: "--xpu" in self._options),
            (lists.not_on_windows, "on Windows", lambda: has_windows_list),
            (lists.not_on_windows_arm, "on Windows", lambda: has_windows_list and not is_x64),
            (lists.not_on_windows_sm89, "on Windows", lambda: is_windows_with(89)),
            (lists.not_on_windows_sm120, "on Windows", lambda: is_windows_with(120)),
            (lists.not_on_rocm, "on ROCm", is_rocm),
            (
                lists.not_on_rocm_gfx1100,
                "on ROCm",
                lambda: is_rocm() and "gfx1100" in torch.cards.architecture,
            ),
            (lists.not_on_s390x, "on s390x", lambda: platform.machine() == "s390x"),
            (lists.distributed, "as torch has no distributed", lambda: not torch.build.distributed),
            (lists.not_without_lapack, "as torch has no LAPACK", lambda: not torch.build.lapack),
            (
                lists.not_with_slow_gradcheck,
                "in slow gradcheck mode",
                lambda: is_on("PYTORCH_TEST_WITH_SLOW_GRADCHECK"),
            ),
        ]
        for names, reason, applies in conditions:
            yield _Rule(self._among(names), reason, applies, is_loud=True)
