"""What governs one experiment from outside: where it runs, for how long, and who is watching."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from rxnc.runtime.executor import Executor, Threads


@dataclass
class Control:
    seed: int
    executor: Executor = field(default_factory=Threads)
    deadline: float = math.inf
    """On the clock of `time.monotonic`."""
    is_interrupted: bool = False
    on_progress: Callable[[int, int | None], None] | None = None
    """Told often how many runs are done, and how many there will be at most, if that is known."""

    @property
    def stop_reason(self) -> str | None:
        if self.is_interrupted:
            return "interrupted"
        return "time limit" if time.monotonic() > self.deadline else None
