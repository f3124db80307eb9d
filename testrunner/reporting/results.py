"""`results.json`: one entry for each unit and each test."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from testrunner import events
from testrunner.model import Author, Leak, Result
from testrunner.reporting.failure_groups import Causes
from testrunner.reporting.leaks import LeakSites, leaks_in
from testrunner.reporting.pass_rates import PassRates
from testrunner.support.codec import to_json
from testrunner.support.disk.files import replacing
from testrunner.support.disk.spool import Key, Spool

SCHEMA = 1
_OF_A_DIAGNOSIS = ("verdict", "culprits", "cleaners", "state", "evidence", "note", "cause", "cure")
_IF_ANY = ("machine", "missing", "listed_for", "is_on_host")


class ResultsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._header: dict[str, Any] = {}
        self._started: dict[int, events.UnitStarted] = {}
        self._units: list[dict[str, Any]] = []
        self._merged = 0  # Of those.
        self._tests = Spool()
        self._judged: dict[Key, dict[str, Any]] = {}
        self._counts: Counter[str] = Counter()
        self._rates, self._causes = PassRates(), Causes()
        self._sites = LeakSites()
        self._told: set[tuple[str, str]] = set()  # The places and states of fixtures' leaks.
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
                who = {"shard": index, **({"runner": runner} if runner else {})}
                for unit_entry in self._units[self._merged :]:
                    unit_entry.update(who)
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
                    **{name: value for name in _IF_ANY if (value := getattr(result, name))},
                }
                self._tests.add(to_json(entry), (unit, result.id))
                self._counts[result.outcome.value] += 1
            case events.TestJudged(unit, test_id, diagnosis):
                self._judged[unit, test_id] = {
                    **{name: getattr(diagnosis, name) for name in _OF_A_DIAGNOSIS},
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
        """Of those that each test of a fixture would have, only the first; unless they fail it."""
        if result.outcome.is_failure:
            return list(result.leaks)
        own = []
        for leak in result.leaks:
            if leak.author is not Author.OWNER and (leak.place, leak.state) not in self._told:
                own.append(leak)
            if leak.author is Author.FIXTURE:
                self._told.add((leak.place, leak.state))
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
                file.write(f"{',' * bool(index)}\n{entry}")
            file.write("\n]}\n")
