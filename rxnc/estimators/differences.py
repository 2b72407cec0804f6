"""Likelihoods whose derivatives come from neighbouring points, all worked out in one batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rxnc.runtime.control import Control
from rxnc.runtime.kernel import Reals
from rxnc.runtime.likelihood import Detail, Evaluation, Likelihood, Predictions


class Stencil:
    """A step up and a step down each axis. `floors` are sizes below which steps shrink no more."""

    def __init__(self, points: Reals, step: float, floors: Reals | float) -> None:
        sizes = np.maximum(np.abs(points), floors)
        self._steps = step * np.where(sizes == 0, 1.0, sizes)
        shifts = self._steps[:, :, None] * np.eye(points.shape[1])
        self.points = points[:, None] + np.hstack([0 * points[:, None], shifts, -shifts])
        """[point][neighbour][parameter], with the point itself first."""

    def slopes(self, values: Reals) -> Reals:
        """[point][parameter]..., from [point][neighbour]... One-sided beside a failure."""
        middle, (up, down) = values[:, :1], np.split(values[:, 1:], 2, axis=1)
        with np.errstate(invalid="ignore"):
            change = np.where(np.isfinite(down), (up - down) / 2, up - middle)
            change = np.where(np.isfinite(up), change, middle - down)
        return np.asarray(change / self._steps.reshape(up.shape[:2] + (1,) * (up.ndim - 2)))


def finished(found: Evaluation) -> Evaluation:
    """With every point at which something is not finite marked as a failure."""
    derivatives = [x for x in (found.gradient, found.curvature) if x is not None]
    for i in range(len(found.nllh)):
        if not np.isfinite(found.nllh[i]):
            found.failures.setdefault(i, "the likelihood is 0, or is not a number")
        elif not all(np.isfinite(x[i]).all() for x in derivatives):
            found.failures.setdefault(i, "the gradient is not finite")
    for array in (found.nllh, found.chi2):
        array[list(found.failures)] = math.inf
    for array in derivatives:
        array[list(found.failures)] = 0.0
    return found


class Scores(NamedTuple):
    """Of independent normal errors. A row for each point."""

    nllh: Reals
    residuals: Reals
    log_sd: Reals
    failures: dict[int, str]


class NormalLikelihood:
    """Its information is that of normal errors with the means and sds that `scores` implies."""

    names: tuple[str, ...]
    measurements: int
    floors: Reals | float
    step = 1e-4
    _MOST_NUMBERS = 2**20

    def scores(self, points: Reals, control: Control) -> Scores:
        raise NotImplementedError

    def predict(self, points: Reals, control: Control) -> Predictions:
        raise NotImplementedError

    def evaluate(self, points: Reals, detail: Detail, control: Control) -> Evaluation:
        width = self.measurements * (1 + 2 * len(self.names) * bool(detail))
        size = max(self._MOST_NUMBERS // width, 1)
        starts = range(0, max(len(points), 1), size)
        return stacked([self._evaluate(points[i : i + size], detail, control) for i in starts])

    def _evaluate(self, points: Reals, detail: Detail, control: Control) -> Evaluation:
        stencil = Stencil(points, self.step, self.floors)
        around = stencil.points if detail else points[:, None]
        count, width, size = around.shape
        with np.errstate(all="ignore"):
            found = self.scores(around.reshape(count * width, size), control)
            nllh, residuals, log_sd = (x.reshape(count, width, *x.shape[1:]) for x in found[:3])
            failures = {i // width: why for i, why in found.failures.items() if not i % width}
            result = Evaluation(nllh[:, 0], (residuals[:, 0] ** 2).sum(1), failures=failures)
            if detail:
                result.gradient = stencil.slopes(nllh)
            if detail == Detail.CURVATURE:
                spread = stencil.slopes(log_sd)
                middle = stencil.slopes(residuals) + spread * residuals[:, :1]
                rows = np.concatenate([middle, math.sqrt(2) * spread], axis=2)
                result.curvature = rows @ rows.transpose(0, 2, 1)
        return finished(result)


def _arrays(found: Evaluation) -> list[Reals]:
    return [x for x in (found.nllh, found.chi2, found.gradient, found.curvature) if x is not None]


def stacked(parts: Sequence[Evaluation]) -> Evaluation:
    """Of consecutive points."""
    whole = Evaluation(*map(np.concatenate, zip(*map(_arrays, parts), strict=True)))  # type: ignore[arg-type]
    first = 0
    for part in parts:
        whole.failures |= {first + i: why for i, why in part.failures.items()}
        first += len(part.nllh)
    return whole


@dataclass(frozen=True)
class Independent:
    """Data sets that need different likelihoods, together."""

    parts: tuple[Likelihood, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.parts[0].names

    @property
    def measurements(self) -> int:
        return sum(part.measurements for part in self.parts)

    def evaluate(self, points: Reals, detail: Detail, control: Control) -> Evaluation:
        found = [part.evaluate(points, detail, control) for part in self.parts]
        whole = Evaluation(*(np.sum(x, axis=0) for x in zip(*map(_arrays, found), strict=True)))
        whole.failures = {i: why for part in found for i, why in part.failures.items()}
        return finished(whole)

    def predict(self, points: Reals, control: Control) -> Predictions:
        found = [vars(part.predict(points, control)).values() for part in self.parts]
        datasets, conditions, observables, *arrays = zip(*found, strict=True)
        return Predictions(
            [name for part in datasets for name in part],
            [name for part in conditions for name in part],
            [name for part in observables for name in part],
            *(np.concatenate(x, axis=-1) for x in arrays),
        )
