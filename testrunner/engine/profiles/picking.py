"""Picks the files of a PyTorch checkout: as its script has answered, or else by stored lists."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from testrunner.discovery.suite import Picks, Target, excluded, pick
from testrunner.engine.request import Request
from testrunner.errors import UsageError
from testrunner.protocol.with_script import SCRIPT, Answer, Ranked
from testrunner.pytorch import ci_variables, ranking
from testrunner.pytorch.checkout import Checkout
from testrunner.pytorch.choice import Chooser
from testrunner.pytorch.installed_torch import InstalledTorch
from testrunner.pytorch.script_options import UpstreamOptions
from testrunner.settings.checkout_lists import CheckoutLists
from testrunner.support.notices import Notices
from testrunner.support.wording import first_few

_MOST_NAMED = 8
_TD_RESULTS = ".additional_ci_files/td_results.json"


@dataclass(eq=False)
class Picker:
    _request: Request
    _ignored: Sequence[str]  # This is the setting `exclude`.
    _checkout: Checkout
    _answer: Answer | None
    _lists: CheckoutLists
    _torch: InstalledTorch
    _notify: Notices

    def __post_init__(self) -> None:
        self._options = self._request.upstream
        self.kept: list[Ranked] = []  # Target determination keeps these and drops the rest.
        self.dropped: list[Ranked] = []

    def pick(self, targets: Sequence[Target]) -> Picks:
        suite, request = self._checkout.suite, self._request
        picks = pick(suite, targets, request.selection.include, (), self._ignored)
        inner = {suite.name(file): select for file, select in picks.items()}
        by_path = {suite.name(target.path) for target in targets}
        named = set(inner) if request.selection.include else by_path
        wanted = [name.partition(".")[0] for name in os.getenv("TESTS_TO_INCLUDE", "").split()]
        if wanted and not by_path:
            if lost := sorted(named.difference(wanted)):
                self._notify(f"Excluding {', '.join(lost)} as it is not in TESTS_TO_INCLUDE")
            inner = {
                n: inner.get(n, ()) for n in wanted if n in named or not request.selection.include
            }
            named = set(inner)
        names = [n for n in inner if n in named or n not in self._checkout.only_if_named]
        unwanted = set(map(suite.name, excluded(suite, request.selection.exclude)))
        if stated := sorted(named & unwanted):
            self._notify(f"Excluding {', '.join(stated)} by -x")
        if self._answer:
            names = self._as_answered(self._answer, names, named, unwanted)
        else:
            names = self._as_listed(names, named, by_path, unwanted, bool(wanted or by_path))
        return {suite.by_name.get(n, suite.root / f"{n}.py"): inner.get(n, ()) for n in names}

    def _as_answered(
        self, answer: Answer, names: list[str], named: set[str], unwanted: set[str]
    ) -> list[str]:
        tests, selected = set(answer.tests), set(answer.selected)
        spared = [name for name in names if name in answer.gated or name not in tests]
        # An option such as --mps brings in files that were not asked for.
        brought = selected - set(answer.asked)
        chosen = sorted({*selected.intersection(names), *spared, *brought} - unwanted)
        if answer.remarks:
            self._notify(f"{SCRIPT} says: {first_few(answer.remarks, _MOST_NAMED)}")
        if dropped := sorted(named - unwanted - set(chosen)):
            names_shown = first_few(dropped, _MOST_NAMED)
            self._notify(f"Excluding {names_shown} as {SCRIPT} does with these options")
        # For the options of a later version, the shipped groups stand in.
        lacking = UpstreamOptions(self._request.upstream.switches.difference(answer.taken))
        chosen = Chooser(lacking, self._lists, self._torch, self._notify).by_options(chosen, named)
        whole = [Ranked(name) for name in chosen if name not in selected]
        scores: list[Ranked] = []
        with suppress(UsageError):  # They only order the files, since the script has cut them.
            scores = self._scores() or []
        kept, cut = ranking.cut_by_script(chosen, (*answer.shares, *whole), scores)
        self.kept, self.dropped = kept, cut
        if cut:
            self._notify(f"Running {len(kept)} of {len(kept) + len(cut)} entries based on TD")
        return list(dict.fromkeys(entry.test_file for entry in kept))

    def _as_listed(
        self,
        names: list[str],
        named: set[str],
        by_path: set[str],
        unwanted: set[str],
        is_asked_for: bool,
    ) -> list[str]:
        chooser = Chooser(self._options, self._lists, self._torch, self._notify)
        names = [name for name in chooser.by_options(names, named) if name not in unwanted]
        names = chooser.by_lists(names, named, by_path, unwanted)
        if unknown := [name for name in names if name in self._lists.unknown_handlers]:
            self._notify(
                f"run as ordinary serial files, without their handlers: {', '.join(unknown)}"
            )
        scores = self._scores()
        self.kept = ranking.rank(names, scores or ())
        if "--enable-td" in self._options or ci_variables.uses_target_determination(self._lists):
            if scores is not None and not is_asked_for:
                self.kept, self.dropped = ranking.top(self.kept)
                self._notify("Running 25% of tests based on TD")
            else:
                cause = f"there is no {_TD_RESULTS}" if scores is None else "the files are named"
                self._notify(f"target determination is off, since {cause}")
        return list(dict.fromkeys(entry.test_file for entry in self.kept))

    def _scores(self) -> list[Ranked] | None:
        path = self._checkout.suite.root.parent / _TD_RESULTS
        return ranking.read_scores(str(path)) if path.is_file() else None
