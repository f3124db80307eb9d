"""What every command starts from: the job, its plan, and the means to start workers."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from testrunner.cli import coverage, discover
from testrunner.cli.arguments import Request
from testrunner.cli.hardware import Sharing, check_device, share
from testrunner.cli.job import define_job, find_project, load_plan, read_settings
from testrunner.cli.units import make_plan
from testrunner.discovery.preloads import PreloadFinder
from testrunner.errors import UsageError
from testrunner.execution import interpreter
from testrunner.execution.cores import usable_cores
from testrunner.execution.fork_client import Variables
from testrunner.execution.interrupts import Interrupts, counting_interrupts
from testrunner.execution.launcher import Launcher
from testrunner.execution.scheduler import Collection, Policy, Scheduler, whole_files
from testrunner.execution.supervision import Limits
from testrunner.execution.workers import Workers
from testrunner.model import WHOLE, Unit
from testrunner.planning.plan import Plan
from testrunner.protocol import Assignment, Layer, Task
from testrunner.pytorch import briefing, checkout
from testrunner.pytorch.build import InstalledTorch
from testrunner.pytorch.dropin import DropIn
from testrunner.pytorch.filters import Filters
from testrunner.pytorch.lists import checkout_lists
from testrunner.reporting.directory import state_directory
from testrunner.selection import Job
from testrunner.settings.model import Settings
from testrunner.settings.project import Project


class Notices:
    """Says each thing once: to stderr, until a run has an event stream to say it in."""

    def __init__(self) -> None:
        self.said: dict[str, None] = {}
        self.sink: Callable[[str], None] = lambda text: print(f"note: {text}", file=sys.stderr)

    def idle(self, request: Request) -> None:
        if request.idle_options:
            self(f"no effect on {request.command}: {', '.join(request.idle_options)}")

    def hold(self) -> None:
        """Until there is a stream."""
        self.sink = lambda text: None

    def __call__(self, text: str) -> None:
        if text not in self.said:
            self.said[text] = None
            self.sink(text)


@dataclass(frozen=True)
class Session:
    request: Request
    project: Project
    settings: Settings
    discovered: discover.Discovered
    plan: Plan
    units: tuple[Unit, ...]  # This shard's, or all for `plan`.
    workers: Workers
    jobs: int
    most_jobs: int  # If there were enough units.
    interrupts: Interrupts
    python: interpreter.Interpreter
    device_name: str = ""
    filters: Filters = field(default_factory=Filters)

    def collect(
        self, units: tuple[Unit, ...], explain: bool = False, until_one_test: bool = False
    ) -> Collection:
        """Import the files in workers, to learn their tests, whatever part a unit takes."""
        found = Collection()
        workers = self.workers.for_collecting(explain)
        scheduler = Scheduler(workers, Policy(self.jobs), self.interrupts, found)
        scheduler.run(whole_files(units), until=lambda: until_one_test and bool(found.tests))
        if self.interrupts.count:
            raise KeyboardInterrupt
        if scheduler.rejection:
            raise UsageError(scheduler.rejection)
        return found

    def is_empty_an_error(self) -> bool:
        """Whether having no tests means exit code 5. Another shard may have the job's tests."""
        if self.project.is_pytorch:
            return False
        own = {unit.file for unit in self.units if unit.part == WHOLE}
        others = tuple(unit for shard in self.plan.shards for unit in shard if unit.file not in own)
        found = self.collect(others, until_one_test=True)
        return not found.tests and not any(ending.error for ending in found.endings.values())


@contextmanager
def open_session(request: Request, notify: Notices) -> Iterator[Session]:
    notify.idle(request)
    if request.flags.plan:
        load_plan(request)
    project = find_project(request, notify)
    settings = read_settings(request, project)
    job = define_job(request, settings)
    with tempfile.TemporaryDirectory(prefix="testrunner-", ignore_cleanup_errors=True) as directory:
        scratch = Path(directory)
        # PyTorch's files expect `python -bb`, from `test/`. Other suites stay where pytest would.
        cwd, flags = (project.root, ["-bb"]) if project.is_pytorch else (Path.cwd(), [])
        if project.is_pytorch:
            known, guessed = checkout_lists(project.root, settings.checkout_lists)
            told = briefing.for_checkout(
                request.flags, project.root, settings, known, scratch, notify
            )
        else:
            told = briefing.for_any_suite(request.flags, settings, scratch)
        variables = {**told.variables, **_variables(request, settings, notify)}
        python = interpreter.interpreter(scratch, cwd, flags, variables, settings.seed)
        dropin = None
        if project.is_pytorch:
            tree = checkout.inspect(project.root, known, guessed)
            torch = InstalledTorch(python, state_directory(project.home))
            dropin = DropIn(request.flags, settings, tree, known, torch, scratch, notify)
        checked = check_device(request, project, settings, job, python, notify)
        job = checked.job
        python = replace(
            python, environment={**python.environment, **interpreter.job_variables(job)}
        )
        limits = Limits.derive(settings.test_timeout, settings.import_timeout, settings.kill_grace)
        launcher = Launcher(
            python,
            scratch,
            fork=settings.fork,
            kill_grace=limits.grace,
            import_timeout=limits.imports,
            notify=notify,
        )
        with counting_interrupts() as interrupts, closing(launcher):
            template = _assignment(request, project, settings, job, told, scratch)
            module = checked.found.module if checked.found else ""
            template = replace(template, assume_device=checked.is_absent, backend_module=module)
            sharing = share(request, settings, checked, python, dropin)
            launcher.most_servers += len(sharing.leases.ids) if sharing.leases else 0
            launcher.measuring = template.measuring
            builder = _Builder(request, project, settings, job, python, notify, dropin, sharing)
            session = builder.session(
                Workers(launcher, scratch, scratch, limits, template), interrupts
            )
            yield replace(
                session,
                device_name=checked.name,
                filters=told.filters,
            )


def _variables(request: Request, settings: Settings, notify: Notices) -> dict[str, str]:
    variables, name, seed = dict(settings.env), "PYTHONHASHSEED", str(settings.seed)
    is_sharded = request.command == "plan" or request.flags.shard[1] > 1
    if is_sharded and name not in variables and os.environ.get(name, seed) != seed:
        notify(f"{name} is {seed} in the workers, as all shards must agree on it; --seed sets it")
        variables[name] = seed
    return variables


def _assignment(
    request: Request,
    project: Project,
    settings: Settings,
    job: Job,
    told: briefing.Briefing,
    scratch: Path,
) -> Assignment:
    keyword, report_dir = request.flags.keyword, request.flags.report_dir
    # `python -m unittest` and `python -m pytest` find the project's modules in its directory.
    is_in_project = not project.is_pytorch and (
        project.file.directory or project.home == Path.cwd()
    )
    return Assignment(
        task=Task.RUN,
        unit=Unit(""),
        rootdir=str(project.home),
        pytest_args=(
            *settings.pytest_args,
            *told.arguments(scratch),
            *(["-k", keyword] if keyword is not None else []),
        ),
        job=job,
        seed=settings.seed,
        main_args=told.main_args,
        fallback_path=str(project.home) if is_in_project else None,
        slow_tests=told.slow_tests,
        measuring=coverage.measuring(request, settings, scratch),
        reset=settings.reset,
        kept_state=settings.keep_state,
        listed_state=settings.restore_state,
        is_checkout=project.is_pytorch,
        began=time.time(),
        own_directories=(str(scratch), *filter(None, [report_dir and os.path.abspath(report_dir)])),
        why_not_fork=_why_not_fork(settings),
    )


def _why_not_fork(settings: Settings) -> str | None:
    if sys.platform != "linux":
        return "forking is only safe on Linux"
    return None if settings.fork else "forking is turned off"


@dataclass(frozen=True)
class _Builder:
    request: Request
    project: Project
    settings: Settings
    job: Job
    python: interpreter.Interpreter
    notify: Notices
    dropin: DropIn | None
    sharing: Sharing

    def session(self, workers: Workers, interrupts: Interrupts) -> Session:
        request, project, settings = self.request, self.project, self.settings
        jobs = self.sharing.workers
        has_backend = bool(workers.template.backend_module)
        if self.dropin:
            found = discover.in_checkout(request, self.dropin, workers.scratch)
        else:
            # On the server that the files are likely to use, so its imports are paid for once.
            names_one_file = len(request.targets) == 1 and ".py" in request.targets[0]
            layers = self._preloads(project.home).layers(project.default_paths[0], has_backend)
            variables = self._variables(1 if names_one_file else jobs)
            surveyors = replace(
                workers, layers_of=lambda _: layers, variables_of=lambda _: variables
            )
            found = discover.by_survey(
                request, project, settings, surveyors, interrupts, self.notify
            )

        plan = make_plan(request, project, settings, self.job, found, self.notify)
        shards = (
            plan.shards if request.command == "plan" else [plan.shards[request.flags.shard[0] - 1]]
        )
        units = tuple(unit for shard in shards for unit in shard)
        if self.dropin:
            units = self.dropin.launched([unit for shard in plan.shards for unit in shard], units)
        most_jobs, jobs = jobs, max(1, min(jobs, len(units)))
        sharing = request.threads_as_on[1] if request.threads_as_on else jobs

        rootdir = found.suite.rootdir
        preloads = self._preloads(rootdir)

        def layers_of(unit: Unit) -> tuple[Layer, ...]:
            path = Path(os.path.normpath(rootdir / unit.file))
            layers = () if unit.launch.path else preloads.layers(path, has_backend)
            return coverage.certain_layers(layers, workers.template.measuring)

        args = (*workers.template.pytest_args, *found.pytest_args, *found.location_args)
        workers.launcher.pytest_args = args
        directories = found.surveyed.option_directories if found.surveyed else ()
        workers = replace(
            workers,
            template=replace(
                workers.template,
                rootdir=str(rootdir),
                pytest_args=args,
                conftest_directories=directories,
            ),
            layers_of=layers_of,
            leases=self.sharing.leases,
            files=() if self.dropin else tuple(map(found.suite.file_id, found.picks)),
            variables_of=lambda unit: self._variables(sharing, unit.serial and request.runs_tests),
            cold_variables=(("TORCH_SHOW_CPP_STACKTRACES", "1"),) * project.is_pytorch,
        )
        return Session(
            request,
            project,
            settings,
            found,
            plan,
            units,
            workers,
            jobs,
            most_jobs,
            interrupts,
            self.python,
        )

    def _variables(self, workers: int, is_alone: bool = False) -> Variables:
        """What a worker is told about how many run beside it."""
        cores = self.request.threads_as_on[0] if self.request.threads_as_on else usable_cores()
        variables = interpreter.thread_variables(
            self.python.environment, cores, 1 if is_alone else workers
        )
        if self.project.is_pytorch and not is_alone:
            # PyTorch's helpers give each process its share of the card's memory by this.
            variables["NUM_PARALLEL_PROCS"] = str(min(workers, self.sharing.per_device or workers))
        return tuple(variables.items())

    def _preloads(self, top: Path) -> PreloadFinder:
        root = self.project.root
        outside_package = next(
            p for p in (root, *root.parents) if not (p / "__init__.py").is_file()
        )
        search_path = dict.fromkeys([root, outside_package, top, top / "src"])
        return PreloadFinder(self.settings.preload, top, list(search_path))
