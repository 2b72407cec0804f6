"""The ellipsoid that holds most of the normal approximation at each optimum.

Its mass is found by importance sampling, which stays unbiased however poor that approximation is.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy import special

from rxnc.runtime.kernel import Reals
from rxnc.runtime.mcmc.posterior import Flags, Probe, root_of_inverse
from rxnc.runtime.mcmc.starts import curvature_at

_LEFT_OUT, _TRIALS = 0.1, 128


class Cores:
    def __init__(self, probe: Probe, optima: Reals, points: Reals) -> None:
        self._probe, self._optima = probe, optima
        self._roots = root_of_inverse(curvature_at(probe, optima))
        self._whiten = np.linalg.inv(self._roots).mT
        self._edge = special.chdtri(probe.posterior.size, _LEFT_OUT)
        self.shares = self._hold(points, range(len(optima))).mean(axis=1)
        """Of the points, in each."""

    def _hold(self, points: Reals, which: Iterable[int]) -> Flags:
        offsets = ((points - self._optima[i]) @ self._whiten[i] for i in which)
        return np.array([np.vecdot(x, x) < self._edge for x in offsets])

    def distinct(self, among: Flags) -> list[int]:
        """Those whose optimum lies in no earlier one."""
        found = list[int]()
        for i in np.flatnonzero(among).tolist():
            if not self._hold(self._optima[[i]], found).any():
                found.append(i)
        return found

    def log_masses(self, which: list[int]) -> Reals:
        size, roots = self._probe.posterior.size, self._roots[which]
        rng = np.random.default_rng([self._probe.control.seed, 5])
        noise = rng.standard_normal((_TRIALS, size))
        noise = noise[np.vecdot(noise, noise) < self._edge]
        trials = self._optima[which, np.newaxis] + noise @ roots.mT
        energy = self._probe.value(trials.reshape(-1, size)).energy.reshape(len(which), -1)
        log_sums = special.logsumexp(0.5 * np.vecdot(noise, noise) - energy, axis=1)
        log_volumes = np.linalg.slogdet(roots * np.sqrt(2 * np.pi))[1]
        return np.asarray(log_sums + log_volumes - np.log(_TRIALS))
