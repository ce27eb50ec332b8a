"""Progress on standard error: bars on a terminal, and otherwise an occasional line."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

lazy from rich.console import Console
lazy from rich.progress import Progress

from mixtura.runtime import progress

_FIRST_INTERVAL = 5.0  # seconds; it doubles after each line
_MAX_INTERVAL = 120.0


@contextmanager
def show_progress() -> Iterator[None]:
    """Show the stages that run in this context."""
    with _draw_bars() if sys.stderr.isatty() else _print_lines() as listener, progress.listening(listener):
        yield


@contextmanager
def _draw_bars() -> Iterator[progress.Listener]:
    bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)

    @contextmanager
    def draw_stage(description: str, total: float | None) -> Iterator[progress.Advance]:
        task = bars.add_task(description, total=total)
        try:
            yield lambda steps: bars.advance(task, steps)
        finally:
            bars.remove_task(task)

    with bars:
        yield draw_stage


@dataclass(eq=False)
class _Stage:
    description: str
    total: float | None
    completed: float = 0

    def __str__(self) -> str:
        return f"{self.description} {self.completed / self.total:.0%}" if self.total else self.description


@contextmanager
def _print_lines() -> Iterator[progress.Listener]:
    """A thread prints, since one step of a stage can outlast an interval."""
    stages: list[_Stage] = []
    lock = threading.Lock()
    finished = threading.Event()
    start_time = time.monotonic()

    @contextmanager
    def track_stage(description: str, total: float | None) -> Iterator[progress.Advance]:
        stage = _Stage(description, total)

        def advance(steps: float) -> None:
            with lock:
                stage.completed += steps

        stages.append(stage)
        try:
            yield advance
        finally:
            stages.remove(stage)

    def print_stages() -> None:
        interval = _FIRST_INTERVAL
        while not finished.wait(interval):
            status = "; ".join(map(str, stages.copy())) or "Working"
            print(f"[{time.monotonic() - start_time:.0f} s] {status}", file=sys.stderr, flush=True)
            interval = min(2 * interval, _MAX_INTERVAL)

    printer = threading.Thread(target=print_stages, daemon=True)
    printer.start()
    try:
        yield track_stage
    finally:
        finished.set()
        printer.join()
