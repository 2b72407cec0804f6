"""Many starts of a method, in groups, until enough of them agree."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from rxnc.runtime.control import Control
from rxnc.runtime.fitting import searches
from rxnc.runtime.fitting.descent import DESCENTS, Ends, Goal
from rxnc.runtime.fitting.objective import Objective
from rxnc.runtime.kernel import Reals

AGREEMENT = 0.1
"""A start has reached the best value if it ends this near to it."""
ENOUGH_AGREE = 4
_GROUP = 64
_MOST_GROUPS = 16
_DRAWS = 8
"""Each start is the best of so many random points."""
_MOST_STARTS = 2048
_WORK = 1e8
"""Evaluations times parameters times measurements, after which no more starts are chosen."""


@dataclass(frozen=True)
class Strategy:
    search: str | None = None
    """One of `SEARCHES`. Without one, starts are random points."""
    descent: str | None = "trust_region"
    starts: int | None = None
    evaluations: int | None = None
    """The most for one start: points of its search, or else steps of its descent."""
    margin: float = 0.0
    """How far above the best value a start's end is still of interest."""

    @property
    def name(self) -> str:
        return " + ".join(filter(None, [self.search, self.descent]))


def agreeing(values: Reals) -> int:
    return int(np.sum(values < values.min() + AGREEMENT))


def _drawn(objective: Objective, count: int, rng: np.random.Generator, control: Control) -> Reals:
    points = rng.random((count, _DRAWS, len(objective.coordinates.lo)))
    values = objective.values(points.reshape(count * _DRAWS, -1), control).reshape(count, _DRAWS)
    return np.asarray(points[np.arange(count), values.argmin(1)])


def _group(
    objective: Objective,
    strategy: Strategy,
    guesses: Reals,
    best: float,
    numbers: range,
    control: Control,
) -> Ends:
    """The starts with these numbers."""
    rng, dimensions = np.random.default_rng([control.seed, numbers.start]), guesses.shape[1]
    goal, spent = Goal(margin=strategy.margin, best=best), 0
    if strategy.search:
        budget = strategy.evaluations or 2000 * dimensions
        function = functools.partial(objective.values, control=control)
        found = searches.minimize(strategy.search, function, dimensions, budget, rng, control)
        starts, spent = found.point[None], found.evaluations
        if not strategy.descent:
            return Ends(starts, np.array([found.value]), np.array([False]), np.array([spent]))
    else:
        starts, guesses = _drawn(objective, len(numbers), rng, control), guesses[numbers.start :]
        guesses = guesses[np.isfinite(objective.values(guesses, control))][: len(starts)]
        starts[: len(guesses)] = guesses
        goal = replace(goal, iterations=strategy.evaluations or goal.iterations)
    ends = DESCENTS[str(strategy.descent)](objective, starts, goal, control)
    return ends._replace(evaluations=ends.evaluations + spent)


def _next_total(objective: Objective, strategy: Strategy, ends: Ends | None) -> int:
    """How many starts there should be after the next round."""
    done, dimensions = 0 if ends is None else len(ends.values), len(objective.coordinates.lo)
    if strategy.search:
        return min(
            strategy.starts or (1 if strategy.search == "direct" else 2), done + _MOST_GROUPS
        )
    if strategy.starts:
        return min(strategy.starts, done + _GROUP * _MOST_GROUPS)
    if ends is None:
        return _GROUP
    work = int(ends.evaluations.sum()) * dimensions * objective.likelihood.measurements
    is_settled = agreeing(ends.values) >= ENOUGH_AGREE and done >= 16 * dimensions
    if is_settled or work > _WORK / 2:
        return done
    return min(2 * done, _MOST_STARTS)


def multistart(objective: Objective, strategy: Strategy, guesses: Reals, control: Control) -> Ends:
    """The first starts are the `guesses`. The groups do not depend on the number of workers."""
    memo, size = control.memo(), 1 if strategy.search else _GROUP

    def more(done: int, total: int, best: float) -> list[Reals]:
        groups = [range(first, min(first + size, total)) for first in range(done, total, size)]
        run = functools.partial(_group, objective, strategy, guesses, best)
        return list(Ends.joined(control.map(run, groups)))

    ends, done, best = None, 0, math.inf
    while (total := _next_total(objective, strategy, ends)) > done:
        added = memo.step(functools.partial(more, done, total, best))
        ends = Ends.joined([added] if ends is None else [ends, added])
        done, best = total, float(ends.values.min())
        if control.stop_reason:
            break
    assert ends is not None
    return ends
