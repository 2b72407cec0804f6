"""Runs a sampler until its diagnostics pass, or until that is hopeless or time is up."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from rxnc.runtime.abi import ExperimentError
from rxnc.runtime.control import Control
from rxnc.runtime.kernel import Reals
from rxnc.runtime.mcmc import judging, smc, starts
from rxnc.runtime.mcmc.coordinates import Coordinates
from rxnc.runtime.mcmc.diagnostics import (
    MAX_DIVERGENT_SHARE,
    Diagnosis,
    are_stuck_apart,
    diagnose,
)
from rxnc.runtime.mcmc.hmc import Hmc
from rxnc.runtime.mcmc.nuts import Nuts
from rxnc.runtime.mcmc.posterior import Counts, Posterior, Probe
from rxnc.runtime.mcmc.sampler import Chains, Order, Sampler, Stretch, Tuning, run_round
from rxnc.runtime.mcmc.tempering import Tempering
from rxnc.runtime.mcmc.tolerances import loosened
from rxnc.runtime.mcmc.walks import Dram, Evolution

SAMPLERS: dict[str, type[Sampler]] = {
    "hmc": Hmc,
    "nuts": Nuts,
    "dram": Dram,
    "de": Evolution,
    "tempering": Tempering,
}
# Warm-up is cut into rounds of these shares, since early tuning is soon out of date.
_WARMUP_SHARES = (0.04, 0.04, 0.06, 0.06, 0.1, 0.1, 0.15, 0.2, 0.25)
_LONGEST_WARMING, _STAND_IN_ROUNDS = 4, 3
_FIRST_CHECK_ROUNDS, _CHECK_GROWTH = 4, 1.2
_MAX_KEPT, _MAX_CALMINGS = 2048, 12
_POPULATIONS, _PARTICLES, _MAX_PARTICLES, _EVIDENCE_ERROR = 8, 512, 2**15, 0.03
_LARGEST_FOR_SMC, _SMALL, _SMALL_IF_CUT, _PATIENCE = 30, 5, 10, 100_000


class Request(NamedTuple):
    """What is left as None is chosen as the run goes."""

    chains: int | None = None
    draws: int | None = None
    warmup: int | None = None
    thin: int = 1
    start: Reals | None = None
    """In natural values: one row, or one for each chain."""


@dataclass
class Sample:
    method: str
    natural: Reals
    """[chain][draw][parameter]"""
    parameters: Diagnosis
    data: judging.DataSpace | None
    runaways: list[str]
    complaints: list[str]
    """Why it has not converged, if it has not."""
    counts: Counts
    is_split: bool = False
    """Whether chains are stuck in different places, or away from a mode."""
    figures: dict[str, Any] = field(default_factory=dict)


def judge(method: str, probe: Probe, z: Reals, complaints: list[str], is_last: bool) -> Sample:
    """Data space costs solves, so it waits until parameter space passes or there is no more."""
    natural = probe.posterior.coordinates.place(z).natural
    parameters, loose = diagnose(natural), judging.runaways(probe, natural)
    complaints = [*parameters.complaints(probe.posterior.coordinates.space.names), *complaints]
    if loose:
        names = ", ".join(f"`{name}`" for name in loose)
        complaints.insert(
            0,
            f"the chains run off under the improper prior of {names}: give a proper one",
        )
    data = judging.in_data_space(probe, natural) if is_last or not complaints else None
    if data is not None:
        complaints += [f"in data space, {text}" for text in data.diagnosis.complaints(data.names)]
    is_split = are_stuck_apart(natural, parameters)
    if is_split:
        complaints.append(
            "the chains are stuck in different modes: try `method = smc` or `tempering`"
        )
    return Sample(method, natural, parameters, data, loose, complaints, probe.counts, is_split)


class _Run:
    def __init__(self, method: str, sampler: Sampler, probe: Probe, request: Request) -> None:
        self._method, self._sampler, self._probe, self._request = method, sampler, probe, request
        control = self._control = probe.control
        rng, count = np.random.default_rng([control.seed, 1]), request.chains or sampler.chains
        self._optima = starts.optima(probe) if request.start is None else None
        if request.start is None:
            z = starts.dispersed(probe, np.asarray(self._optima), count, rng)
        else:
            z = probe.posterior.coordinates.of(request.start)[np.arange(count) % len(request.start)]
            if not (probe.value(z).energy < np.inf).all():
                raise starts.no_density(probe, "the start")
        probe.posterior = self._unwalled = loosened(probe, z, isinstance(sampler, Hmc))
        if sampler.has_walls:
            walled = Coordinates(probe.posterior.coordinates.space, has_walls=True)
            z = walled.of(probe.posterior.coordinates.place(z).natural)
            probe.posterior = replace(probe.posterior, coordinates=walled)
        self._tuning, self._chains = sampler.tune_at_start(probe, z), sampler.begin(probe, z)
        self._memo, self._rounds, self.iterations = control.memo(), itertools.count(), 0
        self._stand_ins: list[Stretch] = []

    def _round(self, order: Order) -> Stretch:
        key = [self._control.seed, 2, next(self._rounds)]

        def compute() -> tuple[Stretch, Tuning, Counts]:
            probe, tuning = Probe(self._probe.posterior, self._control), self._tuning
            stretch = run_round(self._sampler, probe, tuning, self._chains, order, key)
            if order.is_warming and not self._control.stop_reason:
                tuning = self._sampler.retune(probe, tuning, stretch, order)
            stretch["figures"] = {name: x for name, x in stretch["figures"].items() if x.ndim == 1}
            return stretch, tuning, probe.counts

        stretch, self._tuning, counts = self._memo.step(compute)
        self._probe.count(counts)
        self._chains = Chains(**stretch["end"])
        self.iterations += stretch["draws"].shape[1] * order.thin
        return stretch

    def warm_up(self, iterations: int) -> list[Stretch]:
        """Gives its last rounds."""
        latest = deque[Stretch](maxlen=_STAND_IN_ROUNDS)
        for share in _WARMUP_SHARES:
            length = max(round(share * iterations), 4)
            # A long share is cut up, so that tuning and checkpoints keep pace.
            rounds = -(-length // (_LONGEST_WARMING * self._sampler.round))
            thin = -(-length // (rounds * self._sampler.round))
            for _ in range(rounds if iterations else 0):
                if not self._control.stop_reason:
                    latest.append(self._round(Order(length // (rounds * thin), thin, True)))
        return list(latest)

    def samples(self) -> Iterator[Sample]:
        """Ever longer ones. Without a set number of draws, too many divergences shorten the
        step, and only every other draw is kept when they grow many."""
        sampler, request, control = self._sampler, self._request, self._control
        warmup = request.warmup
        if warmup is None:
            warmup = sampler.warmup * (
                1 if isinstance(sampler, Hmc) else 1 + self._probe.posterior.size // 4
            )
        self._stand_ins = self.warm_up(warmup)
        kept, thin, calmings, calmed_at = list[Stretch](), request.thin, 0, 0
        due = request.draws or _FIRST_CHECK_ROUNDS * sampler.round
        while True:
            length = sum(stretch["draws"].shape[1] for stretch in kept)
            draws = min(max(sampler.round // thin, 2), due - length if request.draws else due)
            kept.append(self._round(Order(draws, thin, is_warming=False)))
            kept[-1]["figures"]["iterations"] = np.array([kept[-1]["draws"].shape[1] * thin])
            length += kept[-1]["draws"].shape[1]
            figures, latest = _totals(kept), _totals(kept[calmed_at:])
            may_retune = not request.draws and calmings < _MAX_CALMINGS and not control.stop_reason
            if may_retune and _is_rough(latest) and latest["divergences"] >= 4:
                self._tuning, calmings = sampler.calmed(self._tuning), calmings + 1
                # Draws with a few divergences are diluted sooner than they are replaced.
                if _is_rough(figures, allowance=3):
                    if calmings % 3 == 0:
                        yield self._judged(kept, figures, is_last=False)
                    self._stand_ins, kept = self._stand_ins + kept, []
                calmed_at = len(kept)
            elif length >= due or control.stop_reason:
                yield self._judged(
                    kept, figures, is_last=bool(request.draws or control.stop_reason)
                )
                due = math.ceil(length * _CHECK_GROWTH)
                if length > _MAX_KEPT:
                    kept, thin, due = [_halved(stretch) for stretch in kept], 2 * thin, due // 2

    def _judged(self, kept: list[Stretch], figures: dict[str, Any], is_last: bool) -> Sample:
        z = np.concatenate([stretch["draws"] for stretch in kept], axis=1)
        complaints = [
            f"{figures['divergences']:,} of {figures['transitions']:,} trajectories diverged"
        ] * _is_rough(figures)
        if self._control.stop_reason and z.shape[1] < self._sampler.round:
            z = np.concatenate([*(stretch["draws"] for stretch in self._stand_ins), z], axis=1)
            complaints.append("it stopped so early that draws from its tuning had to stand in")
        if not z.shape[1]:
            z = self._chains["z"].reshape(len(z), -1, z.shape[2])[:, :1]
        sample = judge(self._method, self._probe, z, complaints, is_last)
        if not sample.complaints and self._leaves_out_a_mode(sample.natural):
            sample.is_split = True
            sample.complaints.append(
                "the chains never reached another mode: try `method = smc` or `tempering`"
            )
        sample.figures = {"iterations": self.iterations, "acceptance": figures["acceptance"]}
        if isinstance(self._sampler, Hmc):
            sample.figures["divergences"] = figures["divergences"]
        return sample

    def _leaves_out_a_mode(self, natural: Reals) -> bool:
        posterior = self._unwalled
        if self._optima is None:
            try:
                self._optima = starts.optima(Probe(posterior, self._control))
            except ExperimentError:
                # A start is often given because no draw from the prior has any density.
                return False
        probe, z = Probe(posterior, self._control.unlimited()), posterior.coordinates.of(natural)
        # Only given starts, or few chains, can leave an outlying optimum without a chain.
        is_narrow = self._request.start is not None or len(natural) < self._sampler.chains
        return judging.passes_modes_by(probe, self._optima, z) or (
            is_narrow and judging.leaves_out_a_mode(probe, self._optima, z)
        )


def _is_rough(figures: dict[str, Any], allowance: float = 1) -> bool:
    return bool(figures["divergences"] > allowance * MAX_DIVERGENT_SHARE * figures["transitions"])


def _halved(stretch: Stretch) -> Stretch:
    return stretch | {"draws": stretch["draws"][:, 1::2]}


def _totals(kept: list[Stretch]) -> dict[str, Any]:
    figures = [stretch["figures"] for stretch in kept]
    lengths = np.array([part["iterations"][0] for part in figures])
    return {
        "transitions": int(lengths.sum()) * len(figures[0]["accepted"]),
        "divergences": int(sum(np.sum(part.get("divergences", 0)) for part in figures)),
        "acceptance": float(
            np.average([part["accepted"].mean() for part in figures], weights=lengths + 1e-9)
        ),
    }


def by_chains(
    method: str,
    sampler: Sampler,
    posterior: Posterior,
    request: Request,
    control: Control,
    is_worth_particles: bool = False,
) -> Sample:
    """If the chains are slow and it `is_worth_particles`, those get one try."""
    probe = Probe(posterior, control)
    for sample in _Run(method, sampler, probe, request).samples():
        is_hopeless = sample.is_split or sample.runaways
        if not sample.complaints or is_hopeless or request.draws or control.stop_reason:
            break
        if is_worth_particles and probe.counts["evaluations"] > _PATIENCE:
            is_worth_particles = False
            with suppress(ExperimentError):
                other = by_particles(posterior, Request(), control, 4 * _PARTICLES)
                if not other.complaints:
                    return other
    sample.data = sample.data or judging.in_data_space(probe, sample.natural)
    return sample


def by_particles(
    posterior: Posterior, request: Request, control: Control, most: int = _MAX_PARTICLES
) -> Sample:
    """With ever more particles, until the diagnostics pass and the evidence is precise."""
    probe, memo, sample = Probe(posterior, control), control.memo(), None
    particles, count = request.draws or _PARTICLES, request.chains or _POPULATIONS
    optima = starts.optima(probe)
    while True:
        keys = [[control.seed, 3, particles, population] for population in range(count)]
        found = memo.step(partial(control.map, partial(smc.population, posterior, particles), keys))
        for population in found:
            probe.count(population["counts"])
        if min(population["heat"] for population in found) < 1:
            if sample is None:
                raise ExperimentError("stopped before the particles had reached the posterior")
            return sample
        logs = np.array([population["log_evidence"] for population in found])
        log_evidence = special.logsumexp(logs) - math.log(count)
        error = (
            float(np.exp(logs - log_evidence).std(ddof=1) / math.sqrt(count))
            if count > 1
            else math.nan
        )
        z = np.array([population["z"] for population in found])
        is_partial = judging.misses_a_mode(probe, optima, z, log_evidence)
        missed = "the particles missed a narrow mode, so the evidence is too low: try `tempering`"
        lagging = "the particles were still drifting, so they and the evidence are off"
        complaints = [lagging] * smc.are_drifting(found) + [missed] * is_partial
        sample = judge("smc", probe, z, complaints, is_last=True)
        sample.figures = {"log_evidence": log_evidence, "log_evidence_error": error}
        is_done = not sample.complaints and not error > _EVIDENCE_ERROR
        if is_done or request.draws or particles >= most or control.stop_reason:
            return sample
        particles *= 2 if error < 1.5 * _EVIDENCE_ERROR else 4


def automatically(posterior: Posterior, request: Request, control: Control) -> Sample:
    """HMC, unless its chains find modes that they cannot cross and particles may, or are slow on a
    small problem: gradients show neither cliffs nor a constraint."""
    has_fallback = (
        posterior.size <= _LARGEST_FOR_SMC and not posterior.coordinates.is_improper.any()
    )
    is_small = posterior.size <= (_SMALL if posterior.constraint is None else _SMALL_IF_CUT)
    sample = by_chains("hmc", Hmc(), posterior, request, control, has_fallback and is_small)
    if not sample.complaints or not has_fallback or request.draws or control.stop_reason:
        return sample
    try:
        other = by_particles(posterior, Request(), control)
    except ExperimentError:
        return sample
    return sample if other.complaints and control.stop_reason else other
