"""A run in a PyTorch checkout, as the rest of the runner sees it."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from testrunner import events
from testrunner.discovery.suite import Picks, Target, excluded, pick
from testrunner.model import Launch, Unit
from testrunner.pytorch import environment, leftovers, ranking
from testrunner.pytorch.build import InstalledTorch
from testrunner.pytorch.checkout import Checkout, runs_as_main
from testrunner.pytorch.choice import Chooser
from testrunner.pytorch.flags import EXCLUDING, NARROWING, REPLACING, is_given
from testrunner.pytorch.handlers import REPORT_SOURCE, Handlers
from testrunner.pytorch.junit import UpstreamJUnit
from testrunner.pytorch.lists import SANITY_CHECK, is_listed
from testrunner.pytorch.log_lines import ClassifierLines, WorkerLogs, say
from testrunner.settings.checkout_lists import CheckoutLists
from testrunner.settings.model import Settings

_MOST_ROCM_CARDS = 8
_DRIVERS = ("/dev/nvidiactl", "/dev/kfd")


class DropIn:
    def __init__(
        self,
        flags: Namespace,
        settings: Settings,
        checkout: Checkout,
        known: CheckoutLists,
        torch: InstalledTorch,
        scratch: Path,
        notify: Callable[[str], None],
    ) -> None:
        self.checkout = checkout
        self.torch = torch
        self._flags = flags
        self._settings = settings
        self._known = known
        self._suite = checkout.suite
        self._notify = notify
        self._handlers = Handlers(flags, checkout, known, torch, scratch)
        self._kept: list[ranking.Ranked] = []
        self._dropped: list[ranking.Ranked] = []
        self._labels: dict[tuple[str, object], str] = {}

    @property
    def is_narrowed(self) -> bool:
        options = (*NARROWING, *REPLACING, *EXCLUDING)
        is_asked = any(is_given(self._flags, option) for option in options)
        return is_asked or bool(self._dropped or os.environ.get("TESTS_TO_INCLUDE"))

    def pick(self, targets: Sequence[Target]) -> Picks:
        suite, flags = self._suite, self._flags
        picks = pick(suite, targets, flags.include, (), self._settings.exclude)
        inner = {suite.name(file): select for file, select in picks.items()}
        by_path = {suite.name(target.path) for target in targets}
        named = set(inner) if flags.include else by_path
        wanted = [name.partition(".")[0] for name in os.getenv("TESTS_TO_INCLUDE", "").split()]
        if wanted and not by_path:
            if lost := sorted(named.difference(wanted)):
                self._notify(f"Excluding {', '.join(lost)} as it is not in TESTS_TO_INCLUDE")
            inner = {n: inner.get(n, ()) for n in wanted if n in named or not flags.include}
            named = set(inner)
        names = [n for n in inner if n in named or n not in self.checkout.only_if_named]
        unwanted = set(map(suite.name, excluded(suite, flags.exclude)))
        chooser = Chooser(flags, self._known, self.torch, self._notify)
        names = self._ranked(
            chooser.choose(names, named, by_path, unwanted), bool(wanted or by_path)
        )
        if unknown := [name for name in names if name in self._known.unknown_handlers]:
            self._notify(
                f"run as ordinary serial files, without their handlers: {', '.join(unknown)}"
            )
        return {suite.by_name.get(n, suite.root / f"{n}.py"): inner.get(n, ()) for n in names}

    def _ranked(self, names: list[str], is_asked_for: bool) -> list[str]:
        path = self._suite.root.parent / ".additional_ci_files" / "td_results.json"
        has_scores = path.is_file()
        self._kept = ranking.rank(names, ranking.read_scores(str(path)) if has_scores else ())
        if self._flags.enable_td or environment.is_td_usual(self._known.habits):
            if has_scores and not is_asked_for:
                self._kept, self._dropped = ranking.top(self._kept)
                self._notify("Running 25% of tests based on TD")
            else:
                cause = "the files are named" if has_scores else f"there is no {path}"
                self._notify(f"target determination is off, since {cause}")
        return list(dict.fromkeys(entry.test_file for entry in self._kept))

    def planned(self, unit: Unit, source: str) -> Unit:
        name = self._name(unit.file)
        is_serial = is_listed(name, self._known.serial) or self._handlers.has(name)
        # A missing file fails as a script, where pytest would call the command line wrong.
        is_missing = not source and name not in self._suite.by_name
        return replace(
            unit, serial=unit.serial or is_serial, as_main=is_missing or runs_as_main(source)
        )

    def slices(self, unit: Unit) -> int:
        """Upstream hands some files to pytest-xdist."""
        if unit.serial or unit.select or self._flags.dist:
            return 1
        if unit.file in self.checkout.binaries:
            return self._settings.jobs or self._settings.planned_jobs
        return int(self._flags.pytest_xdist_workers or 1)

    def launched(self, everything: Sequence[Unit], own: Sequence[Unit]) -> tuple[Unit, ...]:
        """This shard's units, ready to start. `everything` are those of all shards."""
        parts: dict[str, list[Unit]] = {}
        for unit in everything:
            parts.setdefault(unit.file, []).append(unit)
        for file, units in parts.items():
            for index, unit in enumerate(units, 1):
                self._labels[file, unit.part] = f"{self._name(file)} {index}/{len(units)}"
        keywords = ranking.keywords(self._kept, self._dropped)
        scores = {entry.test_file: entry.score for entry in reversed(self._kept)}
        started = []
        for unit in own:
            name = self._name(unit.file)
            launch = Launch(keyword=keywords.get(name, ""), priority=scores.get(name, 0.0))
            started += self._handlers.units(name, replace(unit, launch=launch))
        return tuple(started)

    def card_sharing(self) -> tuple[int, int] | None:
        """Without `--device`, on a machine with cards: the workers, and the cards they take."""
        flags = self._flags
        if flags.xpu or flags.mps:
            return self._settings.planned_jobs, 0
        is_named = re.search("cuda|rocm", environment.build_environment())
        has_driver = is_named or any(map(os.path.exists, _DRIVERS))
        if not has_driver or not (cards := self.torch.cards).gpus:
            return None
        if self.torch.build.hip:
            return min(cards.gpus, _MOST_ROCM_CARDS), cards.gpus
        return self._settings.planned_jobs - (cards.capability < 80), 0

    def print_plan(self, units: Sequence[Unit], seconds: float) -> None:
        order = sorted(units, key=lambda unit: (-unit.launch.priority, self._name(unit.file)))
        shown = {self._labels[unit.file, unit.part]: unit.serial for unit in order}
        dropped = {f"{entry} 1/1": False for entry in self._dropped}
        for title, labels, minutes in (
            ("tests to run", shown, seconds / 60),
            ("excluded", dropped, 0),
        ):
            say(f"Name: {title} (est. time: {minutes:.2f}min)")
            for kind, is_serial in (("Serial", True), ("Parallel", False)):
                lines = [f"    {label}" for label in labels if labels[label] is is_serial]
                say("\n".join([f"  {kind} tests ({len(lines)}):", *lines]))

    def check_before_running(self, units: Sequence[Unit]) -> None:
        self._handlers.require_packages([self._name(unit.file) for unit in units])
        if self._flags.upload_artifacts_while_running:
            self._notify("nothing is uploaded while running; the workflow collects test-reports/")
        if os.environ.get("PYTORCH_TEST_DO_NOT_USE_PYTEST", "0") != "0":
            self._notify("PYTORCH_TEST_DO_NOT_USE_PYTEST has no effect: all files run under pytest")

    def consumers(self, units: Sequence[Unit]) -> Iterator[events.Consumer]:
        flags, reports = self._flags, self._suite.root / "test-reports"
        is_ci, pipes_logs = environment.is_ci(), environment.pipes_logs(flags)
        if is_ci or pipes_logs:
            reports.mkdir(exist_ok=True)
            logs = WorkerLogs(self._label, reports if pipes_logs else None)
            yield self._without_sanity_check(logs)
        if is_ci or flags.save_xml is not None:
            yield self._without_sanity_check(self._junit(units, reports))
        if is_ci or not sys.stderr.isatty():
            yield ClassifierLines(self._label)
        if is_ci:
            leftovers.write_exclusions(reports, self._kept, self._dropped)
            yield leftovers.FailuresForRanking(self._suite.rootdir / ".pytest_cache", self._name)
        if flags.multigpu_min_gpus and (path := os.getenv("PYTORCH_MULTIGPU_SELECTION_COUNT_FILE")):
            yield leftovers.SelectionCounts(path)

    def _junit(self, units: Sequence[Unit], reports: Path) -> UpstreamJUnit:
        variables = {unit.key: {**os.environ, **dict(unit.launch.variables)} for unit in units}

        def place(file: str, variant: str) -> Path:
            source = variables[file, variant].get(REPORT_SOURCE, "python-pytest")
            return (
                self._suite.root / self._flags.save_xml
                if self._flags.save_xml
                else reports / source
            )

        return UpstreamJUnit(self._name, place)

    def _without_sanity_check(self, consume: events.Consumer) -> events.Consumer:
        """Its failure is expected, and must not reach whatever reads the artifacts."""
        hidden: set[int] = set()

        def filtered(event: events.Event) -> None:
            if isinstance(event, events.UnitStarted) and self._name(event.file) == SANITY_CHECK:
                hidden.add(event.unit)
            if getattr(event, "unit", None) not in hidden:
                consume(event)

        return filtered

    def _label(self, started: events.UnitStarted) -> str:
        return self._labels.get((started.file, started.part), f"{self._name(started.file)} 1/1")

    def _name(self, file_id: str) -> str:
        return self._suite.name(self._suite.rootdir / file_id)
