"""Derivatives for a likelihood that has only values."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from rxnc.runtime.control import Control
from rxnc.runtime.fitting.objective import Coordinates
from rxnc.runtime.kernel import Reals
from rxnc.runtime.likelihood import Detail, Evaluation, Likelihood, Predictions


@dataclass(frozen=True, eq=False)
class Differenced:
    """Central differences that stay inside the ranges. The curvature is the Hessian with its
    eigenvalues made positive, and costs a value for each pair of parameters."""

    values: Likelihood
    coordinates: Coordinates
    step: float = 1e-4
    """As a share of each range."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.values.names

    @property
    def measurements(self) -> int:
        return self.values.measurements

    def predict(self, points: Reals, control: Control) -> Predictions:
        return self.values.predict(points, control)

    def evaluate(self, points: Reals, detail: Detail, control: Control) -> Evaluation:
        found = self.values.evaluate(points, Detail.VALUE, control)
        if detail == Detail.VALUE:
            return found
        box, step, (count, size) = self.coordinates, self.step, points.shape
        pairs = list(itertools.combinations(range(size), 2)) if detail == Detail.CURVATURE else []
        first, second = np.array(pairs, int).reshape(-1, 2).T
        axes = np.eye(size)
        moves = np.vstack([axes, axes[first] + axes[second]])
        here = box.of(points)
        centres = np.clip(here, box.lo + step, box.hi - step)
        around = centres[:, None] + step * np.vstack([np.zeros(size), moves, -moves])
        nearby = self.values.evaluate(box.natural(around.reshape(-1, size)), Detail.VALUE, control)
        middle, up, down = np.split(nearby.nllh.reshape(count, -1), [1, 1 + len(moves)], axis=1)
        with np.errstate(invalid="ignore"):
            bends = (up + down - 2 * middle) / step**2
            hessian = bends[:, :size, None] * axes
            mixed = (bends[:, size:] - bends[:, first] - bends[:, second]) / 2
            hessian[:, first, second] = hessian[:, second, first] = mixed
            gradient = (up - down)[:, :size] / (2 * step)
            gradient += (hessian @ (here - centres)[..., None])[..., 0]
        has_failed = ~np.isfinite(gradient.sum(1) + hessian.sum((1, 2)))
        gradient[has_failed], hessian[has_failed] = 0.0, 0.0
        failures = dict.fromkeys(np.flatnonzero(has_failed).tolist(), "the model fails nearby")
        slopes = box.slopes(points)
        values, vectors = np.linalg.eigh(hessian)
        curvature = vectors * np.abs(values)[:, None] @ vectors.transpose(0, 2, 1)
        return replace(
            found,
            nllh=np.where(has_failed, np.inf, found.nllh),
            gradient=gradient / slopes,
            curvature=curvature / slopes[:, :, None] / slopes[:, None, :],
            failures=failures | found.failures,
        )
