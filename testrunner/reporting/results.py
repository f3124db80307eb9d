"""`results.json`: one entry for each unit and each test."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from testrunner import events
from testrunner.model.results import Author, Leak, Result
from testrunner.reporting.failure_groups import Causes
from testrunner.reporting.leaks import LeakSites, leaks_in
from testrunner.reporting.pass_rates import PassRates
from testrunner.support.codec import to_json
from testrunner.support.disk.files import replacing
from testrunner.support.disk.spool import Key, Spool

SCHEMA = 1
_DIAGNOSIS_FIELDS = (
    "verdict", "culprits", "cleaners", "state", "evidence", "note", "cause", "cure",
)  # fmt: skip
_OPTIONAL_FIELDS = ("machine", "missing", "listed_for", "is_on_host")


class ResultsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._header: dict[str, Any] = {}
        self._started: dict[int, events.UnitStarted] = {}
        self._units: list[dict[str, Any]] = []
        self._merged = 0  # How many of `_units` have been given their shard.
        self._tests = Spool()
        self._judged: dict[Key, dict[str, Any]] = {}
        self._counts: Counter[str] = Counter()
        self._rates = PassRates()
        self._causes = Causes()
        self._sites = LeakSites()
        self._fixture_leaks: set[tuple[str, str]] = set()  # Places and states already written.
        self._last_passed: dict[str, dict[str, str]] = {}

    def __call__(self, event: events.Event) -> None:
        self._rates.take(event)
        self._causes.take(event)
        self._sites.add(leaks_in(event))
        match event:
            case events.RunStarted():
                self._header = {
                    name: getattr(event, name) for name in ("job", "shard", "digest", "seed")
                }
                stated = {"build": event.build, "unaffected_files": event.unaffected}
                self._header.update({name: value for name, value in stated.items() if value})
            case events.ShardMerged(index, runner=runner):
                origin: dict[str, Any] = {"shard": index}
                if runner:
                    origin["runner"] = runner
                for unit_entry in self._units[self._merged :]:
                    unit_entry.update(origin)
                self._merged = len(self._units)
            case events.UnitStarted():
                self._started[event.unit] = event
            case events.TestFinished(unit, _, result):
                entry: Any = {
                    "id": result.id,
                    "duration": result.duration,
                    "outcome": result.outcome,
                    "verdict": None,
                    "culprits": [],
                    "leaks": self._own_leaks(result),
                    "clues": result.clues,
                    "message": result.message,
                    "unit": unit,
                    **{key: value for key in _OPTIONAL_FIELDS if (value := getattr(result, key))},
                }
                self._tests.add(to_json(entry), (unit, result.id))
                self._counts[result.outcome.value] += 1
            case events.TestJudged(unit, test_id, diagnosis):
                self._judged[unit, test_id] = {
                    **{name: getattr(diagnosis, name) for name in _DIAGNOSIS_FIELDS},
                    "proved": diagnosis.is_proved,
                    "changes": diagnosis.changes,
                    "excused": event.is_excused,
                    "command": event.command,
                    "beside": event.beside,
                }
            case events.LastPassed(test_id, commit, date):
                self._last_passed[test_id] = {"commit": commit, "date": date}
            case events.CoverageMeasured(percent):
                self._header["coverage"] = percent
            case events.GateFailed():
                self._header.setdefault("gates", []).append(vars(event))
            case events.UnitFinished():
                start = self._started.pop(event.unit, None)
                how = {
                    name: getattr(start, name, None)
                    for name in ("seed", "serial", "log", "devices")
                }
                self._units.append({**vars(event), **how})
            case events.RunFinished():
                self._write(event)

    def _own_leaks(self, result: Result) -> list[Leak]:
        """Return the leaks to list for a test.

        A fixture's leak is listed only for the first test that has it. A failed test lists all.
        """
        if result.outcome.is_failure:
            return list(result.leaks)
        own = []
        for leak in result.leaks:
            site = (leak.place, leak.state)
            if leak.author is not Author.OWNER and site not in self._fixture_leaks:
                own.append(leak)
            if leak.author is Author.FIXTURE:
                self._fixture_leaks.add(site)
        return own

    def _write(self, end: events.RunFinished) -> None:
        header = {"schema": SCHEMA, **vars(end), **self._header, "counts": self._counts}
        header["leaks"] = [site.entry() for site in self._sites.ranked()]
        header["classes"] = self._rates.entries()
        header.update(missing_operators=self._causes.operators, other_causes=self._causes.others)
        units = ",\n".join(map(to_json, self._units))
        with replacing(self._path) as file:
            file.write(f'{to_json(header)[:-1]},\n"units": [\n{units}\n],\n"tests": [')
            for index, (key, entry) in enumerate(self._tests.drain()):
                if key in self._judged:
                    entry = to_json({**json.loads(entry), **self._judged[key]})
                if key[1] in self._last_passed:
                    entry = to_json({**json.loads(entry), "last_passed": self._last_passed[key[1]]})
                separator = "," if index else ""
                file.write(f"{separator}\n{entry}")
            file.write("\n]}\n")
