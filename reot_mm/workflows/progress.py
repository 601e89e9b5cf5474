"""Shows how far a long job is, on standard error."""

import math
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.progress import track

from reot_mm.checks import Step, logged
from reot_mm.errors import FileFault
from reot_mm.tasks.predictor import Reporter

REPORTS_IN_A_LOG = 5
WORTH_REPORTING = 50  # inputs


def plain_console(stderr: bool = False) -> Console:
    """Users' text stays text."""
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False, soft_wrap=True)


def with_bar(steps: Iterable[Step], total: int) -> Iterable[Step]:
    console = plain_console(stderr=True)
    if console.is_terminal or console.is_jupyter:
        return track(steps, "Reading the images", total, console=console, transient=True)
    return logged(steps, total, console.print)


class TerminalReporter(Reporter):
    """Names each input that is skipped, and goes on."""

    def __init__(self) -> None:
        self.console = plain_console(stderr=True)

    def skipped(self, error: Exception) -> None:
        self.console.print(f"Skipped: {error}")

    def ignored(self, files: Sequence[str]) -> None:
        for path in files:
            self.skipped(FileFault(f"{path} is not a known kind of image."))

    def progress(self, inputs: Iterable[Step], total: int) -> Iterator[Step]:
        if self.console.is_terminal:
            yield from track(inputs, "Predicting", total, console=self.console)
            return
        step = max(WORTH_REPORTING, math.ceil(total / REPORTS_IN_A_LOG))
        for done, each in enumerate(inputs):  # a log shows no bar
            if done and done % step == 0:
                self.console.print(f"{done / total:.0%} of {total:,}")
            yield each
