"""`infer k1, k2 from data where φ`."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rxnc import options
from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.experiment import Setting
from rxnc.compiler.ir.expr import ZERO
from rxnc.datasets import calibration, sources
from rxnc.inference import Inference, inference_of
from rxnc.options import Kind, one_of, option, whole
from rxnc.planning import Plan
from rxnc.runtime.control import Control
from rxnc.runtime.kernel import Kernel, Reals, Task
from rxnc.runtime.mcmc import sampling, starts
from rxnc.runtime.mcmc.coordinates import Coordinates
from rxnc.runtime.mcmc.posterior import Flags, Posterior, Probe
from rxnc.runtime.runs import Runs
from rxnc.runtime.space import Space
from rxnc.searching import space_of
from rxnc.variants import Query

DEFAULT_SECONDS = 600
_LOOSER = (1e-3, 1e-4, 1e-5)
MAX_NUMBERS = 2**28
_START = Kind(
    "`declared`, `prior`, the label of a fit, or a value for each parameter",
    lambda value: value if isinstance(value, str | tuple | Mapping | np.ndarray) else None,
)


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    method: str = option("auto", one_of("auto", *sampling.SAMPLERS, "smc"), "The sampler.")
    chains: int | None = option(
        None, whole(1, 4096), "Chains, or populations of `smc`; by default 8 to 32."
    )
    draws: int | None = option(
        None, whole(1), "Draws in each chain; by default until the diagnostics pass."
    )
    warmup: int | None = option(None, whole(0), "Iterations of tuning, which are not kept.")
    thin: int = option(1, whole(1), "Iterations for each draw.")
    start: Any = option(
        None,
        _START,
        "Where the chains begin; by default around the optima that prior draws lead to.",
    )


def queries(plan: Plan[Options]) -> list[Query]:
    sources(plan)
    space, chosen = space_of(plan), plan.options
    if (chosen.draws or 0) * (chosen.chains or 32) * len(space.names) > MAX_NUMBERS:
        raise error("that many draws would not fit in memory", hint="raise `thin` instead")
    if chosen.method in ("smc", "tempering"):
        for name, prior in zip(space.names, space.priors, strict=True):
            if not prior.is_proper:
                raise error(
                    f"`{chosen.method}` draws from the prior, and that of `{name}` is improper"
                )
    if chosen.method == "smc" and (chosen.warmup or chosen.thin > 1 or chosen.start is not None):
        raise error("`smc` takes no `warmup`, `thin` or `start`")
    if chosen.method == "smc" and chosen.draws and chosen.draws < 4 * len(space.names) + 8:
        raise error(f"`smc` needs at least {4 * len(space.names) + 8} draws in each population")
    where = plan.experiment.where
    return [] if where is None else [plan.query(values=(where,))]


@dataclass(frozen=True)
class _Holds:
    """Whether a formula is true of the ODE's path at each point."""

    kernel: Kernel
    task: Task
    slots: list[int]
    columns: list[int]

    def __call__(self, natural: Reals, control: Control) -> Flags:
        rows = self.task.inputs.repeat(len(natural), axis=0)
        rows[:, self.slots] = natural[:, self.columns]
        task = replace(self.task, inputs=rows, runs_per_row=1)
        runs = Runs(self.kernel, task, control.unlimited(), keeps_failures=True)
        return np.concatenate([b.finished & (b.values[:, 0] == 1) for b in runs.take(len(rows))])


def _constraint(plan: Plan[Options], space: Space, control: Control) -> _Holds | None:
    if not plan.queries:
        return None
    if plan.steady:
        raise error("`where` cannot be combined with `from steady(...)` on the statement")
    runs = plan.runs(plan.queries[0], control)
    if runs.manifest.is_random:
        raise error("the formula after `where` needs a model with no randomness")
    # A copy made by `per` belongs to its rows of the data, so the formula reads the declared value.
    names = [name for name in space.names if name in plan.variant.lower.slots]
    slots = [plan.inputs.slot(Setting(name, ZERO)) for name in names]
    return _Holds(runs.kernel, runs.task, slots, [space.names.index(name) for name in names])


def _start(plan: Plan[Options], posterior: Posterior, control: Control) -> Reals | None:
    start, space = plan.options.start, posterior.coordinates.space
    if start is None:
        return None
    if isinstance(start, str) and start == "prior":
        probe = Probe(posterior, control)
        z = starts.finite_draws(
            probe, np.random.default_rng([control.seed, 4]), plan.options.chains or 32
        )
        if not len(z):
            raise starts.no_density(probe, "any draw from the prior")
        return posterior.coordinates.place(z).natural
    if isinstance(start, str):
        found = {} if start == "declared" else getattr(plan.earlier.get(start), "parameters", None)
        if found is None:
            raise error(f"`start` must be {_START.description}, and `{start}` is none of these")
        start = {name: value for name, value in found.items() if name in space.names}
    try:
        if isinstance(start, Mapping):
            if unknown := start.keys() - set(space.names):
                raise error(f"`start` names `{min(unknown)}`, which is not inferred")
            columns = (start.get(*pair) for pair in zip(space.names, space.nominal, strict=True))
            start = np.column_stack(np.broadcast_arrays(*columns))
        points = np.array(start, np.float64, ndmin=2)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.shape[1:] != (len(space.names),) or not len(points):
        raise error(f"`start` needs a number for each of: {', '.join(space.names)}")
    for name, prior, column in zip(space.names, space.priors, points.T, strict=True):
        if len(outside := column[~((prior.lo <= column) & (column <= prior.hi))]):
            raise error(
                f"the start of `{name}`, {outside[0]:g}, is outside its prior's range "
                f"[{prior.lo:g}, {prior.hi:g}]"
            )
    return points


def _at(likelihood: Any, rtol: float) -> Any:
    script = likelihood.script
    return replace(likelihood, script=replace(script, settings={**script.settings, "rtol": rtol}))


def run(plan: Plan[Options], control: Control) -> Inference:
    chosen = plan.options
    if not chosen.time_limit and not chosen.draws:
        control.deadline = time.monotonic() + DEFAULT_SECONDS
    found = calibration(plan, control, only_steers=True)
    coordinates = Coordinates(found.space, keeps_flat=chosen.method == "dram")
    rough = () if chosen.rtol else tuple(_at(found.likelihood, rtol) for rtol in _LOOSER)
    posterior = Posterior(
        found.likelihood, coordinates, _constraint(plan, found.space, control), rough
    )
    start = _start(plan, posterior, control)
    request = sampling.Request(chosen.chains, chosen.draws, chosen.warmup, chosen.thin, start)
    if chosen.method == "auto":
        sample = sampling.automatically(posterior, request, control)
    elif chosen.method == "smc":
        sample = sampling.by_particles(posterior, request, control)
    else:
        sampler = sampling.SAMPLERS[chosen.method]()
        sample = sampling.by_chains(chosen.method, sampler, posterior, request, control)
    result = inference_of(sample, found.space, found.likelihood)
    result.engine, result.notes = "ode", [*found.notes, *result.notes]
    result.stopped = control.stop_reason if sample.complaints or chosen.draws else None
    return result
