"""Derivatives of a likelihood by differences, where its kernels have none."""

from __future__ import annotations

import math

import numpy as np

from rxnc.runtime.control import Control
from rxnc.runtime.kernel import Reals
from rxnc.runtime.likelihood import Detail, Likelihood

TOLERANCE = 1e-11
"""For the solves. Their error and that of the formula are then both near 1e-7."""
_STEP = 1e-4


def _neighbours(point: Reals) -> tuple[Reals, Reals]:
    """The point, then one and two steps up each axis, then one step down. And those steps."""
    steps = _STEP * np.where(point == 0, 1.0, np.abs(point))
    shifts = np.diag(steps)
    return np.vstack([point, point + shifts, point + 2 * shifts, point - shifts]), steps


def _slopes(values: Reals, steps: Reals, point: Reals) -> Reals:
    """Central, but upwards from 0 and from beside a failure, where a range is likely to end."""
    up, twice, down = np.split(values[1:], 3)
    shape = (-1,) + (1,) * (values.ndim - 1)
    is_edge = ~np.isfinite(down) | (point == 0).reshape(shape)
    with np.errstate(invalid="ignore"):
        change = np.where(is_edge, 4 * up - twice - 3 * values[0], up - down)
    return np.asarray(change / (2 * steps.reshape(shape)))


def gradient(precise: Likelihood, point: Reals, control: Control) -> Reals:
    points, steps = _neighbours(point)
    return _slopes(precise.evaluate(points, Detail.VALUE, control).nllh, steps, point)


def curvature(precise: Likelihood, point: Reals, control: Control) -> Reals:
    """The information that normal errors with the same means and sds would have."""
    points, steps = _neighbours(point)
    found = precise.predict(points, control)
    with np.errstate(all="ignore"):
        spread = _slopes(np.log(found.sd), steps, point)
    middle = _slopes(found.residuals, steps, point) + spread * found.residuals[0]
    rows = np.hstack([middle, math.sqrt(2) * spread])
    return np.asarray(rows @ rows.T)
