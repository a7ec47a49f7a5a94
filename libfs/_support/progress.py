"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

_QUIET_SECONDS = 0.5
_LOG_SECONDS = 10.0


class Progress(AbstractContextManager["Progress"]):
    """With `show=None`, progress appears in a terminal only. Work that ends at once shows nothing."""

    def __init__(self, title: str, total: int, unit: str, show: bool | None) -> None:
        self.title, self.total, self.unit = title, total, unit
        self.terminal = sys.stderr is not None and sys.stderr.isatty()
        self.show = self.terminal if show is None else show
        self.done = self.worked = 0
        self.started = self.shown = time.monotonic()
        self.bar: Bar | None = None

    def restart_clock(self) -> None:
        self.started = time.monotonic()

    def advance(self, count: int, *, free: bool = False) -> None:
        """Items that came `free`, from a cache, do not count towards the rate."""
        self.done += count
        self.worked += 0 if free else count
        if self.show and time.monotonic() - self.shown > (_QUIET_SECONDS if self.terminal else _LOG_SECONDS):
            self._draw()

    def __exit__(self, *_error: object) -> None:
        if self.bar is not None:
            self.bar.stop()

    def _draw(self) -> None:
        self.shown = time.monotonic()
        rate = (self.worked or self.done) / (self.shown - self.started)
        left = timedelta(seconds=round((self.total - self.done) / rate)) if rate else "unknown time"
        status = f"{self.done:,}/{self.total:,} {self.unit}, {rate:,.1f}/s, {left} left"
        if not self.terminal:
            print(f"{self.title}: {status}", file=sys.stderr)
            return
        if self.bar is None:
            from rich import console, progress

            columns = (progress.TextColumn(self.title, markup=False), progress.BarColumn(), "{task.description}")
            stderr = console.Console(stderr=True)
            self.bar = progress.Progress(*columns, console=stderr, transient=True, redirect_stdout=False)
            self.bar.add_task(status, total=self.total)
            self.bar.start()
        self.bar.update(self.bar.task_ids[0], description=status, completed=self.done)
