"""Files that would start a session only to find that none of their tests is selected."""

from collections import Counter
from collections.abc import Sequence

from testrunner.engine.engine import Engine
from testrunner.execution.whole_suite import WholeSuite
from testrunner.model import WHOLE, Unit
from testrunner.protocol.to_worker import Task
from testrunner.selection import LeftOut

_COLLECTED = (0, 5)  # pytest's exit codes.


def files_without_a_match(engine: Engine, units: Sequence[Unit]) -> dict[str, int]:
    """With the number of their tests. One session collects all files for this, as pytest would.

    An ini file's expression mostly matches in every file, so only a typed one counts.
    """
    request, lead = engine.request, engine.leadership.lead
    if request.only_expected_failures:
        names = engine.known.expectations.names
        return {unit.file: 0 for unit in units if not any(map(names, unit.files))}
    is_typed = request.keyword or any(arg[:2] in ("-k", "-m") for arg in request.pytest_args)
    if not is_typed or lead is None or lead.has_host or len(units) < 3:
        return {}
    setup = engine.setup.assigning(explain=True)
    try:
        whole = WholeSuite(engine.pool, setup, Task.COLLECT, engine.pytests_targets())
    except KeyboardInterrupt:
        return {}  # The run stops by itself.
    if whole.exit_code not in _COLLECTED or whole.broken:
        return {}
    counts, wanted = Counter[str](), set[str]()
    for choice in whole.choices:
        counts[file := choice.scope.partition("::")[0]] += choice.count
        wanted.update([file] * (choice.reason != LeftOut.DESELECTED.value))
    plain = (u.file for u in units if u.part == WHOLE and not (u.select or u.tests))
    return {file: counts[file] for file in plain if counts[file] and file not in wanted}
