"""The suite's test classes, with what they inherit from other files."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from testrunner.audit import suggestions
from testrunner.audit.code_owners import Owners
from testrunner.audit.codebase import Codebase
from testrunner.audit.source import Class, Test
from testrunner.audit.suggestions import Reading, Sign
from testrunner.discovery.suite import Suite
from testrunner.ids import TestId
from testrunner.metadata import Frequency, Hardware, Requirement, parse_frequency, parse_hardware
from testrunner.selection import Job, Traits, decide
from testrunner.support.records import frozen

# Bases from outside the project that are known to bring neither tests nor devices.
_NEUTRAL = re.compile(r"(?:\w+\.)*(?:object|\w*TestCase|TestBase|ABC)")
_MULTI = (Sign.RANKS, Sign.SEVERAL)
# A worker admits a class to a multi-device job only by those of these signs whose text matches.
_WORKERS_SEE = re.compile(r"^[A-Z]|skip_if_lt_x_gpu")


@frozen
class Entry:
    """One test class, or the tests of one file that are outside any class."""

    path: Path
    file: str
    name: str  # Empty for the tests outside any class.
    line: int
    owners: tuple[str, ...]
    tests: tuple[str, ...]
    groups: dict[Traits, int]  # Its tests, counted by their metadata.
    devices: tuple[list[str], list[str]] | None
    reading: Reading
    contradiction: str
    has_some_label: bool
    runs_through: str | None  # The file whose worker runs it.

    @property
    def id(self) -> str:
        return str(TestId(self.file, self.name))

    @property
    def is_classified(self) -> bool:
        return all(traits.hardware for traits in self.groups)

    def is_taken_by(self, job: Job, traits: Traits) -> bool:
        only_for, except_for = self.devices or ([], [])
        names = {job.device_type, "meta" if job.device == "cpu" else "privateuse1"}
        if only_for and names.isdisjoint(only_for):
            return False
        if job.device_type in except_for or not self.runs_through:
            return False
        return not decide(job, traits).left_out

    @property
    def kind(self) -> str:
        return " + ".join(dict.fromkeys(str(t.hardware or "unclassified") for t in self.groups))


class Census:
    def __init__(
        self, suite: Suite, code: Codebase, slow_tests: Collection[tuple[str, str]]
    ) -> None:
        self._suite = suite
        self._code = code
        self._owners = Owners(suite.rootdir)
        self._slow: dict[str, list[str]] = {}
        for owner, method in slow_tests:
            self._slow.setdefault(method, []).append(owner)

    def entries(self, files: Sequence[Path], blocked: Sequence[Path]) -> list[Entry]:
        """`blocked` files run only as far as one of the others imports them."""
        importers = self._importers(files) if blocked else {}
        running = set(files)
        lineages = [
            (path, list(self._lineage(str(path), found, ())))
            for path in sorted({*files, *blocked})
            for found in self._code.module(str(path)).classes.values()
        ]
        for _, (_, *bases) in lineages:
            for base in bases:
                if isinstance(base, Class):
                    base.is_extended = True
        made = []
        for path, lineage in lineages:
            own = lineage[0]
            assert isinstance(own, Class)
            names = [own.name, "*"]
            if own.is_extended:
                names.append("any")
            tops = (importers[key] for name in names if (key := (str(path), name)) in importers)
            made.append(self._entry(path, lineage, path if path in running else next(tops, None)))
        return [entry for entry in made if entry]

    def _importers(self, files: Sequence[Path]) -> dict[tuple[str, str], Path]:
        """Maps an imported file and name to the one of `files` that leads to the import.

        The name is `*` for the whole module, and `any` for any part of it.
        """
        found: dict[tuple[str, str], Path] = {}
        waiting = [(str(file), file) for file in files]
        for file, top in waiting:
            for dotted in self._code.module(file).imports.values():
                for path in self._code.files(dotted, file)[-1:]:
                    name = dotted.rpartition(".")[2]
                    found.setdefault((path, "*" if name == Path(path).stem else name), top)
                    if (path, "any") not in found and os.path.basename(path).startswith("test_"):
                        waiting.append((path, top))
                    found.setdefault((path, "any"), top)
        return found

    def _lineage(self, path: str, found: Class, below: tuple[Class, ...]) -> Iterator[Class | str]:
        """Yields the class and its bases, nearest first. An unreadable base is given by name."""
        yield found
        module = self._code.module(path)
        for written in found.bases:
            first, dot, rest = written.partition(".")
            places = [path]
            name = written
            if written not in module.classes or written == found.name:
                source, _, name = (module.imports.get(first, first) + dot + rest).rpartition(".")
                places = list(self._code.files(source, path)[-1:]) if source else []
            base = self._code.module(places[0]).classes.get(name) if places else None
            if base and not any(base is seen for seen in (found, *below)):
                yield from self._lineage(places[0], base, (found, *below))
            else:
                yield name

    def _entry(self, path: Path, lineage: list[Class | str], through: Path | None) -> Entry | None:
        known = [found for found in lineage if isinstance(found, Class)]
        unknown = [name for name in lineage if isinstance(name, str)]
        own = known[0]
        declared = dict(self._code.module(str(path)).classes[""].declared)
        is_collected = not own.name or own.name.startswith("Test") or "Test" in "".join(unknown)
        signs = {sign: n for n in unknown for sign, n in suggestions.signs_of_base(n).items()}
        tests: dict[str, Test] = {}
        for found in reversed(known):
            declared.update(found.declared)
            signs.update(found.signs)
            tests.update(found.tests)
        if not (tests and (is_collected or own.devices)):
            return None
        by_test = {name: {**signs, **test.signs} for name, test in tests.items()}
        groups = Counter(
            self._traits({**declared, **test.declared}, own, name, by_test[name])
            for name, test in tests.items()
        )
        is_whole = all(map(_NEUTRAL.fullmatch, unknown)) and not own.is_extended
        stated = {n: s for n, s in by_test.items() if "ci_hardware" not in tests[n].declared}
        contradiction = ""
        if declared.get("ci_hardware") and stated:
            if "is_native" in declared:  # PyTorch's attribute has no multi-device kind.
                stated = {
                    n: {k: v for k, v in s.items() if k not in _MULTI} for n, s in stated.items()
                }
            hardware = parse_hardware(declared["ci_hardware"])
            contradiction = suggestions.contradiction(hardware, stated, is_whole)
        return Entry(
            path=path,
            file=self._suite.file_id(path),
            name=own.name,
            line=own.line,
            owners=self._owners.of(path),
            tests=tuple(tests),
            groups=dict(groups),
            devices=own.devices,
            reading=suggestions.read((stated or by_test).values()),
            contradiction=contradiction,
            has_some_label="has_label" in declared or any(traits.hardware for traits in groups),
            runs_through=self._suite.file_id(through) if through else None,
        )

    def _traits(
        self, declared: dict[str, Any], own: Class, test: str, signs: dict[Sign, str]
    ) -> Traits:
        """Works out from the source the traits that a worker would find for the test."""
        written = declared.get("ci_hardware")
        traits = Traits(
            hardware=parse_hardware(written) if written else None,
            frequency=parse_frequency(declared.get("ci_frequency") or "pull"),
            min_devices=declared.get("ci_min_devices"),
        )
        if own.devices and not written:
            traits = replace(traits, hardware=Requirement(Hardware.DEVICE_GENERIC))
        is_slow = "is_slow" in declared or own.name.startswith(tuple(self._slow.get(test, ())))
        if is_slow and not traits.frequency.is_periodic:
            traits = replace(traits, frequency=Frequency.PERIODIC_DAILY)
        is_guessable = not written or ("is_native" in declared and written != Hardware.GENERIC)
        is_several = any(_WORKERS_SEE.search(signs.get(sign, "")) for sign in _MULTI)
        return replace(traits, uses_several_devices=is_guessable and is_several)
