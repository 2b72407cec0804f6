"""Local methods. Each takes a group of starts downhill."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnc.runtime.control import Control
from rxnc.runtime.fitting import steps
from rxnc.runtime.fitting.objective import Objective
from rxnc.runtime.kernel import Reals
from rxnc.runtime.likelihood import Detail

_FIRST_REACH, _MOST_REACH = 0.1, 1e6
_WINDOW = 10
_PATIENCE = 30
"""A start is dropped if this many windows at its latest pace would not close its gap."""


@dataclass(frozen=True)
class Goal:
    tolerance: float = 1e-9
    """A start has converged when a step promises less than this."""
    least_pace: float = 1e-7
    """Or when a whole window of steps has gained less than this."""
    iterations: int = 1000
    margin: float = math.inf
    """A start may be dropped if it will not come this near to the group's best, or to `best`."""
    best: float = math.inf
    pinned: NDArray[np.bool_] | None = None
    """For each start, the coordinates that stay as they are."""


class Ends(NamedTuple):
    """A row for each start. One that failed has an infinite value."""

    points: Reals
    values: Reals
    has_converged: NDArray[np.bool_]
    evaluations: NDArray[np.int64]

    @staticmethod
    def joined(parts: Sequence[Sequence[Reals]]) -> Ends:
        return Ends(*map(np.concatenate, zip(*parts, strict=True)))

    def ranked(self) -> Ends:
        order = np.argsort(self.values, kind="stable")
        return Ends(*(column[order] for column in self))  # type: ignore[arg-type]


Descent = Callable[[Objective, Reals, Goal, Control], Ends]


def _bounds(objective: Objective, starts: Reals, goal: Goal) -> tuple[Reals, Reals]:
    pinned = False if goal.pinned is None else goal.pinned
    box = objective.coordinates
    return np.where(pinned, starts, box.lo), np.where(pinned, starts, box.hi)


def _together(
    rule: steps.Rule, objective: Objective, starts: Reals, goal: Goal, control: Control
) -> Ends:
    """All starts step at once, so that one evaluation fills the lanes."""
    lo, hi = _bounds(objective, starts, goal)
    points = np.clip(starts, lo, hi)
    values, gradient, curvature = objective(points, Detail.CURVATURE, control)
    ends = Ends(points, values, np.zeros(len(points), bool), np.ones(len(points), np.int64))
    reach = np.full(len(points), _FIRST_REACH)
    live = np.flatnonzero(np.isfinite(values))
    history = np.full((_WINDOW, len(points)), math.inf)
    for iteration in range(goal.iterations):
        if not len(live) or control.stop_reason:
            break
        here, below, above = points[live], lo[live], hi[live]
        with np.errstate(all="ignore"):
            size = np.abs(gradient[live]).max(1) + np.abs(curvature[live]).max((1, 2)) + 1e-100
            slope, bend = gradient[live] / size[:, None], curvature[live] / size[:, None, None]
            step, used = rule(slope, bend, below - here, above - here, reach[live])
            promised = -size * (step * (slope + steps.times(bend, step) / 2)).sum(1)
            trial = np.where(step <= below - here, below, np.minimum(here + step, above))
            trial = np.where(step >= above - here, above, trial)
        found = objective(trial, Detail.CURVATURE, control)
        gained = values[live] - found.value
        is_better = gained > 0
        moved = live[is_better]
        points[moved], values[moved] = trial[is_better], found.value[is_better]
        gradient[moved], curvature[moved] = found.gradient[is_better], found.curvature[is_better]
        ends.evaluations[live] += 1

        is_poor = ~(gained > 0.25 * np.abs(promised))
        grown = np.where(gained > 0.75 * promised, 2 * used, 0.0).clip(reach[live], _MOST_REACH)
        reach[live] = np.where(is_poor, np.fmin(used, reach[live]) / 4, grown)
        pace = history[iteration % _WINDOW, live] - values[live]
        history[iteration % _WINDOW] = values
        is_done = (np.abs(promised) <= goal.tolerance) | (reach[live] < 1e-15)
        is_done |= (pace < goal.least_pace) & is_better
        ends.has_converged[live[is_done]] = True
        gap = values[live] - min(goal.best, values.min()) - goal.margin
        live = live[~is_done & ~(gap > _PATIENCE * pace)]
        control.attend(len(points) - len(live), len(points))
    return ends


def _lbfgs(objective: Objective, starts: Reals, goal: Goal, control: Control) -> Ends:
    """It needs no curvature, so its gradients can be adjoints."""
    from scipy.optimize import minimize

    def descend(start: Reals, lo: Reals, hi: Reals) -> Sequence[Reals]:
        best, least, worst = start, math.inf, 0.0

        def evaluate(point: Reals) -> tuple[float, Reals]:
            nonlocal best, least, worst
            control.attend(len(ends), len(starts))
            (value,), (gradient,), _ = objective(point[None], Detail.GRADIENT, control)
            if value == math.inf:
                # The line search backs away from a high value, but gives up at an infinite one.
                return 2 * worst + 1, gradient
            if value < least:
                best, least = point.copy(), value
            worst = max(worst, abs(value))
            return value, gradient

        limits = {"maxiter": goal.iterations, "ftol": goal.tolerance / 1e4, "gtol": 0, "maxcor": 30}
        bounds = list(zip(lo, hi, strict=True))
        found = minimize(
            evaluate, start, method="L-BFGS-B", jac=True, bounds=bounds, options=limits
        )
        return [np.array([x]) for x in (best, least, found.get("status") != 1, found.nfev)]

    ends: list[Sequence[Reals]] = []
    for row in zip(starts, *_bounds(objective, starts, goal), strict=True):
        ends.append(descend(*row))
    return Ends.joined(ends)


DESCENTS: dict[str, Descent] = {
    "trust_region": functools.partial(_together, steps.trust_region),
    "gauss_newton": functools.partial(_together, steps.gauss_newton),
    "levenberg_marquardt": functools.partial(_together, steps.levenberg_marquardt),
    "lbfgs": _lbfgs,
}
