"""Runs tests as one runner of a build: joins the build, and takes over its result."""

import json
import os
import socket
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from hashlib import sha256

from testrunner import events
from testrunner.engine.engine import Engine
from testrunner.engine.ordering import longest_by_history
from testrunner.engine.request import Request
from testrunner.engine.reruns import Reruns
from testrunner.engine.run import Run
from testrunner.engine.shard import run_shard
from testrunner.errors import UsageError
from testrunner.execution.deadline import Step
from testrunner.execution.unit_batch import Policy
from testrunner.fleet.batch import BuildBatch
from testrunner.fleet.connection import DEFAULT_LEASE, Server, checked_lease
from testrunner.fleet.journal import Journal
from testrunner.fleet.link import Link
from testrunner.fleet.messages import (
    SCHEMA,
    WIDEST,
    Entry,
    Header,
    Status,
    Wish,
    escaped,
    pack,
    unpack,
)
from testrunner.fleet.queue import SharedQueue
from testrunner.fleet.stored_build import Record
from testrunner.metadata import Isolation
from testrunner.model.results import ExitCode
from testrunner.model.units import WHOLE, Part, Unit
from testrunner.planning.plan import plan_from
from testrunner.reporting.layout import COVERAGE, COVERAGE_DATA
from testrunner.reporting.merging import Merger
from testrunner.reporting.trust import selecting_arguments
from testrunner.support.codec import to_json
from testrunner.support.source.working_tree import commit_of, describe_tree
from testrunner.support.wording import counted

_GATE = "the build"
_MOST_NAMED = 20


def server_for(request: Request) -> Server:
    """Checks the queue's options before any file is read, so that a mistake shows at once."""
    refused = {
        "--shard": request.sharding.shards > 1,
        "--plan": request.sharding.plan,
        "--lf": request.selection.last_failed,
        "--repeat or --until-failure": request.running.is_repeated,
        "--rerun-disabled-tests": request.running.rerun_disabled_tests,
        "--changed": request.selection.is_by_change,
        "--changed-first": request.selection.changed_first,
    }
    _refuse([option for option, is_given in refused.items() if is_given])
    checked_lease(request.sharding.queue_lease)
    return Server(request.sharding.queue or "", request.sharding.build or "")


def run_in_build(engine: Engine, server: Server) -> ExitCode:
    _refuse_what_needs_one_machine(engine)
    interrupts = engine.pool.interrupts
    server.is_in_a_hurry = lambda: (
        interrupts.count or interrupts.deadline.is_time_to(Step.INTERRUPT_WORKERS)
    )
    with closing(server):
        status = _publish(engine, server)
        hardware = engine.hardware
        link = Link(server, status.lease / 1000, hardware.job.device_count, hardware.wanted)
        try:
            membership = Membership(engine, link)
            run = Run(
                engine, engine.units, is_partial=True, build=server.build, runner=membership.runner
            )
            return run_shard(run, membership=membership)
        finally:
            link.leave()


def _refuse(options: Sequence[str]) -> None:
    if options:
        raise UsageError(f"{options[0]} does not go with --queue")


def _refuse_what_needs_one_machine(engine: Engine) -> None:
    """Refuses what `server_for` could not see: the ini file, the variables and the settings."""
    found = engine.discovered.found
    refused = []
    if found.by_cache:
        refused.append(found.by_cache)
    if found.last_failed:
        refused.append("--lf")
    if engine.profile.briefing.filters.repeats:
        refused.append("--rerun-disabled-tests")
    if any(unit.slot is not None for unit in engine.units):
        refused.append("--dist each")
    if any(unit.isolation is Isolation.NONE for unit in engine.units):
        refused.append("--isolation none")
    _refuse(refused)


def _publish(engine: Engine, server: Server) -> Status:
    """Publishes the plan, unless another runner has. The engine adopts the published one."""
    plan = engine.plan
    lease = engine.request.sharding.queue_lease
    premises = _premises(engine)
    places = {(unit.file, unit.part): place for place, unit in enumerate(plan.shards[0])}
    in_order = (places[unit.file, unit.part] for unit in longest_by_history(engine))
    # With fewer devices than the job has, a file may lack tests, or skip them.
    devices = WIDEST if engine.hardware.found else 1
    postings = []
    for place in dict.fromkeys([*in_order, *places.values()]):
        unit = plan.shards[0][place]
        postings.append(Entry(str(place), place, devices, unit.serial).posted())
    build = {
        "schema": SCHEMA,
        "epoch": os.urandom(8).hex(),
        "header": pack(Header(to_json(plan.document()), premises, engine.profile.needs_tests)),
        "lease": round(1000 * (lease or DEFAULT_LEASE)),
    }
    status = server.call(Status, "publish", build=build, postings=postings)
    server.join_epoch(status.epoch, status.lease / 1000)
    with server.reading("its plan"):
        header = unpack(Header, status.header)
        for name in (name for name in premises if premises[name] != header.premises[name]):
            reason = (
                f"the {name} differ: it has {premises[name]}, "
                f"and the build has {header.premises[name]}"
            )
            server.call(Status, "misfit", reason=escaped(reason))
            raise UsageError(f"this runner cannot join build {server.build}, since {reason}")
        engine.adopt_plan(plan_from(json.loads(header.plan), f"the plan of build {server.build}"))
    if lease and status.lease != build["lease"]:
        engine.notify(f"the lease is {status.lease / 1000:g} s, as the first runner has set it")
    return status


def _premises(engine: Engine) -> dict[str, str]:
    """Returns all that decides which tests there are. Durations only cut and order them."""
    job, home = engine.plan.job, engine.project.home
    files = sorted({(unit.file, unit.select) for unit in engine.plan.shards[0]})
    kinds = ", ".join([*sorted(job.frequencies), *sorted(job.hardware)])
    digest = sha256(to_json(files).encode()).hexdigest()[:8]
    return {
        "commits": commit_of(home) or "none",
        "jobs": f"{job.name} ({kinds})" if kinds else job.name,
        "seeds": str(engine.plan.seed),
        "plans": f"{counted(len(files), 'file')} ({digest})",
        "selections": str(selecting_arguments(Reruns(engine).recipe().pytest_args) or "none"),
        "working trees": describe_tree(home),
    }


class Membership:
    """Takes a runner's units from the build's queue, and sends its events to the server."""

    def __init__(self, engine: Engine, link: Link) -> None:
        self._engine, self._link = engine, link
        launched = defaultdict[tuple[str, Part], list[Unit]](list)
        for unit in engine.units:
            launched[unit.file, unit.part].append(unit)
        units = [launched[unit.file, unit.part] for unit in engine.plan.shards[0]]
        self._queue = SharedQueue(link, units, engine.profile.scratch)
        has_verdicts = engine.settings.retry and not engine.request.is_interactive
        self._journal = Journal(self._queue, has_verdicts)
        self._files: dict[int, str] = {}
        self._wholly_run: dict[str, bool] = {}

    @property
    def runner(self) -> str:
        number = self._link.first.runner
        return f"runner {number} ({socket.gethostname()}:{os.getpid()})" if number else ""

    def __call__(self, event: events.Event) -> None:
        self._journal(event)
        match event:
            case events.UnitStarted(unit, file):
                self._files[unit] = file
                is_whole = event.part == WHOLE and not event.is_piece
                self._wholly_run.setdefault(file, is_whole and not event.is_follow_up)
            case events.UnitGave(unit):
                self._wholly_run[self._files[unit]] = False

    @property
    def whole_files(self) -> set[str]:
        """The files of which this runner has run every test."""
        return {file for file, is_whole in self._wholly_run.items() if is_whole}

    def counts(self, unit: int) -> bool:
        """Whether the results of the unit with this number are the build's."""
        return self._journal.leases[unit] in self._queue.committed

    def execute(self, run: Run, policy: Policy) -> None:
        engine, queue = self._engine, self._queue
        if not self.runner:
            engine.notify(
                f"build {self._link.server.build} has ended, so this is its result and nothing "
                "runs; a new --build id runs the tests again"
            )
        ordered = engine.sessions.first.ordered if engine.sessions else None
        if self.runner and ordered and ordered.has_gate:
            self._journal.promise_conclusion()
        parts = (engine.pool, run.setup, run.units, policy, run.emit)
        run.perform(BuildBatch(*parts, queue, self._journal))

    def conclude(self, run: Run) -> None:
        """Leaves the build, and gives the run the build's exit code as far as that is known."""
        link = self._link
        is_interrupted = run.exit_code is ExitCode.INTERRUPTED
        if run.rejection:
            run.emit(events.GateFailed("the command line", run.rejection))
        data = run.directory / COVERAGE / COVERAGE_DATA
        self._journal.conclude(not is_interrupted, data.read_bytes() if data.is_file() else b"")
        link.wish(Wish(failures=_MOST_NAMED))
        link.leave()
        self._queue.hear()
        news, complaint = self._queue.news, self._queue.trouble
        if is_interrupted:
            if complaint:
                self._engine.notify(complaint)
        elif reason := complaint or self._complaint():
            run.fail(_GATE, reason)
        if news.unfit and not (news.stop or is_interrupted):
            self._engine.notify(
                f"{counted(news.unfit, 'unit')} of the build must wait for a runner with more "
                "devices; `merge --queue` fails if none comes"
            )

    def _complaint(self) -> str:
        news = self._queue.news
        merge = "`merge --queue` writes the build's report"
        if not self.runner:
            try:
                return _listing(f"it has failed; {merge}", _problems_of(self._link.server))
            except UsageError as error:
                return str(error)
        others = [name for name in news.failures if name not in self._journal.failures]
        count = news.failed - len(self._journal.failures)
        return _listing(f"{counted(max(count, len(others)), 'failure')} elsewhere; {merge}", others)


def _problems_of(server: Server) -> list[str]:
    """Returns the build's problems just as `merge` would find them."""
    record = Record(server, server.call(Status, "status"))
    with server.reading("its events"):
        merger = Merger(record.shards, lambda event: None, record.problems, record.expected)
        merger.conclude()
    return [*record.failures[:_MOST_NAMED], *merger.problems]


def _listing(headline: str, lines: Sequence[str]) -> str:
    return "\n".join([f"{headline}:", *lines]) if lines else ""
