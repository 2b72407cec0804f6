"""A series' noise model on arrays: the density of measurements, and new ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rxnc.compiler.ir.distributions import Distribution
from rxnc.compiler.ir.evaluate import evaluate
from rxnc.compiler.ir.expr import INFINITY, ZERO, Expr, make, symbol
from rxnc.compiler.ir.problem import Series
from rxnc.compiler.kernels.measurements.noise import MEASURED, NoiseModel
from rxnc.estimators.binding import density_terms
from rxnc.runtime.kernel import Reals
from rxnc.synthetic import quantiles

_UNITS = {"lin": None, "log": 1.0, "log10": math.log(10)}
# Inverting these distributions is a hundred times slower than drawing from them.
_QUICK = {"poisson": "poisson", "binomial": "binomial", "negbinomial": "negative_binomial"}
_MAX_COUNT, _SAME = 1e15, 1e-9


def is_exact(series: Series) -> bool:
    return series.distribution.family == "normal" and series.distribution.args[1] is ZERO


def energy_of(series: Series) -> Expr:
    """Minus the log density of `MEASURED`. For an exact count, of its probability."""
    distribution = series.distribution
    if is_exact(series):
        miss = make("abs", distribution.args[0] - MEASURED)
        return make("select", make("le", miss, _SAME * make("abs", MEASURED)), 0, INFINITY)
    return density_terms(NoiseModel(distribution, series.scale, series.span).noise())


class Energy:
    """`energy_of` on arrays. It is infinite wherever it is not valid."""

    def __init__(self, series: Series) -> None:
        family, operands = series.distribution.family, series.distribution.operands
        self._leaves = [x if x.is_constant else symbol(str(i)) for i, x in enumerate(operands)]
        args = tuple(self._leaves[: len(series.distribution.args)])
        bounds = series.distribution.bounds and (self._leaves[-2], self._leaves[-1])
        self._formula = energy_of(replace(series, distribution=Distribution(family, args, bounds)))

    def __call__(self, measured: Reals, operands: Sequence[Any]) -> Reals:
        leaves = dict(zip(self._leaves, operands, strict=True)) | {MEASURED: measured}
        energy = evaluate(self._formula, leaves)
        return np.where(np.isfinite(energy), energy, np.inf)


def impossible(series: Series) -> str | None:
    """The complaint, if the noise could never give one of the measurements."""
    support = NoiseModel(series.distribution, series.scale, series.span).support
    if support is None or np.all(evaluate(support[0], {MEASURED: series.values})):
        return None
    return f"each `{series.observable}` in `{series.dataset}` must be {support[1]}"


def expected(series: Series, operands: Sequence[Reals]) -> Reals:
    """What `evaluate` reports as the prediction."""
    family, count = series.distribution.family, len(series.distribution.args)
    leaves = {symbol(str(i)): x for i, x in enumerate(operands[:count])}
    noise = NoiseModel(Distribution(family, tuple(leaves)), series.scale, None).noise()
    return np.asarray(evaluate(noise.predicted, leaves))


def measure(
    series: Series, operands: Sequence[Reals], rng: np.random.Generator, scores: Reals | None = None
) -> Reals:
    """New measurements, NaN where the operands are not valid. `scores` are standard normal numbers
    to make them from, if they are to be correlated."""
    family, count = series.distribution.family, len(series.distribution.args)
    args, bounds, unit = list(operands[:count]), list(operands[count:]), _UNITS[series.scale]
    if family in _QUICK and not bounds:
        return _counts(family, args, rng)
    with np.errstate(all="ignore"):
        if family == "lognormal":
            family, unit = "normal", 1.0
        elif unit:
            args[0] = np.log(args[0]) / unit
        if unit:
            bounds = [np.log(np.fmax(x, 0)) / unit for x in bounds]
        scores = rng.standard_normal(args[0].shape) if scores is None else scores
        drawn = np.asarray(quantiles(family, args, bounds, scores), np.float64)
        return np.exp(drawn * unit) if unit else drawn


def _counts(family: str, args: list[Any], rng: np.random.Generator) -> Reals:
    is_valid = (args[0] >= 0) & (args[0] < _MAX_COUNT)
    if family != "poisson":
        is_valid &= (args[1] >= 0) & (args[1] <= 1)
    if family == "negbinomial":
        is_valid &= (args[0] > 0) & (args[0] < _MAX_COUNT * args[1])
    args = [np.where(is_valid, x, 1.0) for x in args]
    if family == "binomial":
        args[0] = np.rint(args[0]).astype(np.int64)
    return np.where(is_valid, getattr(rng, _QUICK[family])(*args), np.nan)
