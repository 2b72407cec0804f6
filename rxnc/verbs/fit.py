"""`fit names to data`: the parameters of greatest likelihood."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rxnc import options
from rxnc.compiler.diagnostics import error
from rxnc.compiler.extras import require
from rxnc.datasets import Calibration, calibration, sources
from rxnc.estimators.choice import ODE
from rxnc.layout import table
from rxnc.options import FRACTION, Kind, one_of, option, whole
from rxnc.penalties import PENALTIES, penalties_of
from rxnc.planning import Plan
from rxnc.runtime.compiled_likelihood import CompiledLikelihood
from rxnc.runtime.control import Control
from rxnc.runtime.fitting.descent import DESCENTS
from rxnc.runtime.fitting.estimation import Estimate, estimate
from rxnc.runtime.fitting.fisher import uncertainty
from rxnc.runtime.fitting.multistart import AGREEMENT, Strategy, agreeing
from rxnc.runtime.fitting.objective import Coordinates, Objective, Part
from rxnc.runtime.fitting.prior_terms import PriorTerm
from rxnc.runtime.fitting.searches import SEARCHES
from rxnc.runtime.kernel import Reals
from rxnc.runtime.likelihood import Detail, Likelihood, Predictions
from rxnc.runtime.results import HIDDEN, Result
from rxnc.searching import space_of
from rxnc.variants import Query

_ROUGH_RTOL, _ROUGH_STEPS = 1e-4, 2000
"""For exploring. A run that is slow to fail holds up all the lanes beside it."""
_DEAR_STARTS = 8
"""For a likelihood of random dynamics, where a point costs as much as hundreds of solves."""
_NAMES = one_of(*DESCENTS, *SEARCHES, "hybrid")


def _method(value: Any) -> Strategy | None:
    match value:
        case "hybrid":
            return Strategy("differential_evolution")
        case str() if value in DESCENTS:
            return Strategy(descent=value)
        case str() if value in SEARCHES:
            return Strategy(value)
        case [str(search)] if search in SEARCHES:
            return Strategy(search, None)
        case [str(search), str(descent)] if search in SEARCHES and descent in DESCENTS:
            return Strategy(search, descent)
    return None


@dataclass(frozen=True, kw_only=True)
class SearchOptions(options.Options):
    """What `fit` shares with `profile`."""

    method: Strategy = option(
        Strategy(),
        Kind(f"{_NAMES.description}, or a list such as `[cmaes, lbfgs]`", _method),
        "A local method, a global one that `trust_region` finishes, or `[global, local]`.",
    )
    starts: int | None = option(None, whole(1, 10**6), "By default, until enough of them agree.")
    evaluations: int | None = option(None, whole(1, 10**9), "The most for each start.")
    confidence: float = option(0.95, FRACTION, "Of the intervals.")

    @property
    def strategy(self) -> Strategy:
        return replace(self.method, starts=self.starts, evaluations=self.evaluations)


@dataclass(frozen=True, kw_only=True)
class Options(SearchOptions):
    penalty: tuple[Any, ...] = option((), PENALTIES, "Added to the negative log-likelihood.")
    objective: str = option("likelihood", one_of("likelihood"), "What the fit optimises.")


@dataclass(kw_only=True, repr=False, eq=False)
class Fitted(Result):
    parameters: dict[str, float]
    nllh: float
    """With all its constants, and without any penalty or prior."""
    objective: float
    """What was minimised."""
    chi2: float
    intervals: dict[str, tuple[float, float]]
    confidence: float
    aic: float
    bic: float
    measurements: int
    starts: int
    reached: int
    """How many starts ended at the best value."""
    failed: int
    evaluations: int
    unidentified: list[str]
    identifiability: list[str]
    """What the data leave open, in words."""
    start_values: Reals = field(metadata=HIDDEN)
    """Where each start ended, best first. Infinite if it failed."""
    start_parameters: Reals = field(metadata=HIDDEN)
    covariance: Reals = field(metadata=HIDDEN)
    predictions: Predictions = field(metadata=HIDDEN)
    """At the estimate, which is their only point."""

    def to_pandas(self) -> Any:
        rows = {name: (self.parameters[name], *ends) for name, ends in self.intervals.items()}
        frame = require("pandas", extra="tables").DataFrame.from_dict(
            rows, orient="index", columns=["estimate", "lower", "upper"]
        )
        return frame.rename_axis("parameter")

    def summary(self) -> list[str]:
        is_plain = math.isclose(self.objective, self.nllh, rel_tol=1e-6, abs_tol=1e-4)
        objective = "" if is_plain else f"objective {self.objective:.8g}, "
        failed = f", {self.failed:,} failed" if self.failed else ""
        return [
            *table(interval_rows(self.parameters, self.intervals, self.confidence)),
            f"{objective}nllh {self.nllh:.8g}, AIC {self.aic:.6g}, BIC {self.bic:.6g}, "
            f"{self.measurements:,} measurements",
            f"{self.method}: {self.reached:,} of {self.starts:,} starts came within "
            f"{AGREEMENT:g} of the best value{failed}",
            *self.identifiability,
        ]


def interval_rows(
    estimates: Mapping[str, float], intervals: Mapping[str, tuple[float, float]], confidence: float
) -> list[list[str]]:
    def shown(end: float) -> str:
        return "unknown" if math.isnan(end) else "open" if math.isinf(end) else f"{end:.6g}"

    body = [
        [name, f"{estimates[name]:.6g}", f"[{shown(lo)}, {shown(hi)}]"]
        for name, (lo, hi) in intervals.items()
    ]
    return [["", "estimate", f"{100 * confidence:g}% interval"], *body]


def queries(plan: Plan[Any]) -> list[Query]:
    if plan.experiment.requirements:
        raise error("`fit` does not support `where` yet")
    sources(plan)
    space_of(plan)
    return []


def objective_of(plan: Plan[Any], control: Control) -> tuple[Objective, Calibration]:
    found = calibration(plan, control)
    space, counted = found.space, found.objective_priors
    priors = tuple(
        Part(np.array([i]), PriorTerm(space.priors[i], counted[name]))
        for i, name in enumerate(space.names)
        if name in counted
    )
    rough = _rough(found.likelihood, plan.options)
    return Objective(found.likelihood, Coordinates(space), priors, rough), found


def strategy_for(asked: SearchOptions, found: Calibration) -> Strategy:
    strategy = asked.strategy
    if found.method == ODE or strategy.search or strategy.starts:
        return strategy
    return replace(strategy, starts=_DEAR_STARTS)


def _rough(likelihood: Likelihood, asked: options.Options) -> Likelihood | None:
    if not isinstance(likelihood, CompiledLikelihood) or (asked.rtol or 0) >= _ROUGH_RTOL:
        return None
    rough = likelihood.at_tolerance(_ROUGH_RTOL)
    steps = asked.max_steps or _ROUGH_STEPS + 2 * rough.script.stops
    rough.script = replace(rough.script, max_steps=steps)
    return rough


def run(plan: Plan[Options], control: Control) -> Fitted:
    objective, found = objective_of(plan, control)
    strategy, space = strategy_for(plan.options, found), objective.coordinates.space
    penalties = penalties_of(plan, space, plan.options.penalty)
    best = estimate(objective, strategy, space.nominal[None], control, penalties)
    result = described(objective, best, strategy.name, plan.options.confidence, control)
    result.notes[:0] = found.notes
    result.engine, result.approximate = found.engine, found.is_approximate
    return result


def described(
    objective: Objective, best: Estimate, method: str, confidence: float, control: Control
) -> Fitted:
    likelihood, coordinates, ends = objective.likelihood, objective.coordinates, best.ends
    names, natural = coordinates.space.names, best.natural
    # An answer is still wanted after a time limit or Ctrl-C.
    unhurried = Control(control.seed)
    local = likelihood.evaluate(natural[None], Detail.CURVATURE, unhurried)
    assert local.curvature is not None
    slopes = coordinates.slopes(natural)
    information = local.curvature[0] * np.outer(slopes, slopes)
    spread = uncertainty(coordinates, natural, information, confidence)
    removed = sum(int(np.sum(natural[p.members] == 0)) for p in best.penalties if p.kink)
    nllh, free = float(local.nllh[0]), len(names) - removed
    return Fitted(
        method=method,
        stopped=control.stop_reason,
        notes=_warnings(coordinates, best),
        parameters=dict(zip(names, natural.tolist(), strict=True)),
        nllh=nllh,
        objective=best.value if objective.parts or best.penalties else nllh,
        chi2=float(local.chi2[0]),
        intervals=dict(zip(names, map(tuple, spread.intervals.tolist()), strict=True)),
        confidence=confidence,
        aic=2 * nllh + 2 * free,
        bic=2 * nllh + free * math.log(likelihood.measurements),
        measurements=likelihood.measurements,
        starts=len(ends.values),
        reached=agreeing(ends.values),
        failed=int(np.isinf(ends.values).sum()),
        evaluations=int(ends.evaluations.sum()),
        unidentified=[names[i] for i in np.flatnonzero(~spread.is_identified)],
        identifiability=spread.statements,
        start_values=ends.values,
        start_parameters=coordinates.natural(ends.points),
        covariance=spread.covariance,
        predictions=likelihood.predict(natural[None], unhurried),
    )


def _warnings(coordinates: Coordinates, best: Estimate) -> list[str]:
    notes, ends, space = [], best.ends, coordinates.space
    is_at_end = (best.natural == space.box).any(0) & (best.natural != 0)
    if best.penalties:
        notes.append("the intervals are the likelihood's, and make no allowance for the penalty")
    if is_at_end.any():
        names = ", ".join(space.names[i] for i in np.flatnonzero(is_at_end))
        notes.append(f"at an end of the range, so a wider one may fit better: {names}")
    if not ends.has_converged[ends.values < best.value + 1e-3].any():
        notes.append("the best start was not seen to converge")
    if len(ends.values) > 1 and agreeing(ends.values) == 1:
        notes.append(
            "only one start reached the best value, so more `starts` may find a better one"
        )
    return notes
