"""What the plugin is told: which tests to leave out, to skip or to repeat."""

from dataclasses import field
from pathlib import Path

from testrunner.support.codec import to_json
from testrunner.support.records import frozen

OPTION = "--testrunner-filters"


@frozen
class Filters:
    classifications: tuple[str, ...] = ()
    multigpu: bool | None = None
    min_gpus: int = 0
    periodic_only: bool = False
    disabled: dict[str, tuple[str, tuple[str, ...]]] = field(default_factory=dict)
    lists_by_prefix: bool = False  # An entry also stands for longer names, as torch has it.
    # If set, only the disabled tests run. The counts are for an ordinary and a distributed file.
    repeats: tuple[int, int] | None = None

    @property
    def narrows(self) -> bool:
        return Filters(disabled=self.disabled, lists_by_prefix=self.lists_by_prefix) != self

    def arguments(self, path: Path) -> tuple[str, ...]:
        """Writes the filters to `path` and returns pytest's arguments. A later such option wins."""
        path.write_text(to_json(self))
        return "-p", "testrunner.pytorch.plugin", f"{OPTION}={path}"
