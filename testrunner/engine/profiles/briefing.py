"""Gathers what every worker is told of slow and disabled tests, and of PyTorch's options."""

import json
import os
import re
from dataclasses import field, replace
from pathlib import Path

from testrunner.engine.request import Request
from testrunner.errors import UsageError
from testrunner.pytorch import ci_variables, published
from testrunner.pytorch.filters import Filters
from testrunner.settings.checkout_lists import CheckoutLists, Names, ScriptFeature
from testrunner.settings.model import Settings
from testrunner.support.notices import Notices
from testrunner.support.records import frozen

# PyTorch's `run_tests` gets these. The second keeps it from writing its own XML report in CI.
_MAIN_ARGS = ("--use-pytest", "--save-xml=")
_REPEATS, _FEWER_REPEATS = 50, 15


@frozen
class Briefing:
    variables: dict[str, str] = field(default_factory=dict)
    pytest_args: tuple[str, ...] = ()
    main_args: tuple[str, ...] = _MAIN_ARGS
    reporting_args: tuple[str, ...] = ()
    slow_tests: tuple[tuple[str, str], ...] = ()
    filters: Filters = field(default_factory=Filters)

    def arguments(self, scratch: Path) -> tuple[str, ...]:
        # The filters' file is written in any case.
        for_filters = self.filters.arguments(scratch / "filters.json")
        if self.filters.narrows or self.filters.disabled:
            return (*self.pytest_args, *for_filters)
        return self.pytest_args


def for_any_suite(settings: Settings, scratch: Path, reruns_disabled: bool) -> Briefing:
    slow_tests = published.read_slow_list(settings.slow_tests) if settings.slow_tests else ()
    briefing = _with_disabled(Briefing(slow_tests=slow_tests), settings.disabled_tests, scratch)
    if reruns_disabled and not settings.disabled_tests:
        raise UsageError("--rerun-disabled-tests needs the setting disabled_tests")
    return _repeating(briefing, _REPEATS, _REPEATS) if reruns_disabled else briefing


def for_checkout(
    request: Request, settings: Settings, known: CheckoutLists, scratch: Path, notify: Notices
) -> Briefing:
    options, root = request.upstream, request.project.root
    filters = Filters(
        classifications=options.hw_classification,
        multigpu=options.multigpu_filter == "multigpu" if options.multigpu_filter else None,
        min_gpus=options.multigpu_min_gpus,
        periodic_only=ci_variables.takes_periodic_only(known),
        lists_by_prefix=True,
    )
    briefing = Briefing(filters=filters)
    if "--showlocals" in options:
        briefing = replace(briefing, pytest_args=("-l", "--tb=long"))

    def usual(names: Names, url: Names, is_applied: bool) -> str | None:
        copy = root / names[0]
        if is_applied and url and not request.running.dry_run:
            published.refresh(copy, url[0], notify)
        return next((str(root / name) for name in names if (root / name).is_file()), None)

    skips_slow = ci_variables.is_ci() or options.import_slow_tests is not None
    slow = (
        options.import_slow_tests or settings.slow_tests or usual(("slow_tests.json",), (), False)
    )
    slow = slow or usual((".pytorch-slow-tests.json",), known.slow_list_url, skips_slow)
    if slow:
        briefing = replace(briefing, slow_tests=published.read_slow_list(slow))
        keys = (f"{method} (__main__.{owner})" for owner, method in briefing.slow_tests)
        if skips_slow:
            _hand_over(briefing, "SLOW_TESTS_FILE", dict.fromkeys(keys, 0), scratch)

    reruns = request.running.rerun_disabled_tests or ci_variables.is_on(
        "PYTORCH_TEST_RERUN_DISABLED_TESTS"
    )
    disabled = options.import_disabled_tests or settings.disabled_tests
    disabled = disabled or os.environ.get("DISABLED_TESTS_FILE")
    if not disabled and (ci_variables.is_ci() or reruns or options.import_disabled_tests == ""):
        names = (".pytorch-disabled-tests.json", "disabled-tests-condensed.json")
        disabled = usual(names, known.disabled_list_url, True)
    briefing = _with_disabled(briefing, disabled, scratch)
    if not reruns:
        return briefing
    if not disabled:
        notify("there is no list of disabled tests to rerun; --import-disabled-tests names one")
    repeats = _FEWER_REPEATS if ci_variables.is_on("PYTORCH_TEST_WITH_ASAN") else _REPEATS
    distributed = _FEWER_REPEATS if known.has(ScriptFeature.REPEAT_DISTRIBUTED) else 1
    return _repeating(briefing, repeats, distributed)


def _repeating(briefing: Briefing, usual: int, distributed: int) -> Briefing:
    briefing.variables["DISABLED_TESTS_FILE"] = ""  # Otherwise torch would skip the disabled tests.
    return replace(briefing, filters=replace(briefing.filters, repeats=(usual, distributed)))


def _with_disabled(briefing: Briefing, path: str | None, scratch: Path) -> Briefing:
    if not path:
        return briefing
    reenabled = re.findall(r"\d+", os.environ.get("REENABLED_ISSUES", ""))
    disabled = published.read_disabled_list(path, reenabled)
    _hand_over(briefing, "DISABLED_TESTS_FILE", disabled, scratch)
    entries = {key: (issue, tuple(platforms)) for key, (issue, platforms) in disabled.items()}
    return replace(briefing, filters=replace(briefing.filters, disabled=entries))


def _hand_over(briefing: Briefing, variable: str, content: object, scratch: Path) -> None:
    """torch reads the file that the variable names, also in the processes that a test spawns."""
    path = scratch / f"{variable.lower()}.json"
    path.write_text(json.dumps(content))
    briefing.variables[variable] = str(path)
