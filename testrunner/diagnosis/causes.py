"""Which of the runner's ways makes a test end unlike under plain pytest, and what undoes that."""

import json
from collections.abc import Callable, Sequence

from testrunner.diagnosis.failure_log import Failure
from testrunner.diagnosis.trials import Lab, Mode, Order, Trial, is_import
from testrunner.ids import TestId
from testrunner.metadata import WITHIN_A_FILE
from testrunner.model.verdicts import Diagnosis

_BY_ITSELF = "have it set up for itself what it needs"
_MOST_STATES = 5


def cause_and_cure(failure: Failure, found: Diagnosis) -> tuple[str, str]:
    culprits = found.culprits
    states = found.state
    file = failure.unit.file
    names = " and ".join(culprits)
    through = f" (through {', '.join(states)})" if states else ""
    if not failure.unit.is_joint and any(TestId.parse(step).file != file for step in culprits):
        what = f"the import of {names}" if all(map(is_import, culprits)) else names
        cause = f"each file has a process of its own, so {what} does not reach it{through}"
        return cause, f"have {file} import or set up for itself what it needs"
    ran = failure.order[: failure.position]
    is_elsewhere = any(not any(_is_within(test, step) for test in ran) for step in culprits)
    whose = f"what {names} leaves" if culprits else "what the other tests leave"
    if failure.was_split and not failure.unit.is_joint and (is_elsewhere or not culprits):
        return f"its file was split, which keeps {whose} from it", setting("keep_whole", [file])
    if is_elsewhere:
        return f"{names} ran in another worker", _BY_ITSELF + through
    if failure.unit.isolation in WITHIN_A_FILE:
        cause = (
            f"each {failure.unit.isolation} has a process of its own, which keeps {whose} from it"
        )
        return f"{cause}{through}", f"isolate: {json.dumps({file: 'file'})}"
    restored = [leak for leak in failure.leaks if leak.restored]
    named = [leak for leak in restored if any(_is_within(leak.scope, step) for step in culprits)]
    earlier = [] if culprits else [x for x in restored if any(_is_within(t, x.scope) for t in ran)]
    if leaks := [leak for leak in named if leak.state in states] or named or earlier:
        undone = list(dict.fromkeys(leak.state for leak in leaks))[:_MOST_STATES]
        cause = f"reset restored {', '.join(undone)} after {leaks[0].scope}"
        return cause, setting("keep_state", undone)
    if not culprits:
        return "it does not share a process with all that it would under pytest", _BY_ITSELF
    if generators := [change.name for change in found.changes if change.is_generator]:
        cause = f"each test has random numbers of its own, whatever {names} has seeded"
        return cause, setting("keep_state", generators)
    return (
        f"reset, or its class's ci_isolation, keeps {whose} from it{through}",
        "run with --no-reset",
    )


def cause_in_the_worker(lab: Lab, order: Order, is_hit: Callable[[Trial], bool]) -> tuple[str, str]:
    """The cause and cure of a hit that comes as under pytest, but not with merely reset off."""
    if is_hit(lab.run([order], Mode.UNWATCHED)[0]):
        return "watching for leaks keeps an object alive", setting("keep_state", ["*"])
    return "its worker is forked from a warm parent", "run with --no-fork"


def setting(name: str, values: Sequence[str]) -> str:
    return f"{name}: {json.dumps(list(values), ensure_ascii=False)}"


def _is_within(test: str, step: str) -> bool:
    return test == step or test.startswith(f"{step}::")
