"""What trials have shown about a failure: its verdict, its culprits and their state."""

from enum import Enum, IntEnum

from testrunner.support.records import frozen


class Verdict(str, Enum):
    """What running a failed test again has shown."""

    CONSISTENT = "consistent"
    FLAKY = "flaky"
    ORDER_DEPENDENT = "order-dependent"
    BRITTLE = "brittle"
    INCONCLUSIVE = "inconclusive"


class Tier(IntEnum):
    """Kinds of state, in the order of suspicion."""

    NAMED = 0
    OWN = 1  # An object of the project or of its tests.
    FILE = 2
    LIBRARY = 3
    IMPORT = 4


@frozen
class StateChange:
    """What a culprit has done to one piece of state. Each place is a file and a line."""

    name: str
    before: str = ""
    after: str = ""
    advice: str = ""
    changed_at: str = ""
    called_at: str = ""  # The calling line in the test, if the change was made further in.
    used_at: str = ""  # Where the victim uses the state.
    tier: Tier = Tier.NAMED
    can_restore: bool = True
    is_patch: bool = False  # The state was a function or a class.
    is_generator: bool = False  # The state is a random number generator.


@frozen
class Diagnosis:
    verdict: Verdict | None  # None if the test could not be made to fail.
    evidence: str = ""  # As in "failed 0/5 alone, 5/5 after 41 tests".
    note: str = ""
    culprits: tuple[str, ...] = ()
    cleaners: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    is_state_a_guess: bool = False  # The state has changed, but that may have no effect.
    is_proved: bool = False  # With `state` put back, the test ends as it does alone.
    changes: tuple[StateChange, ...] = ()  # The details of each entry of `state`.
    # The fewest tests and imports known to make it fail, or to make a brittle test pass.
    order: tuple[str, ...] = ()
    reset: bool = True  # Whether `order` has its effect with reset on.
    probes: int = 0
    is_cut_short: bool = False
    # The runner caused it: the test passes as plain pytest would run it.
    is_own_doing: bool = False
    cause: str = ""  # What the runner did.
    cure: str = ""
    is_renamed: bool = False  # Its id changes with each collection.
    pollutes_itself: bool = False  # It is its own culprit.
    has_passed_as_run: bool = False  # It is inconclusive, but has passed a replay.
    shared_with: str = ""  # The test whose diagnosis was found to hold for this one too.
