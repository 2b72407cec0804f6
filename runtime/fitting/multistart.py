"""Many starts of a method, in groups, until enough of them agree."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rxnc.runtime.control import Control
from rxnc.runtime.executor import Threads
from rxnc.runtime.fitting import searches
from rxnc.runtime.fitting.descent import DESCENTS, Descent, Ends, Goal
from rxnc.runtime.fitting.objective import Objective
from rxnc.runtime.kernel import Reals

AGREEMENT = 0.1
"""A start has reached the best value if it ends this near to it."""
_ENOUGH_AGREE = 4
_GROUP = 64
_MOST_GROUPS = 16
_DRAWS = 8
"""Each start is the best of so many random points."""
_LEADERS = 2
_POINTS = 2000
"""That a global search may try, for each parameter."""
_LEAST_STARTS, _MOST_STARTS = 256, 2048
_WORK = 6e6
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


def _rough(objective: Objective) -> Objective:
    return replace(objective, likelihood=objective.rough or objective.likelihood)


def _explored(
    descent: Descent, objective: Objective, starts: Reals, goal: Goal, control: Control
) -> Ends:
    """Descends roughly. Then the leaders go on at full accuracy, with any start that the rough
    likelihood has misjudged by enough to matter. Every value that is given is accurate."""
    loose = replace(goal, tolerance=1e-5, least_pace=1e-3, margin=goal.margin - 1e-2)
    ends = descent(_rough(objective), starts, loose, control)
    values = objective.values(ends.points, Control(control.seed, control.executor))
    with np.errstate(invalid="ignore"):
        doubt = np.abs(values - ends.values)
        is_near = values - 10 * doubt < min(goal.best, values.min()) + goal.margin + AGREEMENT
    is_leading = values <= np.sort(values)[:_LEADERS][-1]
    rows = np.flatnonzero(is_near & (is_leading | (doubt > AGREEMENT / 10)))
    ends = ends._replace(values=values)
    if len(rows) and not control.stop_reason:
        finished = descent(objective, ends.points[rows], goal, control)
        ends.evaluations[rows] += finished.evaluations
        is_kept = finished.values < math.inf
        for column, better in zip(ends[:3], finished[:3], strict=True):
            column[rows[is_kept]] = better[is_kept]
    return ends


def _searched(
    objective: Objective, strategy: Strategy, best: float, number: int, control: Control
) -> Ends:
    rng, dimensions = np.random.default_rng([control.seed, number]), len(objective.coordinates.lo)
    function = functools.partial(objective.values, control=control)
    budget = strategy.evaluations or _POINTS * dimensions
    found = searches.minimize(str(strategy.search), function, dimensions, budget, rng, control)
    spent = np.array([found.evaluations])
    if not strategy.descent or control.stop_reason:
        return Ends(found.point[None], np.array([found.value]), np.array([False]), spent)
    goal = Goal(margin=strategy.margin, best=best)
    ends = DESCENTS[strategy.descent](objective, found.point[None], goal, control)
    return ends._replace(evaluations=ends.evaluations + spent)


def _group(
    objective: Objective,
    strategy: Strategy,
    guesses: Reals,
    best: float,
    numbers: range,
    control: Control,
) -> Ends:
    """The starts with these numbers."""
    if control.stop_reason and numbers.start:
        return Ends(guesses[:0], np.empty(0), np.empty(0, bool), np.empty(0, np.int64))
    if strategy.search:
        return _searched(objective, strategy, best, numbers.start, control)
    rng = np.random.default_rng([control.seed, numbers.start])
    starts = _drawn(_rough(objective), len(numbers), rng, control)
    if len(guesses := guesses[numbers.start : numbers.stop]):
        guesses = guesses[np.isfinite(objective.values(guesses, Control(control.seed)))]
        starts[: len(guesses)] = guesses
    goal = Goal(margin=strategy.margin, best=best)
    goal = replace(goal, iterations=strategy.evaluations or goal.iterations)
    descent = DESCENTS[str(strategy.descent)]
    if objective.rough is None:
        return descent(objective, starts, goal, control)
    return _explored(descent, objective, starts, goal, control)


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
    agree = agreeing(ends.values)
    if agree >= 0.9 * done or (
        agree >= _ENOUGH_AGREE and done >= max(_LEAST_STARTS, 16 * dimensions)
    ):
        return done
    work = int(ends.evaluations.sum()) * dimensions * objective.likelihood.measurements
    affordable = round(done * _WORK / max(work, 1) / _GROUP) * _GROUP
    return min(2 * done, affordable, _MOST_STARTS)


def multistart(objective: Objective, strategy: Strategy, guesses: Reals, control: Control) -> Ends:
    """The first starts are the `guesses`. The groups do not depend on the number of workers."""
    memo, size = control.memo(), 1 if strategy.search else _GROUP

    def more(done: int, total: int, best: float) -> list[Any]:
        groups = [range(first, min(first + size, total)) for first in range(done, total, size)]
        run = functools.partial(_group, objective, strategy, guesses, best)
        if isinstance(control.executor, Threads) and len(groups) < control.executor.workers:
            # A lone group's evaluations are shared among all the threads.
            return list(Ends.joined([control.map(run, [group])[0] for group in groups]))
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
