"""The likelihood of cells that are each measured once, by the finite state projection."""

from __future__ import annotations

import itertools
import math

import numpy as np

from rxnc.data.correlations import Places
from rxnc.estimators.binding import Binding, unsupported
from rxnc.estimators.differences import Stencil, finished, stacked
from rxnc.estimators.master import ProjectionError, TooLargeError
from rxnc.estimators.population import Population
from rxnc.runtime.control import Control
from rxnc.runtime.kernel import Reals
from rxnc.runtime.likelihood import Detail, Evaluation, Predictions

TOLERANCE = 1e-6
"""Of each cell's likelihood, relative to itself."""
_STEP = 1e-5
_CENTRED = 8
"""So many cells at one time have scores whose own mean can be told."""


class ProjectionLikelihood:
    """The information is estimated from the spread of the cells' scores."""

    def __init__(self, binding: Binding, floors: Reals | float, tolerance: float | None) -> None:
        self._binding, self._floors = binding, floors
        self.names, self.measurements = binding.names, binding.measurements
        self._populations = [Population(binding, i, tolerance or TOLERANCE) for i in binding.inputs]
        self._measured = np.concatenate([x.series.values for x in binding.readings])

    def evaluate(self, points: Reals, detail: Detail, control: Control) -> Evaluation:
        with np.errstate(all="ignore"):
            found = [self._evaluate(point, detail, control) for point in points]
        return stacked(found or [self._empty(0, detail)])

    def require_small(self, point: Reals, control: Control) -> None:
        """Refuses a search that would spend its time on finding out the same at every point."""
        try:
            with np.errstate(all="ignore"):
                for population in self._populations:
                    population.settle(point, control)
        except TooLargeError as why:
            hint = "declare values nearer to the data, or approximate `with engine = cle`"
            raise unsupported(f"at the declared values, {why}", hint=hint) from None
        except ProjectionError:
            return

    def _empty(self, count: int, detail: Detail) -> Evaluation:
        size = len(self.names)
        shapes = [(count,), (count,), (count, size), (count, size, size)][: 2 + detail]
        return Evaluation(*map(np.zeros, shapes))  # type: ignore[arg-type]

    def _evaluate(self, point: Reals, detail: Detail, control: Control) -> Evaluation:
        result, stencil = self._empty(1, detail), Stencil(point[None], _STEP, self._floors)
        around, moments = stencil.points[0] if detail else point[None], self._moments()
        try:
            for population in self._populations:
                box, found = population.settle(point, control)
                population.fill_moments(box, found, point, moments)
                costs = population.costs(box, found, around, control)
                for (_, _, repeats), cost in zip(population.snapshots, costs, strict=True):
                    result.nllh += repeats @ cost[:, 0]
                    if result.gradient is not None:
                        scores = stencil.slopes(cost.T[None])[0]
                        result.gradient += scores @ repeats
                    if result.curvature is not None:
                        result.curvature += _information(scores, repeats)
        except ProjectionError as why:
            result.failures[0] = str(why)
        result.chi2 += (self._residuals(*moments) ** 2).sum()
        return finished(result)

    def _moments(self) -> Reals:
        return np.full((2, self.measurements), math.nan)

    def _residuals(self, mean: Reals, sd: Reals) -> Reals:
        return np.where(sd == 0, 0.0, (self._measured - mean) / sd)

    def predict(self, points: Reals, control: Control) -> Predictions:
        """The mean and the sd over the population of cells."""
        found = np.array([self._moments() for _ in points])
        with np.errstate(all="ignore"):
            for (point, out), population in itertools.product(
                zip(points, found, strict=True), self._populations
            ):
                try:
                    population.fill_moments(*population.settle(point, control), point, out)
                except ProjectionError:
                    continue
            mean, sd = found.transpose(1, 0, 2)
            return self._binding.predictions(mean, sd, self._residuals(mean, sd))


def _information(scores: Reals, repeats: Places) -> Reals:
    """Far from the optimum the scores' mean is large, and says nothing about the curvature."""
    if repeats.sum() >= _CENTRED:
        scores = scores - (scores @ repeats / repeats.sum())[:, None]
    return np.asarray(scores * repeats @ scores.T)
