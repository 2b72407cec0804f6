"""Linear models with known noise, whose fits have closed forms."""

import numpy as np

import rxnc

NAMES = "abcd"
TIMES = np.linspace(0, 1, 9)


def direct(prior="uniform(-10, 10)"):
    """Each of four parameters is measured directly, with an sd of 1."""
    lines = [f"param {x} = 1 ~ {prior}\nobserve y{x} ~ normal({x}, 1)" for x in NAMES]
    return rxnc.compile("\n".join(["var z = 0", "z' = 0", *lines]))


def once(values):
    return {"time": [1.0]} | {f"y{x}": [value] for x, value in zip(NAMES, values, strict=True)}


def cubic():
    """Its parameters are strongly correlated."""
    lines = [f"param {x} = 1 ~ uniform(-50, 50)" for x in NAMES]
    observe = "observe y ~ normal(a + b * z + c * z^2 + d * z^3, 0.1)"
    return rxnc.compile("\n".join(["var z = 0", "z' = 1", *lines, observe]))


def cubic_data():
    """The table, and the design matrix and measurements divided by the sd."""
    design = np.vander(TIMES, 4, increasing=True)
    y = design @ [1, 0, -3, 0] + np.random.default_rng(0).normal(0, 0.1, len(TIMES))
    return {"time": TIMES, "y": y}, design / 0.1, y / 0.1


def estimates(result):
    return np.array(list(result.parameters.values()))
