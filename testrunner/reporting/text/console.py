"""What a person reads: news as the run goes, then the failures, a recap and the totals."""

import heapq
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from testrunner import events
from testrunner.ids import TestId
from testrunner.model.results import ExitCode, Outcome, Result, Status
from testrunner.reporting.command_lines import from_cwd, rerun_line
from testrunner.reporting.failure_groups import Causes
from testrunner.reporting.layout import COVERAGE
from testrunner.reporting.leaks import LeakSites, leaks_in
from testrunner.reporting.pages.summary import UNAFFECTED
from testrunner.reporting.pass_rates import PassRates
from testrunner.reporting.text.diagnoses import reason
from testrunner.reporting.text.failures import Failures
from testrunner.reporting.text.output import Output
from testrunner.reporting.text.progress import FileProgress, tally
from testrunner.reporting.text.recap import by_weight, print_recap
from testrunner.selection import LeftOut
from testrunner.support.wording import counted, duration, first_few

_MOST_FILES_NAMED = 10
_FEW_FILES = 8  # With more files, those that pass get a line only with -v, or in CI.


def _unchanged(command: str) -> str:
    return command


class Console:
    def __init__(
        self,
        output: Output,
        verbosity: int,
        slowest: int | None,
        shows_leaks: bool,
        as_shown: Callable[[str], str] = _unchanged,
    ) -> None:
        """`slowest` is pytest's `--durations`.

        `as_shown` puts back into a command what a report must not hold.
        """
        self._as_shown = as_shown
        self._output = output
        self._progress = output.progress
        self._verbosity = verbosity
        # Where CI kills a job, its log may be all that is left.
        self._is_chatty = verbosity > 0 or (verbosity == 0 and bool(os.environ.get("CI")))
        self._slowest_wanted = slowest
        self._slowest: list[tuple[float, str]] = []
        self._failures = Failures(shows_all=verbosity > 0)
        # A failure is announced with its verdict, and only if it stands.
        self._unjudged: dict[tuple[int, str], str] = {}
        self._retried_failures: dict[str, Result] = {}
        self._left_out: Counter[LeftOut] = Counter()
        self._narrowed_units: set[int] = set()  # Units with tests that they were not to run.
        self._narrowed: set[str] = set()  # The files of those units.
        self._rates = PassRates()
        self._causes = Causes()
        self._warnings = 0
        self._coverage = ""
        self._summary = ""
        self._seeds: dict[int, int] = {}  # By unit, in a merged run.
        self._gates: list[str] = []
        self._leaks = LeakSites() if shows_leaks else None

    def __call__(self, event: events.Event) -> None:
        self._progress(event)
        if self._leaks:
            self._leaks.add(leaks_in(event))
        self._rates.take(event)
        self._causes.take(event)
        match event:
            case events.RunStarted():
                self._run = event
                self._header(event)
                self._output.start_progress()
            case events.Notice(text):
                self._output.line(text, label="note: ", colour="yellow")
            case events.UnitStarted(unit, shards_seed=int(seed)):
                self._seeds[unit] = seed
            case events.UnitSelected(_, left_out):
                self._left_out.update(left_out)
                if any(left_out.values()):
                    self._narrowed_units.add(event.unit)
            case events.UnitLeft(unit):
                self._narrowed_units.add(unit)
            case events.StillRunning(_, subject, seconds, is_quiet):
                quiet = "; it neither prints nor computes" if is_quiet else ""
                self._output.line(
                    f"{subject} ({duration(seconds)}{quiet})",
                    label="still running: ",
                    colour="yellow",
                )
            case events.Sampled() if self._verbosity >= 0:
                self._output.keep_alive()
            case events.TestFinished(unit, file, result):
                self._test_finished(unit, file, result)
            case events.RetryStarted(test_id) if self._is_chatty:
                self._output.line(test_id, label="retrying: ", colour="yellow")
            case events.TestRetried(_, result) if result.outcome.is_failure:
                self._retried_failures.setdefault(result.id, result)
            case events.TestJudged():
                self._test_judged(event)
            case events.UnitFinished():
                self._unit_finished(event)
            case events.LastPassed():
                self._failures.add_history(event, self._run.recipe.machine.get("commit", ""))
            case events.CoverageMeasured(percent):
                pages = from_cwd(os.path.join(self._run.report_dir, COVERAGE), os.getcwd())
                self._coverage = f"Coverage: {percent:g}% ({pages})"
            case events.PluginOutput(text, is_header=True):
                self._output.line(text)
            case events.PluginOutput(text):
                self._summary = text
            case events.GateFailed(gate, reason):
                self._gates.append(gate)
                self._failures.add_error(gate, reason, "")
            case events.RunStopping(reason):
                self._output.line(reason, label="stopping: ", colour="yellow")
            case events.RunFinished():
                self._output.stop_progress()
                self._totals(event, self._closing_details())

    def _header(self, run: events.RunStarted) -> None:
        index, count = run.shard
        if run.merged:
            what = f"build {run.build}" if run.build else f"plan {run.digest}"
            text = f"{counted(run.merged, 'report')} of {run.job} ({what})"
            self._output.line(text, label="Merging ")
            return
        parts = [str(run.job), counted(len(run.estimates), "file"), counted(run.workers, "worker")]
        if count > 1:
            parts.insert(1, f"shard {index} of {count} (plan {run.digest})")
        if run.build:
            parts[1] = f"build {run.build} as {run.runner}" if run.runner else f"build {run.build}"
        if run.job.hardware:
            parts.insert(1, f"only {' and '.join(run.job.hardware)}")
        self._output.line(f"{', '.join(parts)}, seed {run.seed}", label="Running ")
        if count > 1 or run.runner:
            self._output.line(run.repro, label=f"To reproduce this {run.noun} from its report: ")

    def _test_finished(self, unit: int, file: str, result: Result) -> None:
        label = f"{result.outcome.value.upper()} "
        suffix = f" - {result.message}" if result.message else ""
        if result.machine:
            suffix += f" [machine: {result.machine}]"
        if result.outcome.is_failure and self._run.has_verdicts and self._verbosity <= 0:
            self._unjudged[unit, result.id] = f"{result.id} ({result.duration:.2f}s){suffix}"
        elif result.outcome.is_failure or self._verbosity > 0:
            colour = "green" if result.outcome is Outcome.PASSED else "yellow"
            self._output.line(
                f"{result.id} ({result.duration:.2f}s){suffix}",
                label=label,
                colour="red" if result.outcome.is_failure else colour,
            )
        if result.outcome.is_failure:
            target = str(TestId.parse(result.id).with_file(file))
            self._failures.add(unit, result, self._rerun(unit, target))
        if self._slowest_wanted is not None:
            heapq.heappush(self._slowest, (result.duration, result.id))
            if 0 < self._slowest_wanted < len(self._slowest):
                heapq.heappop(self._slowest)

    def _test_judged(self, judged: events.TestJudged) -> None:
        found = self._retried_failures.pop(judged.id, None)
        if found and (judged.unit, judged.id) not in self._failures:
            command = self._rerun(judged.unit, judged.id)
            self._failures.add(judged.unit, found, command, is_first_attempt=False)
        self._failures.judge(replace(judged, command=self._as_shown(judged.command)))
        headline = self._unjudged.pop((judged.unit, judged.id), "")
        if not (verdict := judged.diagnosis.verdict):
            return
        # A verdict that was taken over, or never sought, is no news.
        is_news = judged.seconds > 0 and not judged.diagnosis.shared_with
        if self._verbosity > 0:
            text = f"{judged.id} - {reason(judged.diagnosis)}"
            self._output.line(text, label=f"{verdict.value.upper()} ", colour="yellow")
        elif is_news and headline and not judged.is_excused:
            self._output.line(f"{headline} [{verdict.value}]", label="FAILED ", colour="red")

    def _unit_finished(self, event: events.UnitFinished) -> None:
        self._warnings += event.warnings
        if event.unit in self._narrowed_units:
            self._narrowed.add(event.file)
        if event.error:
            # A shard's own failures say more than that it failed.
            if not (event.is_shards_failure and self._failures.do_any_stand()):
                self._failures.add_error(
                    event.file, event.error, self._rerun(event.unit, event.file)
                )
            first_line = event.error.partition("\n")[0].removesuffix(":")
            self._output.line(f"{event.file} - {first_line}", label="ERROR ", colour="red")
        state = self._progress.files[event.file]
        word, colour = _file_status(state)
        if word == "failed" and self._run.has_verdicts and not state.has_error:
            word, colour = "retry", "yellow"
        was_started = bool(state.seconds)
        total = len(self._progress.files)
        is_news = self._is_chatty or total <= _FEW_FILES or word not in ("ok", "empty")
        if was_started and not state.open_units and is_news and self._verbosity >= 0:
            if self._run.build:
                position = f"[{self._progress.files_done}]"
            else:
                position = f"[{self._progress.files_done:{len(str(total))}}/{total}]"
            what = tally(state.outcomes) or state.skipped or "no tests"
            text = f"{event.file}: {what} ({duration(state.seconds)})"
            self._output.line(text, label=f"{position} {word:<7} ", colour=colour)

    def _rerun(self, unit: int, test_id: str) -> str:
        return self._as_shown(rerun_line(self._run, test_id, self._seeds.get(unit)))

    def _closing_details(self) -> str:
        """Print the details. Return the command for the first failure, or else the whole run."""
        if self._summary:
            self._output.line(f"\n{self._summary}")
        if self._slowest:
            self._output.line(label="\nSlowest tests")
            for seconds, test_id in sorted(self._slowest, reverse=True):
                self._output.line(f"{seconds:8.2f}s  {test_id}")
        if self._leaks:
            self._leaks.print(self._output, shows_all=self._verbosity > 0)
        standing = by_weight(self._failures.print(self._output))
        self._rates.print(self._output)
        self._causes.print(self._output)
        print_recap(standing, self._output)
        whole = self._run.repro if standing and not self._run.build else ""
        return next((failure.command for failure in standing if failure.command), whole)

    def _has_no_tests(self, name: str, file: FileProgress) -> bool:
        """Whether the file has no tests by itself, rather than through the selection."""
        return (
            bool(file.seconds) and _file_status(file)[0] == "empty" and name not in self._narrowed
        )

    def _totals(self, end: events.RunFinished, command: str) -> None:
        files = self._progress.files
        self._output.line()
        if self._left_out.total():
            reasons = ", ".join(
                f"{self._left_out[why]} {why.value}" for why in LeftOut if self._left_out[why]
            )
            total = counted(self._left_out.total(), "test")
            self._output.line(f"{total} left out: {reasons} (list --why)")
        if self._run.unaffected:
            unaffected = counted(self._run.unaffected, "test file")
            self._output.line(f"{unaffected} {UNAFFECTED}")
        if unknown := [name for name, f in files.items() if not f.is_complete and not f.outcomes]:
            names = first_few(unknown, _MOST_FILES_NAMED)
            self._output.line(f"{counted(len(unknown), 'file')} not reached: {names}")
        if idle := sorted(name for name in files if self._has_no_tests(name, files[name])):
            self._output.line(f"{counted(len(idle), 'file')} started no test: {', '.join(idle)}")
        if self._coverage:
            self._output.line(self._coverage)
        warnings = ""
        if self._warnings and not self._summary:  # pytest's summary has the warnings.
            warnings = f" ({counted(self._warnings, 'warning')} in its logs)"
        self._output.line(f"Report: {from_cwd(self._run.report_dir, os.getcwd())}{warnings}")
        if command:
            self._output.line(command, label="Next: ")
        broken = sum(file.has_error for name, file in files.items() if name != events.MERGE)
        failures = self._failures
        outcomes = tally(self._progress.outcomes - failures.excused_outcomes())
        if verdicts := _listed(failures.verdicts(excused=False)):
            outcomes += f" ({verdicts})"
        parts = [outcomes, _listed(failures.verdicts(excused=True))]
        if broken:
            parts.append(f"errors in {counted(broken, 'file')}")
        if self._gates:
            parts.append(f"not accepted by {' and '.join(self._gates)}")
        if end.exit_code is ExitCode.NOTHING_SELECTED:
            word, colour = "NOTHING SELECTED", "yellow"
        else:
            word = end.status.value.upper()
            colour = "green" if end.status is Status.PASSED else "red"
        summary = ", ".join(part for part in parts if part) or "no tests ran"
        self._output.line(
            f"{summary} in {duration(end.duration)}", label=f"{word}: ", colour=colour
        )


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _file_status(file: FileProgress) -> tuple[str, str]:
    if file.has_error or any(outcome.is_failure for outcome in file.outcomes):
        return "failed", "red"
    if not file.is_complete:
        return "stopped", "yellow"
    return ("ok", "green") if file.outcomes else ("empty", "yellow")
