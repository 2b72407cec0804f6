"""A progress bar on the terminal, for work that turns out to be long."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rxnc.runtime.control import Control

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.5


def _start(title: str) -> Progress:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,} runs"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    bar.add_task(title, total=None)
    bar.start()
    return bar


@contextmanager
def progress_bar(control: Control, title: str) -> Iterator[None]:
    due = time.monotonic() + _QUIET_SECONDS
    bar: Progress | None = None

    def show(done: int, expected: int | None) -> None:
        nonlocal bar
        if time.monotonic() > due:
            bar = bar or _start(title)
            bar.update(bar.task_ids[0], completed=done, total=expected)

    if sys.stderr is not None and sys.stderr.isatty():
        control.on_progress = show
    try:
        yield
    finally:
        if bar is not None:
            bar.stop()
