"""Colour, and a live progress bar with the running tests under it."""

import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from testrunner.reporting.text.output import Output, discard_stdout
from testrunner.support.wording import duration

_MOST_RUNNING_SHOWN = 8


class TerminalOutput(Output):
    def __init__(self) -> None:
        super().__init__()
        self._console = Console(highlight=False)
        self._live = Live(
            console=self._console, get_renderable=self._render, transient=True, refresh_per_second=5
        )

    def _print(self, text: str, label: str, colour: str) -> None:
        # The line is not wrapped, so that a command can be copied whole.
        line = Text.assemble((label, f"bold {colour}"), text)
        try:
            self._console.print(line, soft_wrap=True)
        except OSError:
            discard_stdout()

    def start_progress(self) -> None:
        self._live.start(refresh=True)

    def keep_alive(self) -> None:
        """Do nothing, since the moving bar shows that the run is alive."""

    def stop_progress(self) -> None:
        try:
            self._live.stop()
        except OSError:
            discard_stdout()

    def _render(self) -> RenderableType:
        progress = self.progress
        top = Table.grid(padding=(0, 1))
        bar = ProgressBar(total=1, completed=progress.share_done(), width=self._console.width // 5)
        top.add_row(bar, _one_line("  ".join(progress.summary())))
        # The activities are copied, since this runs on rich's thread.
        active = sorted(progress.active.copy().values(), key=lambda activity: activity.since)
        now = time.monotonic()
        rows = [f"{duration(now - a.since):>7}  {a.subject}" for a in active[:_MOST_RUNNING_SHOWN]]
        if len(active) > len(rows):
            rows.append(f"{'':7}  and {len(active) - len(rows)} more")
        return Group(top, *map(_one_line, rows))


def _one_line(text: str) -> Text:
    return Text(text, no_wrap=True, overflow="ellipsis")
