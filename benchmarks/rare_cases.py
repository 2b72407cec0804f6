"""Rare events whose probabilities are known, from the master equation or a closed form."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

_EXAMPLES = Path(__file__).parents[1] / "examples"


class Case(NamedTuple):
    model: str
    formula: str
    truth: Callable[[], float]


class Chain:
    """The master equation, by uniformisation: no term is negative, so tiny sums stay accurate."""

    def __init__(self, start, moves):
        """`moves(*state)` gives (rate, next state) pairs."""
        self.states, places, entries = [start], {start: 0}, []
        for source, state in enumerate(self.states):
            for rate, target in moves(*state):
                if rate > 0:
                    if target not in places:
                        places[target] = len(self.states)
                        self.states.append(target)
                    entries.append((rate, places[target], source))
        rates, *indices = zip(*entries, strict=True)
        self._rates = sparse.csr_array((rates, indices), shape=(len(self.states),) * 2, dtype=float)

    def where(self, condition):
        return np.array([bool(condition(*state)) for state in self.states])

    def inflow(self, law):
        return self._rates @ law

    def advance(self, time, frozen=False, law=None):
        """The law after `time`, in which the `frozen` states are never left."""
        law = np.eye(1, len(self.states))[0] if law is None else law
        rates = self._rates @ sparse.diags_array(1.0 - np.broadcast_to(frozen, law.shape))
        leaving = rates.sum(axis=0)
        pace, total = leaving.max(), 0 * law
        jump = sparse.csr_array(rates / pace + sparse.diags_array(1 - leaving / pace))
        steps = np.arange(int(pace * time + 15 * math.sqrt(pace * time) + 200))
        for weight in stats.poisson.pmf(steps, pace * time):
            total, law = total + weight * law, jump @ law
        return total

    def until(self, lo, hi, goal, meanwhile=lambda *_: True):
        goal, meanwhile = self.where(goal), self.where(meanwhile)
        law = self.advance(lo, ~meanwhile) * meanwhile if lo else None
        return self.advance(hi - lo, goal | ~meanwhile, law)[goal].sum()

    def always(self, lo, hi, safe):
        safe = self.where(safe)
        return self.advance(hi - lo, ~safe, self.advance(lo))[safe].sum()


def birth_death(start, birth, death, top=250):
    model = f"species X = {start}\n-> X @ {birth}\nX -> @ {death}"
    return model, lambda: Chain(
        (start,), lambda x: [(birth * (x < top), (x + 1,)), (death * x, (x - 1,))]
    )


def _enzyme(s, c):
    return [(0.01 * s * (20 - c), (s - 1, c + 1)), (0.1 * c, (s + 1, c - 1)), (0.1 * c, (s, c - 1))]


ENZYME = (
    "species S = 100, E = 20, C = 0, P = 0\nS + E <-> C @ 0.01, 0.1\nC -> P + E @ 0.1",
    lambda: Chain((100, 0), _enzyme),
)


def _futile(a, ea, fb):
    b = 100 - a - ea - fb
    forward = [(a * (1 - ea), (a - 1, 1, fb)), (ea, (a + 1, 0, fb)), (0.1 * ea, (a, 0, fb))]
    return [*forward, (b * (1 - fb), (a, ea, 1)), (fb, (a, ea, 0)), (0.1 * fb, (a + 1, ea, 0))]


FUTILE = (
    "species A = 50, B = 50, E = 1, F = 1, EA = 0, FB = 0\n"
    "A + E <-> EA @ 1, 1\nEA -> B + E @ 0.1\nB + F <-> FB @ 1, 1\nFB -> A + F @ 0.1",
    lambda: Chain((50, 0, 0), _futile),
)


def _gene(m, p):
    return [
        (2 * (m < 40), (m + 1, p)),
        (m, (m - 1, p)),
        (4 * m * (p < 200), (m, p + 1)),
        (0.4 * p, (m, p - 1)),
    ]


GENE = (
    "species M = 0, P = 0\n-> M @ 2\nM -> @ 1\nM -> M + P @ 4\nP -> @ 0.4",
    lambda: Chain((0, 0), _gene),
)


# A burst and a steady climb are about equally likely ways up.
BURSTS = (
    "species X = 10\n-> X @ 10\nX -> @ 1\n-> 30 X @ 2e-12",
    lambda: Chain(
        (10,), lambda x: [(10 * (x < 42), (x + 1,)), (x, (x - 1,)), (2e-12 * (x < 42), (x + 30,))]
    ),
)


def _jumps(system, formula, solve):
    model, chain = system
    return Case(model, formula, functools.cache(lambda: solve(chain())))


def _passage(level, drift, time):
    """Of a Brownian motion with this drift, by the reflection principle."""
    tail = stats.norm(scale=math.sqrt(time)).sf
    return tail(level - drift * time) + math.exp(2 * drift * level) * tail(level + drift * time)


def _holds_for(chain, hi, length, condition):
    """F[0, hi] G[0, length]: the flow into stays that last. At these odds none comes twice."""
    inside = chain.where(condition)
    lasts = [
        chain.advance(length, ~inside, start)[inside].sum() for start in np.eye(len(inside))[inside]
    ]
    times, law, flows = np.linspace(0, hi, 201), None, []
    for _ in times[1:]:
        law = chain.advance(times[1], law=law)
        flows.append(chain.inflow(law * ~inside)[inside] @ lasts)
    return np.trapezoid([0, *flows], times)


def relaxing_passage(start, level, rate, rest, sigma, time, doses=(), drop=0.5, step=0.25):
    """Of an Ornstein-Uhlenbeck process that falls by `drop` at each dose, backwards in time on a
    grid. A step is its exact Gaussian kernel, less the bridges that touch the level."""
    cells = 50
    places = level - drop / cells * (np.arange(int((level - start + 3) * cells / drop)) + 0.5)
    decay = math.exp(-rate * step)
    variance = sigma**2 * (1 - decay**2) / (2 * rate)
    law = stats.norm(rest + (places[:, np.newaxis] - rest) * decay, math.sqrt(variance))
    kernel = law.pdf(places) * drop / cells
    touches = np.exp(-2 * np.outer(level - places, level - places) * decay / variance)
    at_once, onward = law.sf(level)[:, 0] + (kernel * touches).sum(axis=1), kernel * (1 - touches)
    chance = np.zeros(len(places))
    for now in np.arange(time - step, -step / 2, -step):
        chance = at_once + onward @ chance
        if now in doses:
            chance = np.append(chance[cells:], np.zeros(cells))
    return math.exp(np.interp(-start, -places, np.log(chance + 1e-300)))


def tumour(lethal):
    """examples/tumour.rxn, in the logarithm of the volume."""
    rest, doses = math.log(2000) - 0.1**2 / (2 * 0.05), (21, 28, 35, 42)
    return relaxing_passage(
        math.log(50), math.log(lethal), 0.05, rest, 0.1, 60, doses, -math.log(0.6)
    )


STEADY, GROWING, DECAY = birth_death(10, 10, 1), birth_death(40, 1, 0.025), birth_death(100, 0, 1)
BROWNIAN = "var x = 0\nx' = {} + noise(w)"
RELAXING = "var x = 0\nx' = -x + noise(w)"

CASES = {
    "birth-death, up": _jumps(
        GROWING, "F[0, 100] (X >= 90)", lambda c: c.until(0, 100, lambda x: x >= 90)
    ),
    "birth-death, down": _jumps(
        GROWING, "F[0, 100] (X <= 3)", lambda c: c.until(0, 100, lambda x: x <= 3)
    ),
    "birth-death, long": _jumps(
        STEADY, "F[0, 100] (X >= 45)", lambda c: c.until(0, 100, lambda x: x >= 45)
    ),
    "birth-death, late": _jumps(
        STEADY, "F[19, 20] (X >= 40)", lambda c: c.until(19, 20, lambda x: x >= 40)
    ),
    "birth-death, stays": _jumps(
        STEADY, "G[0, 30] (X >= 10)", lambda c: c.always(0, 30, lambda x: x >= 10)
    ),
    "birth-death, until": _jumps(
        STEADY,
        "(X >= 8) U[2, 10] (X >= 36)",
        lambda c: c.until(2, 10, lambda x: x >= 36, lambda x: x >= 8),
    ),
    "birth-death, either": _jumps(
        GROWING,
        "not G[0, 100] (X > 6 and X < 88)",
        lambda c: c.until(0, 100, lambda x: not 6 < x < 88),
    ),
    "birth-death, lopsided": _jumps(
        birth_death(30, 30, 1),
        "F[0, 3] (abs(X - 37) >= 33)",
        lambda c: c.until(0, 3, lambda x: abs(x - 37) >= 33),
    ),
    "birth-death, bursts": _jumps(
        BURSTS, "F[0, 10] (X >= 42)", lambda c: c.until(0, 10, lambda x: x >= 42)
    ),
    "birth-death, steep": _jumps(
        birth_death(0, 0.002, 1), "F[0, 10] (X >= 4)", lambda c: c.until(0, 10, lambda x: x >= 4)
    ),
    "birth-death, nested": _jumps(
        birth_death(10, 10, 1, top=80),
        "F[0, 10] G[0, 1] (X >= 30)",
        lambda c: _holds_for(c, 10, 1, lambda x: x >= 30),
    ),
    "birth": Case(
        "species X = 0\n-> X @ 40", "F[0, 1] (X >= 92)", lambda: stats.poisson.sf(91, 40)
    ),
    "decay, lasts": Case(
        DECAY[0], "G[0, 2] (X >= 45)", lambda: stats.binom.sf(44, 100, math.exp(-2))
    ),
    "decay, survives": Case(birth_death(3, 0, 1)[0], "G[0, 25] (X > 0)", lambda: 3 * math.exp(-25)),
    "slow step": Case("species X = 0\n-> X @ 1e-12", "F[0, 2] (X == 1)", lambda: 2e-12),
    "enzyme, fast": _jumps(
        ENZYME, "F[0, 20] (P >= 70)", lambda c: c.until(0, 20, lambda s, k: 100 - s - k >= 70)
    ),
    "enzyme, slow": _jumps(
        ENZYME, "G[0, 40] (P < 15)", lambda c: c.always(0, 40, lambda s, k: 100 - s - k < 15)
    ),
    "futile cycle": _jumps(
        FUTILE, "F[0, 100] (B <= 25)", lambda c: c.until(0, 100, lambda *x: 100 - sum(x) <= 25)
    ),
    "futile cycle, far": _jumps(
        FUTILE, "F[0, 100] (B <= 10)", lambda c: c.until(0, 100, lambda *x: 100 - sum(x) <= 10)
    ),
    "gene": _jumps(GENE, "F[0, 10] (P >= 110)", lambda c: c.until(0, 10, lambda m, p: p >= 110)),
    "diffusion": Case(BROWNIAN.format(0), "F[0, 1] (x >= 7)", lambda: _passage(7, 0, 1)),
    "diffusion, drift": Case(
        BROWNIAN.format(-1), "F[0, 20] (x >= 14)", lambda: _passage(14, -1, 20)
    ),
    "diffusion, both": Case(
        BROWNIAN.format(0), "F[0, 1] (x^2 >= 36)", lambda: 2 * _passage(6, 0, 1)
    ),
    "diffusion, escape": Case(
        RELAXING, "F[0, 20] (x > 5.5)", lambda: relaxing_passage(0, 5.5, 1, 0, 1, 20, step=1 / 64)
    ),
    "tumour": Case(
        (_EXAMPLES / "tumour.rxn").read_text("utf-8"),
        "F[0, 60] (volume >= 5700)",
        lambda: tumour(5700),
    ),
    "varying cells": Case(
        "species X = 0\nrandom k ~ gamma(40, 1)\n-> X @ k",
        "F[0, 1] (X >= 125)",
        lambda: stats.nbinom.sf(124, 40, 0.5),
    ),
    "diffusion, late": Case(
        RELAXING, "F[10, 10] (x < -5)", lambda: stats.norm.sf(5 / math.sqrt(0.5))
    ),
}
