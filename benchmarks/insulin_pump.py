"""Checks examples/insulin_pump.rxn against a simulation in SciPy that shares nothing with rxnc.

    python -m benchmarks.insulin_pump [DAYS]

The reference finds faults by thinning at a constant rate, where rxnc integrates their hazard.
"""

import sys
import time
from pathlib import Path

import numpy as np
from scipy.integrate import odeint

import rxnc

EXAMPLE = Path(__file__).parents[1] / "examples" / "insulin_pump.rxn"
DAY, LOW = 1440, 70
MEALS = [((420, 540), (20, 50)), ((720, 840), (30, 70)), ((1080, 1200), (30, 70))]
FAULT_RATE, MOST_NOTICE_RATE = 2e-4, 0.005 + 0.002 * 90
STOMACH = 4


def slopes(y, _, is_stuck):
    glucose, action, insulin, depot, stomach, gut, sensed, backlog = y.tolist()
    trend = (glucose - sensed) / 10
    asked = 1 + 0.01 * (sensed - 110) + 1e-5 * backlog + 0.5 * trend
    delivery = 3 if is_stuck else min(max(asked, 0), 5)
    return [
        0.004 * (300 - glucose) - action * glucose + gut / (40 * 120),
        0.025 * (7e-4 * insulin - action),
        1000 * depot / (50 * 12) - 0.14 * insulin,
        delivery / 60 - depot / 50,
        -stomach / 40,
        (stomach - gut) / 40,
        trend,
        sensed - 110,
    ]


def nadir(rng):
    """The least glucose of one day, on a grid of about a minute."""
    y, now, is_stuck, least = np.array([110, 0.0069, 9.9, 0.83, 0, 0, 110, 0]), 0.0, False, np.inf
    meals = [(rng.uniform(*times), 1000 * rng.uniform(*grams)) for times, grams in MEALS]
    for stop, meal in [*meals, (DAY, 0)]:
        while now < stop:
            trial = now + rng.exponential(1 / (MOST_NOTICE_RATE if is_stuck else FAULT_RATE))
            times = np.linspace(now, min(trial, stop), int(min(trial, stop) - now) + 2)
            path = odeint(slopes, y, times, (is_stuck,), rtol=1e-6)
            y, now, least = path[-1], times[-1], min(least, path[:, 0].min())
            if trial < stop:
                notice_rate = 0.005 + 0.002 * max(90 - y[0], 0)
                is_stuck = not is_stuck or rng.uniform() * MOST_NOTICE_RATE > notice_rate
        y[STOMACH] += meal
    return least


def reference(days):
    rng = np.random.default_rng(1)
    return np.array([nadir(rng) for _ in range(days)])


def ours(days):
    """The risk and the mean nadir."""
    model, options = rxnc.load(EXAMPLE), {"runs": days, "seed": 1, "threads": 1}
    questions = ("P(hypoglycaemia)", "E(min[0, 1440](glucose))")
    return [model.estimate(question, **options).estimate for question in questions]


def main(days=5000):
    began = time.process_time()
    nadirs = reference(days)
    print(f"SciPy, {days} days in {time.process_time() - began:.1f} s")
    found = ours(20 * days)
    for name, sample, value in zip(("risk", "nadir"), (nadirs < LOW, nadirs), found, strict=True):
        error = sample.std() / np.sqrt(days)
        print(f"{name}: SciPy {sample.mean():.4f} ± {error:.4f}; rxnc {value:.4f} from {20 * days}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
