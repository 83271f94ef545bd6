"""Progress on standard error: a bar in a terminal, an occasional line in a log file."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from mirrorlab.training import distributed

SECONDS_BETWEEN_LINES = 20


def clock_time(seconds: float) -> str:
    minutes, seconds = divmod(round(max(seconds, 0)), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}" if minutes >= 60 else f"{minutes}:{seconds:02d}"


class Meter:
    def __init__(self, title: str, bar: Progress | None, quiet: bool) -> None:
        self.title = title
        self.bar = bar
        self.quiet = quiet
        self.task = bar.add_task(title, total=None, status="") if bar is not None else None
        self.first: tuple[float, int] | None = None
        self.printed = time.monotonic()

    def show(self, done: int, total: int | None, note: str = "") -> None:
        now = time.monotonic()
        started, done_then = self.first = self.first or (now, done)
        status = f"{done}/{total or '?'}"
        if total and done > done_then:
            status += f", {clock_time((total - done) * (now - started) / (done - done_then))} left"
        status = f"{status}  {note}".rstrip()
        if self.bar is not None and self.task is not None:
            self.bar.update(self.task, completed=done, total=total, status=status)
        elif not self.quiet and now - self.printed > SECONDS_BETWEEN_LINES:
            self.printed = now
            print(f"{self.title}: {status}", file=sys.stderr, flush=True)


@contextmanager
def meter(title: str, quiet: bool) -> Iterator[Meter]:
    console = Console(stderr=True)
    quiet = quiet or not distributed.is_main_process()
    if quiet or not console.is_terminal:
        yield Meter(title, None, quiet)
        return
    columns = TextColumn("{task.description:<9}"), BarColumn(24), TextColumn("{task.fields[status]}", markup=False)
    with Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False, transient=True) as bar:
        yield Meter(title, bar, quiet)


@dataclass(frozen=True)
class Clock:
    """Seconds spent on a job, in this process and those before it."""

    zero: float
    budget: float | None

    @property
    def spent(self) -> float:
        return time.monotonic() - self.zero

    @property
    def left(self) -> float | None:
        return None if self.budget is None else self.budget - self.spent
