"""Models whose probabilities are known at every point of their parameters."""

import itertools

import numpy as np
from scipy import special

# Each of 30 molecules passes through two steps on its own, so the number that are done is binomial.
TWO_STEPS = """
species A = 30, B = 0, C = 0
param a = 1 ~ loguniform(0.1, 10), b = 1 ~ loguniform(0.1, 10)
A -> B @ a
B -> C @ b
property done = F[0, 2] (C >= 15)
property spared = G[0, 0.2] (A >= 12)
"""


def at_least(count, trials, chance):
    return special.bdtrc(count - 1, trials, np.clip(chance, 0, 1))


def done(a, b=1.0):
    half_gap = np.abs(b - a) + 1e-300
    middle = 2 * a * np.exp(-(a + b)) * np.sinh(half_gap) / half_gap
    return at_least(15, 30, -np.expm1(-2 * a) - middle)


def spared(a):
    return at_least(12, 30, np.exp(-0.2 * a))


def corners(boxes):
    """[parameter][box][corner]. A monotone surface takes its extremes there."""
    ends = np.array([list(box.values()) for box in boxes])
    if not len(ends):
        return None
    axes = range(ends.shape[1])
    choices = np.array(list(itertools.product((0, 1), repeat=len(axes))))
    return np.array([ends[:, axis, choices[:, axis]] for axis in axes])


def wrong_boxes(result, holds):
    """How many decided boxes have a corner on the wrong side of a monotone requirement."""
    count = 0
    for boxes, wanted in ((result.feasible, True), (result.infeasible, False)):
        if boxes:
            count += np.count_nonzero((holds(*corners(boxes)) != wanted).any(axis=1))
    return count


def wrong_share(result, holds, rng, points=20000):
    """Of the decided volume, in boxes of parameters that are measured in logarithms."""
    ends = np.log(np.concatenate([result.boxes["feasible"], result.boxes["infeasible"]]))
    sides = ends[..., 1] - ends[..., 0]
    chosen = rng.choice(len(ends), points, p=sides.prod(axis=1) / sides.prod(axis=1).sum())
    inside = np.exp(ends[chosen, :, 0] + rng.random(sides[chosen].shape) * sides[chosen])
    return np.mean(holds(*inside.T) != (chosen < len(result.boxes["feasible"])))
