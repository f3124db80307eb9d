"""What is known of a unit as a whole, apart from its tests: its errors, and how pytest ended."""

from dataclasses import dataclass, field

from testrunner.execution.accounting.rules import Rules
from testrunner.model.units import Check
from testrunner.protocol import from_worker
from testrunner.support.wording import error_line


@dataclass
class UnitStatus:
    has_selected: bool = False  # The worker has collected the file and selected its tests.
    skipped: str | None = None  # Why the whole file is skipped.
    rejection: str | None = None  # What is wrong with the command line.
    halted: from_worker.Halted | None = None
    restart: from_worker.Restart | None = None
    ended: from_worker.Ended | None = None
    has_left_state: bool = False
    # A change that other tests or a tear-down would have seen, had the file run in one process.
    hidden_change: from_worker.ChangeHidden | None = None
    # Hooks at the session's end would have seen what the unit's tests did.
    is_hidden_from_session_end: bool = False
    is_void: bool = False  # Another worker answers for the tests, so this one's exit is ignored.
    errors: dict[str, None] = field(default_factory=dict)  # An ordered set. Any fails the unit.
    _import_errors: list[str] = field(default_factory=list)

    def take(self, message: from_worker.Message) -> None:
        match message:
            case from_worker.LeftState():
                self.has_left_state = True
            case from_worker.Halted():
                self.halted = message
            case from_worker.ChangeHidden(Check.SESSION):
                self.is_hidden_from_session_end = True
            case from_worker.ChangeHidden():
                self.hidden_change = message
            case from_worker.Problem(text, is_import):
                self.add_error(text)
                if is_import:
                    self._import_errors.append(text)
            case from_worker.Rejected(text):
                self.rejection = text
            case from_worker.FileSkipped(reason):
                self.skipped = reason
            case from_worker.Ended():
                self.ended = message

    def add_error(self, text: str) -> None:
        self.errors[text] = None

    def expect_early_end(self) -> None:
        """Note that the worker has been asked to leave its further tests to another."""
        self.restart = self.restart or from_worker.Restart(None)

    def was_stopped_by_suite(self, in_a_test: bool) -> bool:
        """Whether the suite itself has asked that no further test be run."""
        return bool(self.halted or (self.ended and not in_a_test and not self.restart))

    def settle_import_errors(self, file: str, rules: Rules) -> str:
        """Return all that went wrong before the file was collected.

        If the rules expect that, the file counts as skipped, and not as failed.
        """
        errors = [e for e in self.errors if e in self._import_errors or not self.has_selected]
        if errors and rules.expects_import_error(file):
            self.errors = {e: None for e in self.errors if e not in errors}
            self.skipped = f"its import is expected to fail: {error_line(errors[0])}"
        return "\n\n".join(errors)
