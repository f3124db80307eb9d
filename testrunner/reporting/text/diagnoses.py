"""A diagnosis in words."""

from collections.abc import Iterator, Sequence

from testrunner import events
from testrunner.ids import TestId
from testrunner.model.verdicts import Diagnosis, StateChange, Verdict
from testrunner.support.wording import counted

_MOST_STEPS = 10
_ITSELF = "it pollutes itself: it passes once in a process, and fails when it is run again"
_MEANINGS = {
    Verdict.CONSISTENT: "it fails every time, alone too",
    Verdict.FLAKY: "it passes and fails under the same conditions",
    Verdict.ORDER_DEPENDENT: "it passes alone, and fails after other tests",
    Verdict.BRITTLE: "it fails alone, and relies on what other tests leave behind",
    Verdict.INCONCLUSIVE: "there is too little evidence",
    None: "it has not failed",
}


def _verdict_name(diagnosis: Diagnosis) -> str:
    return diagnosis.verdict.value if diagnosis.verdict else "none"


def reason(diagnosis: Diagnosis) -> str:
    text = diagnosis.note or (
        _ITSELF if diagnosis.pollutes_itself else _MEANINGS[diagnosis.verdict]
    )
    return f"{text}, as was found for {diagnosis.shared_with}" if diagnosis.shared_with else text


def in_brief(diagnosis: Diagnosis) -> list[str]:
    """Return the verdict and its culprits, as words for `Output.paragraph`."""
    verdict = f"{_verdict_name(diagnosis)}:"
    if not diagnosis.culprits or diagnosis.pollutes_itself:
        return [verdict, *reason(diagnosis).split()]
    how = "it passes only after" if diagnosis.verdict is Verdict.BRITTLE else "it fails after"
    words = [verdict, how, *_joined(diagnosis.culprits)]
    if diagnosis.is_proved and diagnosis.state:
        return [*words[:-1], f"{words[-1]},", "through", *_joined(diagnosis.state)]
    return words


def _joined(names: Sequence[str]) -> list[str]:
    return [word for name in names for word in ("and", name)][1:]


def findings(diagnosis: Diagnosis, command: str) -> Iterator[str]:
    if diagnosis.evidence and not diagnosis.shared_with:
        yield f"  evidence: {diagnosis.evidence}"
    is_brittle = diagnosis.verdict is Verdict.BRITTLE
    role = "state-setter" if is_brittle else "polluter"
    for culprit in diagnosis.culprits:
        if not TestId.parse(culprit).name:
            how = " (its import)"
        elif culprit in diagnosis.order:
            how = ""
        else:
            how = " (its set-up)"
        yield f"  {role}: {'itself' if diagnosis.pollutes_itself else culprit}{how}"
    if len(diagnosis.culprits) > 1:
        yield "  (these are needed together)"
    if diagnosis.changes:
        yield from (line for change in diagnosis.changes for line in _proved(change, is_brittle))
    else:
        doubt = " (a guess)" if diagnosis.is_state_a_guess else ""
        yield from (f"  state: {state}{doubt}" for state in diagnosis.state)
    yield from (f"  cleaner: {test} (hides it when it runs between)" for test in diagnosis.cleaners)
    if diagnosis.order and not diagnosis.culprits:
        yield f"  the smallest {'passing' if is_brittle else 'failing'} order so far:"
        yield from (f"    {step}" for step in diagnosis.order[:_MOST_STEPS])
        if (rest := len(diagnosis.order) - _MOST_STEPS) > 0:
            yield f"    ... and {counted(rest, 'more step')}"
    if diagnosis.cause:
        yield f"  cause: {diagnosis.cause}"
    if diagnosis.cure:
        yield f"  cure: {diagnosis.cure}"
    if command and not diagnosis.is_renamed:
        purpose = "see it pass" if is_brittle else "see it"
        yield f"  To {purpose if diagnosis.culprits else 'go on'}: {command}"


def particulars(change: StateChange, is_brittle: bool) -> Iterator[tuple[str, str]]:
    if change.before:
        yield "values", f"{change.before} -> {change.after}"
    if change.changed_at:
        caller = f", called from {change.called_at}" if change.called_at else ""
        yield "changed at", change.changed_at + caller
    if change.used_at:
        yield "used at", change.used_at
    advice = "have the test set this up for itself" if is_brittle else change.advice
    if advice:
        yield "to fix", advice


def _proved(change: StateChange, is_brittle: bool) -> Iterator[str]:
    effect = "without it, the test fails" if is_brittle else "put back, the test passes"
    yield f"  state: {change.name} (proved: {effect})"
    yield from (f"    {label}: {text}" for label, text in particulars(change, is_brittle))


def explanation(judged: events.TestJudged) -> Iterator[str]:
    diagnosis = judged.diagnosis
    yield f"Verdict: {_verdict_name(diagnosis)}: {reason(diagnosis)}"
    yield from findings(diagnosis, judged.command)
    if judged.beside:
        yield f"  running beside it: {', '.join(judged.beside)}"


def since(last: events.LastPassed, commit: str) -> str:
    """Say when the test last passed. `commit` is the one at which it fails."""
    if not (last.commit and commit):
        return f"Last passed on {last.date}"
    if last.commit == commit:
        same = ", at this same commit" if last.is_same_tree else ""
        return f"Last passed on {last.date}{same}"
    old, new = last.commit[:12], commit[:12]
    return f"Last passed on {last.date}, at {old}; the commits since: git log {old}..{new}"
