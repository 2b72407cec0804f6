"""Runs of the kernels for rare events, and the account that is kept of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from rxnc.runtime.control import Control
from rxnc.runtime.kernel import Batch, Kernel, Reals, Task
from rxnc.runtime.runs import Runs

T = TypeVar("T")


class DeclinedError(Exception):
    """A method cannot back an answer. The message reads on from the method's name."""


class Found(NamedTuple):
    estimate: float
    spread: float
    """The standard error, as a share of the estimate."""
    ess: float
    freedom: float = math.inf
    """The degrees of freedom of `spread`."""
    is_bound: bool = False
    """Whether it is the probability of an easier event, which is small enough already."""


class Sampler(Protocol):
    name: str

    def refine(self, spread: float) -> Found:
        """Samples on until the spread is no more than this."""


@dataclass
class Ledger:
    """Counts runs against their limit, and hands out fresh streams."""

    control: Control
    most: int
    runs: int = 0
    events: int = 0
    streams: int = 0

    def __post_init__(self) -> None:
        self._memo = self.control.memo()

    def fresh(self, task: Task) -> Task:
        self.streams += 1
        return replace(task, stream=task.stream + (self.streams << 32))

    def afford(self, runs: float) -> None:
        if self.runs + runs > self.most:
            raise DeclinedError("would take more than `max_runs`")

    def take(self, kernel: Kernel, task: Task, count: int, first: int = 0) -> Batch:
        self.afford(count)
        runs = Runs(kernel, task, self.control, gives_up=True)
        runs.skip(first, 0)
        batches = list(runs.take(count))
        self.runs += runs.taken - first
        self.events += sum(int(batch.outcomes["events"].sum()) for batch in batches)
        if self.control.stop_reason:
            raise DeclinedError("was stopped")
        if runs.stopped or not all(batch.finished.all() for batch in batches):
            raise DeclinedError("met runs that did not finish (see `max_steps`)")
        if len(batches) == 1:
            return batches[0]
        outcomes, values, samples = (np.concatenate([b[i] for b in batches]) for i in (1, 2, 3))
        return Batch(first, outcomes, values, samples)

    def step(self, compute: Callable[[], T]) -> T:
        """`compute()`, which must give plain data: a resumed experiment does not do it again."""

        def accounted() -> list[Any]:
            result, refusal = None, None
            try:
                result = compute()
            except DeclinedError as error:
                refusal = str(error)
            return [result, refusal, self.runs, self.events, self.streams]

        result, refusal, self.runs, self.events, self.streams = self._memo.step(accounted)
        if refusal:
            raise DeclinedError(refusal)
        return result  # type: ignore[no-any-return]


def effective_size(weights: Reals) -> float:
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / np.square(scaled).sum())
