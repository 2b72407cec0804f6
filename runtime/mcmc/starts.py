"""Where chains begin: around the optima that draws from the prior lead to.

A chain started from a raw draw of a wide prior mostly ends up in some poor local optimum. Every
optimum that may hold real mass gets chains, so that a second mode shows in R-hat.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from rxnc.runtime.abi import ExperimentError
from rxnc.runtime.control import Control
from rxnc.runtime.kernel import Reals
from rxnc.runtime.likelihood import Detail
from rxnc.runtime.mcmc.posterior import Posterior, Probe, root_of_inverse

_GROUP, _GROUPS_A_ROUND = 8, 4
_MIN_ROUNDS_IF_SMALL, _SMALL, _MAX_ROUNDS, _ENOUGH_HITS = 2, 20, 8, 3
_MAX_ITERATIONS, _TOLERANCE, _PATIENCE = 200, 0.05, 8
_DAMPINGS = np.array([1 / 30, 1 / 5, 1.0, 10.0])
_LONGEST_STEP = 1.5
NEGLIGIBLE = 9.0
"""A mode this far below the best in log mass is left out."""
_TRIES = 24


def finite_draws(probe: Probe, rng: np.random.Generator, count: int) -> Reals:
    """Draws from the prior, less those with no density. There may be fewer than asked for."""
    found: list[Reals] = []
    for _ in range(_TRIES):
        z = probe.posterior.coordinates.draw(rng, count)
        found += list(z[probe.value(z).energy < np.inf])
        if len(found) >= count or probe.control.stop_reason:
            break
    return np.array(found[:count]).reshape(-1, probe.posterior.size)


def no_density(probe: Probe, where: str) -> ExperimentError:
    if probe.control.stop_reason:
        return ExperimentError("stopped before the chains had a place to start")
    why = "the data are impossible there"
    if probe.posterior.constraint is not None:
        why = "the formula after `where` is false there, or " + why
    why = probe.counts["reason"] or why
    return ExperimentError(f"the posterior has no density at {where}: {why}")


def _descend(posterior: Posterior, key: list[int], control: Control) -> dict[str, Any]:
    probe = Probe(posterior, control)
    coordinates, rng = posterior.coordinates, np.random.default_rng(key)
    z = finite_draws(Probe(Posterior(posterior.likelihood, coordinates), control), rng, _GROUP)
    if not len(z):
        probe.smooth(coordinates.draw(rng, _GROUP), Detail.VALUE)
        return {"z": z, "energy": np.empty(0), "mass": np.empty(0), "counts": probe.counts}
    if posterior.rough:
        loose = Probe(Posterior(posterior.rough[0], coordinates), control)
        energy, mass = _minimise(loose, z)
        probe.count(loose.counts)
        # Only where the loose tolerance misleads, and it may matter, is the work done again.
        exact = probe.smooth(z, Detail.VALUE).energy
        again = ~(abs(exact - energy) < 1) & ~(exact > exact.min() + 100 + 10 * abs(exact - energy))
        mass, energy = np.where(again, 0, mass + energy - exact), exact
    else:
        energy, mass, again = np.empty(len(z)), np.empty(len(z)), np.ones(len(z), bool)
    if again.any():
        energy[again], mass[again] = _minimise(probe, polished := z[again])
        z[again] = polished
    return {"z": z, "energy": energy, "mass": mass, "counts": probe.counts}


def _minimise(probe: Probe, z: Reals) -> tuple[Reals, Reals]:
    """Levenberg-Marquardt on each row, in place and in lockstep, trying several dampings at once.
    Gives the energies, and the log masses by Laplace's approximation."""
    posterior, control, coordinates = probe.posterior, probe.control, probe.posterior.coordinates

    # The slope of an improper prior would pull what the data do not hold off to infinity.
    def pull(z: Reals) -> Reals:
        return np.where(coordinates.is_improper, -coordinates.place(z).prior_slope, 0.0)

    dampings, history = np.full(len(z), 10.0), np.full((_PATIENCE, len(z)), np.inf)
    energy, mass, going = np.empty(len(z)), np.empty(len(z)), np.arange(len(z))
    for iteration in range(_MAX_ITERATIONS):
        here = probe.smooth(z[going], Detail.CURVATURE)
        assert here.gradient is not None
        assert here.curvature is not None
        values, vectors = np.linalg.eigh(here.curvature)
        values, lean = np.maximum(values, 1.0), pull(z[going])
        energy[going], mass[going] = here.energy, -here.energy - 0.5 * np.log(values).sum(axis=1)
        along = np.einsum("si,sij->sj", here.gradient + lean, vectors)
        tried = dampings[going, np.newaxis] * _DAMPINGS
        steps = (
            along[:, np.newaxis] / (values[:, np.newaxis] + tried[..., np.newaxis])
        ) @ vectors.mT
        steps /= np.maximum(abs(steps).max(axis=-1, keepdims=True) / _LONGEST_STEP, 1)
        trials = z[going, np.newaxis] - steps
        found = probe.smooth(trials.reshape(-1, posterior.size), Detail.VALUE).energy
        gains = (
            here.energy[:, np.newaxis]
            - found.reshape(tried.shape)
            + (steps * lean[:, np.newaxis]).sum(-1)
        )
        best = np.arange(len(going)), np.nan_to_num(gains, nan=-np.inf).argmax(axis=1)
        improves = gains[best] > 0
        z[going[improves]] = trials[best][improves]
        dampings[going] = np.where(improves, tried[best], 100 * tried[:, -1])
        history[iteration % _PATIENCE, going] = np.where(improves, gains[best], 0)
        expected = 0.5 * (along**2 / values).sum(axis=1)
        # Far above the group's best, a start that creeps will not catch up.
        creeping = np.maximum(_TOLERANCE, 0.01 * (energy[going] - energy.min()))
        going = going[(history[:, going].sum(axis=0) > creeping) & (expected > _TOLERANCE / 10)]
        if not len(going) or control.stop_reason:
            break
    return energy, mass


def optima(probe: Probe) -> Reals:
    """Those that may hold real mass. More starts are tried until several have found the best."""
    posterior, control = probe.posterior, probe.control
    memo, parts = control.memo(), list[dict[str, Any]]()
    least = _MIN_ROUNDS_IF_SMALL if posterior.size <= _SMALL else 1
    for number in range(_MAX_ROUNDS):
        keys = [[control.seed, 0, number, group] for group in range(_GROUPS_A_ROUND)]
        parts += memo.step(partial(control.map, partial(_descend, posterior), keys))
        z, energy, mass = (
            np.concatenate([p[key] for p in parts]) for key in ("z", "energy", "mass")
        )
        hits = np.count_nonzero(energy < energy.min(initial=np.inf) + 2)
        if (number + 1 >= least and hits >= _ENOUGH_HITS) or not len(z) or control.stop_reason:
            break
    for part in parts:
        probe.count(part["counts"])
    if not np.isfinite(energy).any():
        raise no_density(probe, "any draw from the prior")
    kept = (energy < energy.min() + NEGLIGIBLE) | (mass > mass.max() - NEGLIGIBLE)
    return np.asarray(z[kept][np.argsort(energy[kept], kind="stable")])


def _farthest_apart(points: Reals, root: Reals, count: int) -> Reals:
    """The first point, then always the one farthest from those chosen, so each mode gets a turn."""
    whitened = np.linalg.solve(root, points.T).T
    order, distances = [0], np.full(len(points), np.inf)
    while len(order) < min(count, len(points)):
        distances = np.minimum(distances, ((whitened - whitened[order[-1]]) ** 2).sum(axis=1))
        order.append(int(distances.argmax()))
    return points[np.resize(order, count)]


def curvature_at(probe: Probe, z: Reals) -> Reals:
    curvature = probe.smooth(z, Detail.CURVATURE).curvature
    assert curvature is not None
    return curvature


def dispersed(probe: Probe, centres: Reals, chains: int, rng: np.random.Generator) -> Reals:
    """Twice as spread as the Laplace approximation, or as near to that as the posterior allows."""
    size = probe.posterior.size
    centres = _farthest_apart(centres, root_of_inverse(curvature_at(probe, centres[:1]))[0], chains)
    roots = root_of_inverse(curvature_at(probe, centres))
    ceiling = probe.smooth(centres, Detail.VALUE).energy + 2 * size + 8
    z, waiting = centres.copy(), np.ones(chains, bool)
    for attempt in range(_TRIES):
        noise = np.einsum("cij,cj->ci", roots, rng.standard_normal((chains, size)))
        trials = centres + 2 * 0.7**attempt * noise
        fits = waiting & (probe.value(trials).energy < ceiling)
        z[fits], waiting = trials[fits], waiting & ~fits
        if not waiting.any():
            return z
    # The constraint cuts these optima off, so take the best of what it allows near and far.
    nearby = (
        centres + scale * np.einsum("cij,cj->ci", roots, rng.standard_normal(z.shape))
        for scale in np.geomspace(1, 300, _TRIES)
    )
    pool = np.concatenate([z[~waiting], *nearby, finite_draws(probe, rng, 32 * chains)])
    energy = probe.value(pool).energy
    allowed = np.argsort(energy)[: np.count_nonzero(energy < np.inf)]
    if not len(allowed):
        raise no_density(probe, "any draw from the prior")
    z[waiting] = pool[np.resize(allowed, np.count_nonzero(waiting))]
    return z
