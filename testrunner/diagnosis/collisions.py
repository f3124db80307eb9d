"""A test that looked flaky, and in truth met another worker at a path."""

import os
from dataclasses import replace

from testrunner.diagnosis.causes import setting
from testrunner.diagnosis.failures import Failure
from testrunner.diagnosis.prober import Prober
from testrunner.diagnosis.trials import Mode, Order
from testrunner.model import Diagnosis, Verdict
from testrunner.protocol.from_worker import Touched
from testrunner.protocol.to_worker import Probe

_NOTE = "two workers collide on a path"


def collision(failure: Failure, prober: Prober, flaky: Diagnosis) -> Diagnosis | None:
    """Runs the tests that were beside it again, so nothing else may be running."""
    victim, rules = failure.result.id, prober.setup.template
    used = {x.path for x in _touched(prober, (victim,)) if _may_have_changed(x, rules.began)}
    for unit, tests in failure.neighbours if used else ():
        other = replace(prober, unit=unit, tests=tests, unlike={}, imports_all=False)
        for touch in (x for x in _touched(other, tests) if x.is_written and x.path in used):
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


def _touched(prober: Prober, tests: Order) -> list[Touched]:
    return prober.reports([tests], Mode.AS_RUN, Probe("", tells_paths=True))[0].touched


def _may_have_changed(touch: Touched, began: float) -> bool:
    try:
        return touch.is_written or os.stat(touch.path).st_ctime > began
    except OSError:
        return True
