"""A PyTorch checkout: what `run_test.py` would run, and how it would start each file."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from testrunner import events
from testrunner.discovery.suite import Picks, Target, excluded, pick
from testrunner.engine.profiles.base import CardSharing, Discovered, Profile
from testrunner.engine.profiles.briefing import for_checkout
from testrunner.engine.request import Request
from testrunner.errors import UsageError
from testrunner.execution.devices import Devices
from testrunner.execution.fork_client import Variables
from testrunner.execution.lead import Lead
from testrunner.metadata import Isolation
from testrunner.model import Launch, Unit
from testrunner.protocol.to_worker import Conventions
from testrunner.protocol.with_lead import Configured, Search
from testrunner.pytorch import checkout, environment, ranking
from testrunner.pytorch.build import InstalledTorch
from testrunner.pytorch.choice import Chooser
from testrunner.pytorch.handlers import Handlers
from testrunner.pytorch.lists import checkout_lists, is_listed
from testrunner.pytorch.options import EXCLUDING, NARROWING, REPLACING
from testrunner.pytorch.outputs import Outputs, add_coverage
from testrunner.selection import Job
from testrunner.support.notices import Notices

_MOST_ROCM_CARDS = 8
_FOR_ONE_SESSION = (
    "--cache-clear", "--dist each", "--failed-first", "--ff", "--isolation none", "--new-first",
    "--nf", "--stepwise", "--stepwise-skip", "--sw", "--sw-skip",
)  # fmt: skip
_DRIVERS = ("/dev/nvidiactl", "/dev/kfd")


class PyTorchProfile(Profile):
    takes_upstream_options = True
    is_one_session = needs_tests = runs_all_by_default = False
    conventions = Conventions(
        runs_scripts=True, divides_files=True, lists_by_prefix=True, only_reports_at_the_end=True
    )
    python_flags = ("-bb",)
    cold_variables = (("TORCH_SHOW_CPP_STACKTRACES", "1"),)
    is_entry = staticmethod(checkout.is_entry)

    def __init__(self, request: Request, scratch: Path, notify: Notices) -> None:
        self._options = options = request.upstream
        layers = environment.default_settings(options), environment.stated_settings(options)
        super().__init__(request, request.resolve(*layers), scratch, notify)
        if self.settings.roots and not request.located:
            raise UsageError(
                f"{self.settings.roots[0].place}: a PyTorch checkout takes no further roots; "
                "run from the other project, and name this checkout in its roots"
            )
        self.cwd = root = self.project.root
        self.pipes_logs = environment.pipes_logs(options)
        self.sums_coverage = environment.sums_coverage()
        self._known, guessed = checkout_lists(root, self.settings.checkout_lists)
        self._checkout = checkout.inspect(root, self._known, guessed)
        self._suite = self._checkout.suite
        self.briefing = for_checkout(request, self.settings, self._known, scratch, notify)
        self._torch = InstalledTorch(self.python, self.project.state)
        self._handlers = Handlers(options, self._checkout, self._known, self._torch, scratch)
        self._outputs = Outputs(options, self._suite)

    @property
    def top(self) -> Path:
        """Not the whole checkout, with its gigabytes of sources and builds."""
        return self.project.root

    def durations_files(self) -> list[str]:
        return super().durations_files() or checkout.usual_durations(self.project.root)

    def discover(self, survey: Callable[[Search], Lead]) -> Discovered:
        request, suite, inifile = self.request, self._suite, self._checkout.inifile
        self._refuse_what_needs_a_lead()
        picks = self._pick(list(map(suite.target, request.targets)))
        groups = self._options.switches.intersection((*NARROWING, *REPLACING, *EXCLUDING))
        asked = (request.targets, request.include, request.exclude, os.getenv("TESTS_TO_INCLUDE"))
        is_narrowed = any((*asked, groups, self._outputs.dropped))
        rootdir = str(suite.rootdir)
        configured = Configured(rootdir, str(inifile) if inifile else None, rootdir)
        return Discovered(suite, picks, is_narrowed, request.pytest_args, configured)

    def _refuse_what_needs_a_lead(self) -> None:
        names = {arg.partition("=")[0] for arg in self.request.pytest_args}
        names.update(["--dist each"] * (self.request.dist == "each"))
        levels = (self.settings.isolation, *(level for _, level in self.settings.isolate))
        names.update(["--isolation none"] * (Isolation.NONE in levels))
        for name in sorted(names.intersection(_FOR_ONE_SESSION)):
            raise UsageError(
                f"{name} needs one pytest session for the suite, and here each file is a script; "
                "-x and --lf work"
            )
        if any(name.startswith("-r") or name == "--max-warnings" for name in names):
            self.notify("-r and --max-warnings apply to each file; its log has pytest's summary")

    def _pick(self, targets: Sequence[Target]) -> Picks:
        suite, request = self._suite, self.request
        picks = pick(suite, targets, request.include, (), self.settings.exclude)
        inner = {suite.name(file): select for file, select in picks.items()}
        by_path = {suite.name(target.path) for target in targets}
        named = set(inner) if request.include else by_path
        wanted = [name.partition(".")[0] for name in os.getenv("TESTS_TO_INCLUDE", "").split()]
        if wanted and not by_path:
            if lost := sorted(named.difference(wanted)):
                self.notify(f"Excluding {', '.join(lost)} as it is not in TESTS_TO_INCLUDE")
            inner = {n: inner.get(n, ()) for n in wanted if n in named or not request.include}
            named = set(inner)
        names = [n for n in inner if n in named or n not in self._checkout.only_if_named]
        unwanted = set(map(suite.name, excluded(suite, request.exclude)))
        chooser = Chooser(self._options, self._known, self._torch, self.notify)
        names = self._ranked(
            chooser.choose(names, named, by_path, unwanted), bool(wanted or by_path)
        )
        if unknown := [name for name in names if name in self._known.unknown_handlers]:
            self.notify(
                f"run as ordinary serial files, without their handlers: {', '.join(unknown)}"
            )
        return {suite.by_name.get(n, suite.root / f"{n}.py"): inner.get(n, ()) for n in names}

    def _ranked(self, names: list[str], is_asked_for: bool) -> list[str]:
        path = self._suite.root.parent / ".additional_ci_files" / "td_results.json"
        has_scores = path.is_file()
        self._outputs.kept = ranking.rank(
            names, ranking.read_scores(str(path)) if has_scores else ()
        )
        if "--enable-td" in self._options or environment.is_td_usual(self._known):
            if has_scores and not is_asked_for:
                self._outputs.kept, self._outputs.dropped = ranking.top(self._outputs.kept)
                self.notify("Running 25% of tests based on TD")
            else:
                cause = "the files are named" if has_scores else f"there is no {path}"
                self.notify(f"target determination is off, since {cause}")
        return list(dict.fromkeys(entry.test_file for entry in self._outputs.kept))

    def planned(self, unit: Unit, source: str) -> Unit:
        name = self._suite.name_of(unit.file)
        is_serial = is_listed(name, self._known.serial) or self._handlers.has(name)
        # A missing file fails as a script, where pytest would call the command line wrong.
        is_missing = not source and name not in self._suite.by_name
        return replace(
            unit,
            serial=unit.serial or is_serial,
            as_main=is_missing or checkout.runs_as_main(source),
        )

    def slices(self, unit: Unit) -> int:
        """Upstream hands some files to pytest-xdist."""
        if unit.serial or unit.select or self._options.dist:
            return 1
        if unit.file in self._checkout.binaries:
            return self.settings.jobs or self.settings.planned_jobs
        return self._options.pytest_xdist_workers or 1

    def launched(self, everything: Sequence[Unit], own: Sequence[Unit]) -> tuple[Unit, ...]:
        self._outputs.label(everything)
        keywords = ranking.keywords(self._outputs.kept, self._outputs.dropped)
        scores = {entry.test_file: entry.score for entry in reversed(self._outputs.kept)}
        started = []
        for unit in own:
            name = self._suite.name_of(unit.file)
            launch = Launch(keyword=keywords.get(name, ""), priority=scores.get(name, 0.0))
            started += self._handlers.units(name, replace(unit, launch=launch))
        return tuple(started)

    def card_sharing(self) -> CardSharing | None:
        if "--xpu" in self._options or "--mps" in self._options:
            return CardSharing(self.settings.planned_jobs, has_cuda=False)
        is_named = re.search("cuda|rocm", environment.build_environment())
        has_driver = is_named or any(map(os.path.exists, _DRIVERS))
        if not has_driver or not (cards := self._torch.cards).gpus:
            return None
        if self._torch.build.hip:
            leased = "rocm" * (cards.gpus > 1)
            return CardSharing(min(cards.gpus, _MOST_ROCM_CARDS), leased=leased)
        return CardSharing(self.settings.planned_jobs - (cards.capability < 80))

    def workers_per_card(self, cards: Devices) -> int:
        return 1 if cards.is_rocm else self.settings.planned_jobs

    def sharing_variables(self, workers: int) -> Variables:
        """PyTorch's helpers give each process its share of the card's memory by this."""
        return (("NUM_PARALLEL_PROCS", str(workers)),)

    def print_dry_run(self, job: Job, units: Sequence[Unit], seconds: float) -> None:
        self._outputs.print_plan(units, seconds)

    def consumers(self, units: Sequence[Unit]) -> Iterable[events.Consumer]:
        self._handlers.require_packages([self._suite.name_of(unit.file) for unit in units])
        if "--upload-artifacts-while-running" in self._options:
            self.notify("nothing is uploaded while running; the workflow collects test-reports/")
        if os.environ.get("PYTORCH_TEST_DO_NOT_USE_PYTEST", "0") != "0":
            self.notify("PYTORCH_TEST_DO_NOT_USE_PYTEST has no effect: all files run under pytest")
        return self._outputs.consumers(units)

    def publish_coverage(self, report_dir: Path) -> None:
        add_coverage(report_dir, self.project.root)
