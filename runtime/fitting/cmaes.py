"""CMA-ES with negative weights, after Hansen, The CMA Evolution Strategy: A Tutorial (2016).

It is written out because the `cma` package imports Matplotlib and `scipy.stats` and handles each
point in Python, which together take longer than most searches' runs. A Cholesky factor stands for
the covariance's square root (Krause, Arbonès and Igel, 2016).
"""

from __future__ import annotations

import math

import numpy as np

from rxnc.runtime.kernel import Reals

_WIDEST, _NARROWEST = 0.5, 1e-11
"""Standard deviations along an axis of the unit cube."""


class Distribution:
    """The normal distribution from which each generation of `size` points is drawn."""

    def __init__(self, centre: Reals, spread: float, size: int) -> None:
        n = len(centre)
        weights = np.log((size + 1) / 2 / np.arange(1, size + 1))
        better, worse = weights.clip(min=0), weights.clip(max=0)
        mass, worse_mass = (x.sum() ** 2 / (x @ x) for x in (better, worse))
        self._path_rate = (4 + mass / n) / (n + 4 + 2 * mass / n)
        self._pace_rate = (mass + 2) / (n + mass + 5)
        self._damping = 1 + 2 * max(math.sqrt((mass - 1) / (n + 1)) - 1, 0) + self._pace_rate
        one = 2 / ((n + 1.3) ** 2 + mass)
        many = min(2 * (mass - 1.75 + 1 / mass) / ((n + 2) ** 2 + mass), 1 - one)
        repulsion = min(
            1 + one / many, 1 + 2 * worse_mass / (mass + 2), (1 - one - many) / many / n
        )
        self._better, self._worse = better / better.sum(), -repulsion * worse / worse.sum()
        self._mass, self._rank_one, self._rank_many = mass, one, many
        self._usual_length = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n))

        self._centre, self._step = centre, spread
        self._covariance, self._factor = np.eye(n), np.eye(n)
        self._path, self._pace, self._generations = np.zeros(n), np.zeros(n), 0
        self._normals = self._moves = np.zeros((size, n))
        self.has_collapsed = False

    def draw(self, rng: np.random.Generator) -> Reals:
        self._normals = rng.standard_normal(self._normals.shape)
        self._moves = self._normals @ self._factor.T
        return self._centre + self._step * self._moves

    def adapt(self, values: Reals) -> None:
        """To the values at the points that were last drawn."""
        order, n = np.argsort(values, kind="stable"), len(self._centre)
        normals, moves = self._normals[order], self._moves[order]
        move = self._better @ moves
        self._centre = self._centre + self._step * move
        self._generations += 1

        self._pace = self._smoothed(self._pace, self._better @ normals, self._pace_rate)
        speed = math.sqrt(self._pace @ self._pace) / self._usual_length
        self._step *= math.exp(min(self._pace_rate / self._damping * (speed - 1), 1))
        # While the step is far too small, the path would stretch the covariance in its stead.
        settled = math.sqrt(1 - (1 - self._pace_rate) ** (2 * self._generations))
        is_rushing = speed / settled > 1.4 + 2 / (n + 1)
        self._path = self._smoothed(self._path, move * (not is_rushing), self._path_rate)

        weights = self._better + self._worse * n / np.einsum("pi,pi->p", normals, normals)
        lost = self._rank_one * (1 - is_rushing * self._path_rate * (2 - self._path_rate))
        self._covariance *= 1 - lost - self._rank_many * (1 + self._worse.sum())
        self._covariance += self._rank_one * np.outer(self._path, self._path)
        self._covariance += self._rank_many * (weights * moves.T) @ moves
        self._factorise()

    def _smoothed(self, path: Reals, move: Reals, rate: float) -> Reals:
        return (1 - rate) * path + math.sqrt(rate * (2 - rate) * self._mass) * move

    def _factorise(self) -> None:
        deviations = self._step * np.sqrt(np.abs(self._covariance.diagonal()))
        widest = deviations.max()
        if widest > _WIDEST:
            scales = _WIDEST / np.maximum(deviations, _WIDEST)
            self._covariance *= np.outer(scales, scales)
        try:
            self._factor = np.linalg.cholesky(self._covariance)
        except np.linalg.LinAlgError:
            widest = 0.0
        self.has_collapsed = not widest > _NARROWEST
