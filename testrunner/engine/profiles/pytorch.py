"""The profile of a PyTorch checkout: what `run_test.py` would run, and how it starts each file."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from testrunner import events
from testrunner.engine.profiles import questions
from testrunner.engine.profiles.base import Ask, CardSharing, Discovered, Profile, StartSession
from testrunner.engine.profiles.briefing import Briefing, for_checkout
from testrunner.engine.profiles.picking import Picker
from testrunner.engine.request import Request
from testrunner.errors import UsageError
from testrunner.execution.devices import Devices
from testrunner.execution.processes.fork_client import Variables
from testrunner.metadata import Isolation
from testrunner.model.units import Handler, Launch, Unit
from testrunner.protocol.to_worker import Conventions
from testrunner.protocol.with_script import SCRIPT, Answer
from testrunner.protocol.with_session import Configured
from testrunner.pytorch import checkout, ci_variables, migration, published, ranking
from testrunner.pytorch.choice import Chooser
from testrunner.pytorch.handlers import Handlers
from testrunner.pytorch.installed_torch import InstalledTorch
from testrunner.pytorch.lists import checkout_lists, is_listed
from testrunner.pytorch.outputs import Outputs, add_coverage
from testrunner.pytorch.script_options import EXCLUDING, NARROWING, REPLACING, UpstreamOptions
from testrunner.pytorch.uploads import UPLOADER, Uploads
from testrunner.reporting.option_values import options_in
from testrunner.selection import Job
from testrunner.settings.checkout_lists import CheckoutLists
from testrunner.settings.model import Settings
from testrunner.support.log_text import size_of
from testrunner.support.notices import Notices
from testrunner.support.source.source_text import read_source

_MOST_ROCM_CARDS = 8
# PyTorch's helpers set 0.85 GiB aside for each worker, and divide the rest. This leaves each 1 GiB.
_LEAST_CARD_MEMORY = 1.85 * 2**30
_FOR_ONE_SESSION = (
    "--cache-clear", "--dist each", "--failed-first", "--ff", "--isolation none", "--new-first",
    "--nf", "--stepwise", "--stepwise-skip", "--sw", "--sw-skip",
)  # fmt: skip
_DRIVERS = ("/dev/nvidiactl", "/dev/kfd")


class PyTorchProfile(Profile):
    takes_upstream_options = True
    asks_pytest_for_paths = False
    pins_rootdir = True
    has_checkout_lists = True
    is_one_session = False
    needs_tests = False
    runs_all_by_default = False
    conventions = Conventions(
        runs_scripts=True,
        divides_files=True,
        lists_by_prefix=True,
        marks_functions_multigpu=True,
        only_reports_at_the_end=True,
    )
    python_flags = ("-bb",)
    cold_variables = (("TORCH_SHOW_CPP_STACKTRACES", "1"),)
    is_entry = staticmethod(checkout.is_entry)

    def __init__(self, request: Request, scratch: Path, notify: Notices) -> None:
        self._usual_switches = ci_variables.usual_switches(request.upstream)
        self._options = request.upstream.with_defaults(self._usual_switches)
        super().__init__(request, self._resolved(request), scratch, notify)
        if self.settings.roots and not request.located:
            raise UsageError(
                f"{self.settings.roots[0].place}: a PyTorch checkout takes no further roots; "
                "run from the other project, and name this checkout in its roots"
            )
        self.cwd = self.project.root
        self.sums_coverage = ci_variables.sums_coverage()
        self.briefing = Briefing()  # `consult` replaces it.
        self._lists = checkout_lists(self.settings.checkout_lists)
        self._torch = InstalledTorch(self.python, self.project.state)
        self._answer: Answer | None = None

    def _resolved(self, request: Request) -> Settings:
        options = self._options
        layers = ci_variables.default_settings(options), ci_variables.stated_settings(options)
        return request.resolve(*layers)

    def consult(self, ask: Ask) -> None:
        request, root, known = self.request, self.project.root, self._lists
        has_own_lists = len(self.settings.checkout_lists) > 1
        script = str(root / SCRIPT)
        if size_of(script) and not read_source(script).isspace():
            self._answer = answer = ask(questions.question(request), self._likely_units())
            defaults = {s: answer.switches.get(s, on) for s, on in self._usual_switches.items()}
            self._options = request.upstream.with_defaults(defaults)
            self.settings = self._resolved(request)
            self._checkout = checkout.as_answered(root, answer)
            known = CheckoutLists(
                habits=answer.habits,
                slow_list_url=published.urls_of("slow", answer.urls),
                disabled_list_url=published.urls_of("disabled", answer.urls),
            )
            if has_own_lists and not request.mode.stores_lists:
                self.notify(f"{SCRIPT} decides what runs; checkout_lists apply once it is gone")
        else:
            self._checkout = checkout.as_listed(root, known, has_own_lists)
        options, self._suite = self._options, self._checkout.suite
        self.pipes_logs = "--pipe-logs" in options
        as_meant = replace(request, upstream=options)
        briefing = for_checkout(as_meant, self.settings, known, self.scratch, self.notify)
        self.briefing = replace(briefing, reporting_args=self._reporting_args())
        gpus = self.settings.device_count if self.job.device_type == "cuda" else None
        self._handlers = Handlers(
            options, self._checkout, known, self._torch, self.scratch, self._answer, gpus
        )
        self._outputs = Outputs(options, self._suite)

    def _likely_units(self) -> list[Unit]:
        """Returns none if the script will set variables, since a server must start with those."""
        if ci_variables.is_ci() or ci_variables.worker_variables(self._options, self._lists):
            return []
        return [
            Unit(str(self.project.root / f"{name}.py"), serial=is_listed(name, self._lists.serial))
            for name in questions.likely_names(self.request)
        ]

    def _reporting_args(self) -> tuple[str, ...]:
        if not (directory := self._options.save_torchci_reports):
            return ()
        if Path(self._torch.build.directory, "testing", "_internal", "torchci").is_dir():
            return (f"--save-torchci-reports={os.path.abspath(directory)}",)
        self.notify("--save-torchci-reports: this torch cannot write those; events.jsonl has them")
        return ()

    def stored_lists(self) -> CheckoutLists:
        if not self._answer:
            return self._lists
        known = migration.as_lists(self._answer, self._lists, self.project.root)
        chooser = Chooser(UpstreamOptions(), known, self._torch, Notices(sink=None))
        listed = chooser.by_lists(list(self._answer.tests), (), (), ())
        for names, remark in (
            (known.unknown_handlers, f"only {SCRIPT} has the handlers of these"),
            (set(listed) - set(self._answer.selected), f"only {SCRIPT} leaves these out here"),
            (set(self._answer.selected) - set(listed), "only the lists leave these out here"),
        ):
            if names:
                self.notify(f"{remark}: {', '.join(sorted(names))}")
        return known

    @property
    def top(self) -> Path:
        """The test directory, since the whole checkout has gigabytes of sources and builds."""
        return self.project.root

    def durations_files(self) -> list[str]:
        return super().durations_files() or checkout.usual_durations(self.project.root)

    def discover(self, start: StartSession) -> Discovered:
        request, suite, inifile = self.request, self._suite, self._checkout.inifile
        self._refuse_what_needs_one_session()
        picker = Picker(
            request,
            self.settings.exclude,
            self._checkout,
            self._answer,
            self._lists,
            self._torch,
            self.notify,
        )
        targets = list(map(suite.target, request.selection.targets))
        picks = picker.pick(targets)
        self._outputs.kept, self._outputs.dropped = picker.kept, picker.dropped
        groups = self._options.switches.intersection((*NARROWING, *REPLACING, *EXCLUDING))
        narrowing = [*request.narrowing(targets), *sorted(groups)]
        if included := os.getenv("TESTS_TO_INCLUDE"):
            narrowing.append(f"TESTS_TO_INCLUDE={included}")
        if self._pytest_args() != request.pytest_args:
            narrowing.append("options for each test")
        if picker.dropped:
            # Two runs have left out the same files only by chance.
            digest = sha256(ascii(sorted(map(ascii, picker.dropped))).encode()).hexdigest()[:8]
            narrowing.append(f"target determination ({digest})")
        rootdir = str(suite.rootdir)
        configured = Configured(rootdir, str(inifile) if inifile else None)
        return Discovered(suite, picks, tuple(narrowing), self._pytest_args(), configured)

    def location(self, configured: Configured) -> tuple[str, ...]:
        if (inifile := configured.inifile) is None:
            # Without an ini file, a worker would look for one of its own, starting from its file.
            inifile = str(self.scratch / "pytest.ini")
            Path(inifile).write_text("[pytest]\n")
        rootdir = configured.rootdir
        return f"--rootdir={rootdir}", "-c", inifile, f"--confcutdir={rootdir}"

    def _pytest_args(self) -> tuple[str, ...]:
        """Returns pytest's arguments, without those that have turned out to be the script's."""
        taken = self._answer.taken if self._answer else ()
        options = options_in(self.request.pytest_args)
        return tuple(word for name, words in options if name not in taken for word in words)

    def _refuse_what_needs_one_session(self) -> None:
        names = {arg.partition("=")[0] for arg in self.request.pytest_args}
        if self.request.running.dist == "each":
            names.add("--dist each")
        levels = (self.settings.isolation, *(level for _, level in self.settings.isolate))
        if Isolation.NONE in levels:
            names.add("--isolation none")
        if refused := names.intersection(_FOR_ONE_SESSION):
            raise UsageError(
                f"{min(refused)} needs one pytest session for the suite, and here each file is a "
                "script; -x and --lf work"
            )
        if any(name.startswith("-r") or name == "--max-warnings" for name in names):
            self.notify("-r and --max-warnings apply to each file; its log has pytest's summary")

    def planned(self, unit: Unit) -> Unit:
        is_serial = self._handlers.is_serial(self._suite.name_of(unit.file))
        as_main = unit.file not in self._suite.entries
        return replace(unit, serial=unit.serial or is_serial, as_main=as_main)

    def keeps_whole(self, unit: Unit) -> bool:
        return unit.file in self._suite.entries or self._is_handled(unit)

    def _is_handled(self, unit: Unit) -> bool:
        return bool(self._answer and self._suite.name_of(unit.file) in self._answer.handled)

    def slices(self, unit: Unit) -> int:
        """Upstream hands some files to pytest-xdist."""
        if unit.serial or unit.select or self._options.dist or self._is_handled(unit):
            return 1
        if unit.file in self._checkout.binaries:
            return self.settings.jobs or self.settings.planned_jobs
        return self._options.pytest_xdist_workers or 1

    def launched(self, everything: Sequence[Unit], own: Sequence[Unit]) -> tuple[Unit, ...]:
        self._outputs.label(everything)
        keywords = ranking.keywords(self._outputs.kept, self._outputs.dropped)
        scores = {entry.test_file: entry.score for entry in reversed(self._outputs.kept)}
        variables = tuple({**self.briefing.variables, **self._overriding()}.items())
        started = []
        for unit in own:
            name = self._suite.name_of(unit.file)
            launch = Launch(
                variables=variables,
                keyword=keywords.get(name, ""),
                handler=self._handler(name) if self._is_handled(unit) else None,
                priority=scores.get(name, 0.0),
            )
            started += self._handlers.units(name, replace(unit, launch=launch))
        return tuple(started)

    def _overriding(self) -> dict[str, str]:
        """The setting `env` beats the variables that the script or the runner would set."""
        ours = {
            *self.briefing.variables,
            *ci_variables.worker_variables(self._options, self._lists),
        }
        ours.update(self._answer.variables if self._answer else ())
        return {name: value for name, value in self.settings.env if name in ours}

    def _handler(self, name: str) -> Handler:
        options = [*questions.question(self.request).options]
        if self.settings.keep_going:
            options.append(("--continue-through-error",))
        if self._options.xdoctest_command:
            options.append(("--xdoctest-command", self._options.xdoctest_command))
        arguments = (*self.briefing.arguments(self.scratch), *self._pytest_args())
        if keyword := self.request.selection.keyword:
            # Without this, the handler might give pytest a `-k` of its own.
            options.append((f"--pytest-k-expr={keyword}",))
            arguments += ("-k", keyword)
        return Handler(name, tuple(options), arguments)

    def card_sharing(self) -> CardSharing | None:
        if "--xpu" in self._options or "--mps" in self._options:
            return CardSharing(self.settings.planned_jobs, has_cuda=False)
        is_named = re.search("cuda|rocm", ci_variables.build_environment())
        has_driver = is_named or any(map(os.path.exists, _DRIVERS))
        if not has_driver or not (cards := self._torch.cards).gpus:
            return None
        if self._torch.build.hip:
            leased = "rocm" if cards.gpus > 1 else ""
            return CardSharing(min(cards.gpus, _MOST_ROCM_CARDS), leased=leased)
        if cards.capability < 80:
            return CardSharing(self.settings.planned_jobs - 1)
        return CardSharing(self.settings.planned_jobs)

    def workers_per_card(self, cards: Devices) -> int:
        return 1 if cards.is_rocm else self.settings.planned_jobs

    def workers_that_fit_on_a_card(self, workers: int) -> int:
        if workers <= self.settings.planned_jobs or not (memory := self._torch.cards.memory):
            return workers
        most = max(self.settings.planned_jobs, int(memory / _LEAST_CARD_MEMORY))
        if workers > most:
            self.notify(
                f"only {most} workers share a card of {memory / 2**30:.0f} GiB, since PyTorch's "
                "tests would leave more of them no memory; --device cpu has no such limit"
            )
        return min(workers, most)

    def sharing_variables(self, workers: int) -> Variables:
        """PyTorch's helpers give each process its share of the card's memory by this."""
        return (("NUM_PARALLEL_PROCS", str(workers)),)

    def print_dry_run(self, job: Job, units: Sequence[Unit], seconds: float) -> None:
        self._outputs.print_plan(units, seconds)

    def consumers(self, units: Sequence[Unit]) -> Iterable[events.Consumer]:
        self._handlers.require_packages([self._suite.name_of(unit.file) for unit in units])
        if os.environ.get("PYTORCH_TEST_DO_NOT_USE_PYTEST", "0") != "0":
            self.notify("PYTORCH_TEST_DO_NOT_USE_PYTEST has no effect: all files run under pytest")
        return list(self._outputs.consumers(units))

    def uploaders(self) -> list[events.Consumer]:
        top = self.project.root.parent
        if "--upload-artifacts-while-running" not in self._options:
            return []
        if ci_variables.is_ci() and (top / UPLOADER).is_file():
            return [Uploads(self.python, top)]
        cause = f"there is no {UPLOADER}" if ci_variables.is_ci() else "CI is not set"
        self.notify(f"nothing is uploaded while running, since {cause}")
        return []

    def publish_coverage(self, report_dir: Path) -> None:
        add_coverage(report_dir, self.project.root)
