"""Hamiltonian Monte Carlo with chains in lockstep, which keeps every lane busy.

The metric is the Gauss-Newton matrix averaged over the chains. In a sloppy, curved posterior that
follows the curvature which limits the step, where the draws' covariance does not.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rxnc.runtime.kernel import Reals
from rxnc.runtime.likelihood import Detail
from rxnc.runtime.mcmc.posterior import Flags, Local, Probe, root_of_inverse
from rxnc.runtime.mcmc.sampler import (
    Chains,
    Order,
    Recording,
    Sampler,
    Stretch,
    Tuning,
    within_covariance,
)
from rxnc.runtime.mcmc.starts import NEGLIGIBLE, curvature_at

DIVERGENCE = 1000.0
"""An error in energy past which a trajectory has flown off."""
_ACCEPTANCE, _DIVERGENCE_PENALTY = 0.85, 25.0
# The metric makes a step near 1 natural; far below this one, chains would only stand still.
_SHORTEST_STEP = 0.01
_MAX_LEAPS, _METRIC_POINTS = 512, 3


def step_error(accepted: Reals, diverged: Flags) -> float:
    """Positive if the step could be longer."""
    return max(float(accepted.mean() - _ACCEPTANCE - _DIVERGENCE_PENALTY * diverged.mean()), -0.85)


class Hmc(Sampler):
    chains, group, warmup, round = 16, 8, 200, 50

    def tune_at_start(self, probe: Probe, z: Reals) -> Tuning:
        metric = curvature_at(probe, z).mean(axis=0)
        step = 0.7 * probe.posterior.size**-0.25
        return {"metric": metric, "root": root_of_inverse(metric), "step": step, "reach": 1.0}

    def advance(
        self, probe: Probe, tuning: Tuning, chains: Chains, order: Order, rng: np.random.Generator
    ) -> Stretch:
        z, step, count = chains["z"], tuning["step"], len(chains["z"])
        here, recording = probe.smooth(z, Detail.GRADIENT), Recording(probe, z, order)
        accepted, diverged, log_steps = np.zeros(count), np.zeros(count), []
        excess = probe.excess(z, here.energy)
        while recording.wants_more:
            # Lengths and steps both vary, against resonance and to get through narrow places.
            duration = tuning["reach"] * rng.uniform(0.6, 2.2)
            leaps = min(math.ceil(duration / step), _MAX_LEAPS)
            steps = step * rng.uniform(0.7, 1.15, (count, 1))
            end, there, error = _leapfrog(probe, tuning["root"], z, here, steps, leaps, rng)
            chance = np.exp(-np.maximum(error, 0))
            end[error > DIVERGENCE] = z[error > DIVERGENCE]
            excess_there = probe.excess(end, there.energy)
            with np.errstate(invalid="ignore"):
                moves = error + excess_there - excess < rng.standard_exponential(count)
            moves &= error < DIVERGENCE
            for old, new in zip(
                (z, excess, *here[:3]), (end, excess_there, *there[:3]), strict=True
            ):
                old[moves] = new[moves]  # type: ignore[index]
            has_diverged = (error > DIVERGENCE) & (there.nllh < np.inf)
            accepted += chance
            diverged += has_diverged
            recording.add(z, here.energy)
            # A shorter step would not keep a trajectory out of where the model fails.
            if order.is_warming and (solved := there.nllh < np.inf).any():
                step *= math.exp(
                    step_error(chance[solved], has_diverged[solved])
                    / math.sqrt(recording.iterations + 1)
                )
                step = max(step, _SHORTEST_STEP)
            log_steps.append(math.log(step))
        return recording.stretch(
            Chains(z=z, energy=here.energy, nllh=here.nllh),
            accepted=accepted / max(recording.iterations, 1),
            divergences=diverged,
            log_step=np.full(count, np.mean(log_steps[len(log_steps) // 2 :] or [math.log(step)])),
        )

    def retune(self, probe: Probe, tuning: Tuning, stretch: Stretch, order: Order) -> Tuning:
        draws = stretch["draws"]
        count, length, size = draws.shape
        places = np.linspace(length - 1, length // 2, _METRIC_POINTS).astype(int)
        curvatures = curvature_at(probe, draws[:, places].reshape(-1, size)).reshape(
            count, -1, size, size
        )
        curvatures = curvatures.mean(axis=1)
        kept = _rescue_stragglers(stretch, curvatures)
        metric = 0.7 * curvatures[kept].mean(axis=0) + 0.3 * tuning["metric"]
        root = root_of_inverse(metric)
        whitened = draws[kept] @ np.linalg.inv(root).T
        widest = math.sqrt(np.linalg.eigvalsh(within_covariance(whitened))[-1])
        step = math.exp(stretch["figures"]["log_step"].mean())
        return {"metric": metric, "root": root, "step": step, "reach": max(widest, step)}

    def calmed(self, tuning: Tuning) -> Tuning:
        return tuning | {"step": max(0.7 * tuning["step"], _SHORTEST_STEP)}


def _rescue_stragglers(stretch: Stretch, curvatures: Reals) -> Flags:
    """Moves chains out of modes of no mass to where others are. Gives those that stayed."""
    energies, size = stretch["energies"], curvatures.shape[-1]
    energy = energies[:, energies.shape[1] // 2 :].mean(axis=1)
    mass = -energy - 0.5 * np.linalg.slogdet(curvatures)[1]
    # Within one mode the energy has a standard deviation of about sqrt(size / 2).
    margin = NEGLIGIBLE + 4 * math.sqrt(size / 2)
    is_lost = (energy > energy.min() + margin) & (mass < mass.max() - margin)
    donors = np.resize(np.flatnonzero(~is_lost), np.count_nonzero(is_lost))
    for column in (stretch["end"]["z"], stretch["end"]["energy"], stretch["end"]["nllh"]):
        column[is_lost] = column[donors]
    return np.asarray(~is_lost)


def _leapfrog(
    probe: Probe,
    root: Reals,
    start: Reals,
    here: Local,
    steps: Reals,
    leaps: int,
    rng: np.random.Generator,
) -> tuple[Reals, Local, Reals]:
    """The ends of the trajectories, and their errors in energy. One that flies off stops there."""
    assert here.gradient is not None
    z, momentum = start.copy(), rng.standard_normal(start.shape)
    initial = here.energy + 0.5 * (momentum**2).sum(axis=1)
    there = Local(here.energy.copy(), here.nllh.copy(), here.gradient.copy())
    assert there.gradient is not None
    kick, error = 0.5 * steps * (here.gradient @ root), np.zeros(len(z))
    going: Any = slice(None)
    for _ in range(leaps):
        momentum -= kick
        z[going] += (steps * momentum)[going] @ root.T
        there.energy[going], there.nllh[going], there.gradient[going], _ = probe.smooth(
            z[going], Detail.GRADIENT
        )
        kick = 0.5 * steps * (there.gradient @ root)
        momentum -= kick
        error[going] = (there.energy + 0.5 * np.einsum("ci,ci->c", momentum, momentum) - initial)[
            going
        ]
        if not error.max() <= DIVERGENCE:
            error[np.isnan(error)] = np.inf
            going = np.flatnonzero(error <= DIVERGENCE)
            momentum[error > DIVERGENCE] = there.gradient[error > DIVERGENCE] = 0
            if not len(going):
                break
        if probe.control.stop_reason:
            return start, here, np.full(len(z), DIVERGENCE)
    return z, there, error
