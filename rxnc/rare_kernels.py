"""The kernels and samplers for one route to a rare event."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

from rxnc.compiler.ir import goals
from rxnc.compiler.ir.expr import Expr, find
from rxnc.compiler.ir.likelihood_ratios import has_likelihood_ratios
from rxnc.planning import Plan
from rxnc.runtime.abi import RxnError
from rxnc.runtime.kernel import Kernel, Reals, Task
from rxnc.runtime.rare.draws import Draws
from rxnc.runtime.rare.forecasts import FORMS, forecast
from rxnc.runtime.rare.proposals import BINS, Steered
from rxnc.runtime.rare.routes import Route
from rxnc.runtime.rare.splitting import FORMULA_SCORE, MOST_LEVELS, Splitting
from rxnc.runtime.rare.strata import Strata
from rxnc.runtime.rare.trials import Ledger

if TYPE_CHECKING:
    from rxnc.runtime.priors import Prior

MOST_STEERED = 64
_MOST_SIGNS = 8


def _can_be_steered(plan: Plan[Any]) -> bool:
    system = plan.variant.system
    noises = len(system.channels) + len(find("noise", *system.expressions()))
    has_ratios = system.engine in ("sde", "cle") or has_likelihood_ratios(system)
    return has_ratios and 0 < noises <= MOST_STEERED


def _laws(plan: Plan[Any], row: int) -> dict[int, Prior]:
    """Of the continuous `random` parameters that depend on no others, by their inputs."""
    assert plan.experiment.target is not None
    exprs = [*plan.variant.system.expressions(), plan.variant.lower(plan.experiment.target)]
    laws = {}
    for given, draw in (node.args for node in find("override", *exprs)):
        if draw.op != "random" or find("random", *draw.args) or plan.posterior:
            continue
        from rxnc.runtime.priors import CONTINUOUS, Prior

        if draw.value.family in CONTINUOUS and math.isnan(plan.inputs.table[row, given.value]):
            args = [float(plan.inputs.column(arg, None)[row]) for arg in draw.args]
            bounds = {"hi": args.pop(), "lo": args.pop()} if draw.value.truncated else {}
            law = Prior.of(draw.value.family, *args, **bounds)
            # One with no spread, or with wrong arguments, is left to the kernel.
            if law.mass > 0 and law.quantile(0.25) < law.quantile(0.75):
                laws[given.value] = law
    return laws


def has_weights(plan: Plan[Any], row: int = 0) -> bool:
    return _can_be_steered(plan) or bool(_laws(plan, row))


def route(plan: Plan[Any], row: int, ledger: Ledger, formulas: tuple[Expr, ...]) -> Route:
    """The first formula is this route's, and the rest are the other routes'."""
    kernels = _Kernels(plan, row, ledger, formulas)
    return Route(kernels.importance if has_weights(plan, row) else None, kernels.splitting)


class _Kernels:
    def __init__(
        self, plan: Plan[Any], row: int, ledger: Ledger, formulas: tuple[Expr, ...]
    ) -> None:
        self._plan, self._row, self._ledger, self._formulas = plan, row, ledger, formulas

    def _kernel(self, **query: Any) -> tuple[Kernel, Task]:
        runs = self._plan.runs(self._plan.query(**query), self._ledger.control, rows=self._row)
        return runs.kernel, runs.task

    def importance(self, floor: float) -> Strata:
        choices = ("rare", "importance"), ("bins", BINS), ("steers", _can_be_steered(self._plan))
        kernel, task = self._kernel(values=self._formulas, choices=choices)
        draws = Draws(_laws(self._plan, self._row))
        return Strata(Steered(kernel, task, draws, self._ledger), floor)

    def splitting(self) -> Splitting:
        components = len(self._plan.variant.system.components)
        components = components if components <= _MOST_SIGNS else 0
        sizes = ("signs", components), ("forms", FORMS), ("levels", MOST_LEVELS)
        kernel, task = self._kernel(values=self._formulas, choices=(("rare", "splitting"), *sizes))
        table = self._ledger.step(partial(self._forecast, components))
        scores = [FORMULA_SCORE, table] if table.size else [FORMULA_SCORE]
        return Splitting(kernel, task, self._ledger, scores)

    def _forecast(self, components: int) -> Reals:
        target = goals.target(self._formulas[0])
        if target is None:
            return FORMULA_SCORE
        try:
            lo, hi = (float(self._plan.inputs.column(x, None)[self._row]) for x in target[:2])
            kernel, task = self._kernel(recorded=tuple(goals.signs(target, components)))
            return forecast(kernel, task, self._ledger, (lo, hi), target.is_lasting)
        except RxnError:
            # A window may be random, and runs may fail after the formula would have ended them.
            return FORMULA_SCORE
