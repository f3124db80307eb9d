"""Names the state behind a dependence: the least whose return makes a test end as it does alone."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from testrunner.diagnosis.trials import Lab, Mode, Order, Stopped, Trace, Trial, is_import
from testrunner.model.verdicts import Diagnosis, StateChange, Tier
from testrunner.protocol.to_worker import Proof
from testrunner.support.fewest import Group, fewest

_MOST_GUESSES = 3
_ATTEMPTS = 10


class Prover:
    def __init__(self, lab: Lab, mode: Mode, culprits: Order, alone: Trial, repeats: int) -> None:
        """`repeats` is how often an unsteady effect has to stay away for a state to be proved."""
        self._lab = lab
        self._mode = mode
        self._culprits = culprits
        self._proof = Proof(tuple(filter(is_import, culprits)), alone.signature, repeats)
        self._changes: dict[str, StateChange] = {}
        self._traced: Group = ()

    def explain(self, found: Diagnosis, traces: Sequence[Trace]) -> Diagnosis:
        """`traces` are those of a trial after the culprits."""
        leaks = tuple(dict.fromkeys(trace.state for trace in traces if trace.is_leak))
        proved = None
        with suppress(Stopped):
            imports = {trace.state for trace in traces if trace.is_import}
            proved = self._prove(tuple(state for state in leaks if state not in imports))
            if proved and proved != self._traced:
                self._witness(only=proved, finds_lines=True)
        if proved:
            changes = tuple(self._changes.get(name, StateChange(name)) for name in proved)
            return replace(found, state=proved, is_proved=True, changes=changes)
        guesses = leaks or self._guesses(traces)
        return replace(found, state=guesses[:_MOST_GUESSES], is_state_a_guess=bool(guesses))

    def _prove(self, leaks: Group) -> Group | None:
        # Leaks that the run has seen can be tried without a walk of the heap.
        if len(leaks) == 1 and self._works(leaks, finds_lines=True):
            return leaks
        if len(leaks) > 1 and (proved := fewest([leaks], self._works, attempts=1)):
            return proved
        trial = self._witness()
        if trial.proved and (
            self._works(trial.proved, finds_lines=True) or self._works(trial.proved)
        ):
            return trial.proved
        usable = [change for change in trial.changes if change.can_restore]
        has_files = any(change.tier == Tier.FILE for change in usable)
        if trial.proved == () and not has_files:
            usable = []  # Forks have tried all but the files.
        # Files come first, and then the other tiers in their order.
        usable.sort(key=lambda change: (change.tier != Tier.FILE, change.tier))
        tiers = [_names(tier) for _, tier in groupby(usable, lambda change: change.tier)]
        return fewest(tiers, self._works, _ATTEMPTS)

    def _works(self, names: Group, finds_lines: bool = False) -> bool:
        """Whether the victim ends as it does alone, in a fresh worker that puts these states back.

        For the likely answer, the same run can find the lines that have changed them.
        """
        trials = (self._witness(names, finds_lines) for _ in range(self._proof.repeats))
        return all(
            trial.signature == self._proof.signature and bool(trial.changes) for trial in trials
        )

    def _witness(self, only: Group = (), finds_lines: bool = False) -> Trial:
        proof = replace(self._proof, only=only, finds_lines=finds_lines)
        self._traced = only if finds_lines else ()
        trial = self._lab.witness(self._culprits, self._mode, proof)
        self._changes.update((change.name, change) for change in trial.changes)
        return trial

    def _guesses(self, traces: Sequence[Trace]) -> Group:
        """The states that could not be put back, and so were not ruled out."""
        near = (change for change in self._changes.values() if change.tier < Tier.FILE)
        unwalked = (t.state for t in traces if t.step in self._culprits and t.is_warning)
        return _names(change for change in near if not change.can_restore) or tuple(unwalked)


def _names(changes: Iterable[StateChange]) -> Group:
    return tuple(change.name for change in changes)
