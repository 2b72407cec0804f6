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
LEAST_PROBABILITY = 1e-100
_ROUGH_SPREAD, _NEGLIGIBLE = 0.25, 1e-3


class DeclinedError(Exception):
    """A method cannot back an answer. The message reads on from the method's name."""


class StalledError(DeclinedError):
    """It did not get to the event at all."""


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
                refusal = [str(error), isinstance(error, StalledError)]
            return [result, refusal, self.runs, self.events, self.streams]

        result, refusal, self.runs, self.events, self.streams = self._memo.step(accounted)
        if refusal:
            raise (StalledError if refusal[1] else DeclinedError)(refusal[0])
        return result  # type: ignore[no-any-return]


def refine_parts(
    refine: Callable[[int, float, float], Found], count: int, floor: float, spread: float
) -> list[Found]:
    """So that their sum has this spread. `refine` takes a part's place, the probability below
    which a bound will do, and a spread."""
    least = max(floor / count, LEAST_PROBABILITY)
    if count == 1:
        return [refine(0, least, spread)]
    rough: list[Found] = []
    total = 0.0
    for place in range(count):
        rough.append(refine(place, max(total * _NEGLIGIBLE, least), _ROUGH_SPREAD))
        total += rough[-1].estimate
    # Variances in proportion to the parts' shares add up to the one that is wanted.
    spreads = (min(0.9 * spread * math.sqrt(total / x.estimate), _ROUGH_SPREAD) for x in rough)
    return [refine(place, least, x) for place, x in enumerate(spreads)]


def effective_size(weights: Reals) -> float:
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / np.square(scaled).sum())
