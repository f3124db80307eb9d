"""What the paths that tests touch say about a failure: a collision, or help by a written file."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from testrunner.diagnosis.causes import setting
from testrunner.diagnosis.failure_log import Failure
from testrunner.diagnosis.probes.prober import Prober
from testrunner.diagnosis.trials import Mode, Order
from testrunner.execution.probes import ProbeReport
from testrunner.model.verdicts import Diagnosis, Verdict
from testrunner.protocol.from_worker import PathUsed
from testrunner.protocol.to_worker import Probe

_NOTE = "two workers collide on a path"


def collision(failure: Failure, prober: Prober, flaky: Diagnosis) -> Diagnosis | None:
    """Look for a test in another worker that writes to a path which the victim uses.

    This runs the victim's neighbours again, so nothing else may be running.
    """
    victim = failure.result.id
    rules = prober.setup.template
    own = (x for x in _touching(prober, (victim,)).touched if x.is_read or x.is_written)
    used = {x.path for x in own if _may_have_changed(x, rules.tracing.began)}
    if not used:
        return None
    for unit, tests in failure.neighbours:
        other = replace(prober, unit=unit, tests=tests)
        touches = _touching(other, tests).touched
        for touch in (x for x in touches if x.is_written and x.path in used):
            is_inside = touch.path.startswith(os.path.join(rules.rootdir, ""))
            path = os.path.relpath(touch.path, rules.rootdir) if is_inside else touch.path
            return Diagnosis(
                Verdict.ORDER_DEPENDENT,
                flaky.evidence,
                _NOTE,
                culprits=(touch.test,),
                state=(f"file {path}",),
                is_state_a_guess=True,
                cause=f"{touch.test} writes {path}, and ran at the same time in another worker",
                cure=f"give each test a path of its own, or {setting('serial', [unit.file])}",
            )
    return None


def is_written_only_before(victim: str, prober: Prober, later: Sequence[str]) -> bool:
    """Whether all changed files that it needs are written by tests that precede it under pytest.

    Then pytest would have given it those too, unlike what it or a test after it has left. The tests
    after it are the rest of its file, and the `later` tests of the run.
    """
    order = prober.as_under_pytest()
    began = prober.setup.template.tracing.began
    if victim not in order:
        return False
    before = set(order[: order.index(victim)])
    order = tuple(dict.fromkeys((*order, *later)))
    report = _touching(prober, order, Mode.REFERENCE)
    if not {result.id for result in report.results if not result.ending}.issuperset(later):
        return False
    touches = report.touched
    writers: defaultdict[str, set[str]] = defaultdict(set)
    for touch in touches:
        if touch.is_written or touch.is_appended:
            writers[touch.path].add(touch.test)
    used = [x for x in touches if x.is_read and (x.test in before or x.test == victim)]
    changed = {x.path for x in used if _may_have_changed(x, began) and os.path.isfile(x.path)}
    return bool(changed) and all(writers[path] and writers[path] <= before for path in changed)


def _touching(prober: Prober, tests: Order, mode: Mode = Mode.AS_RUN) -> ProbeReport:
    return prober.reports([tests], mode, Probe("", tells_paths=True))[0]


def _may_have_changed(touch: PathUsed, began: float) -> bool:
    try:
        return touch.is_written or os.stat(touch.path).st_ctime > began
    except OSError:
        return True
