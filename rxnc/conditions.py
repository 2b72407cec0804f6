"""A statement's data, with each condition's inputs as formulas of the free names."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.experiment import Setting
from rxnc.compiler.ir.expr import Expr, constant, find, fold, symbol
from rxnc.compiler.ir.lowering import Lowering
from rxnc.compiler.ir.problem import Problem
from rxnc.compiler.kernels.measurements.scopes import slot_of
from rxnc.datasets import Data, gather
from rxnc.planning import Plan
from rxnc.runtime.control import Control
from rxnc.runtime.space import Space
from rxnc.searching import space_of

Inputs = Callable[[int], Expr]
"""For each slot, a formula of the free names' symbols. NaN leaves it to its declared formula."""


def data_and_space(
    plan: Plan[Any], control: Control, engine: str | None = None
) -> tuple[Data, Space]:
    """As if the statement named `engine`. A `per` parameter is in the space as its copies."""
    space, named = space_of(plan), copy.copy(plan)
    named.options = replace(plan.options, engine=engine or plan.options.engine)
    data = gather(named, control, space.names)
    free, priors = data.with_copies(space.names), dict(zip(space.names, space.priors, strict=True))
    nominal = np.array([data.values(plan, name)[0] for name in free])
    return data, Space(tuple(free), tuple(priors[name] for name in free.values()), nominal)


def obstacle(problem: Problem) -> str | None:
    """What keeps the data from being independent measurements of paths that start at time 0."""
    if any(len(c.periods) > 1 or c.periods[0].start for c in problem.conditions):
        return "`from steady`, or an experiment of several periods"
    if any(np.isinf(series.times).any() for series in problem.series):
        return "measurements of the steady state, at time `inf`"
    return "correlated measurement errors" if problem.correlations else None


def resolved(lowered: Expr, inputs: Inputs) -> Expr:
    def combine(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "override":
            return args[1] if args[0].is_constant and np.isnan(args[0].value) else args[0]
        return inputs(node.value) if node.op == "input" else node.with_args(args)

    return fold(lowered, combine)


def inputs_of(lower: Lowering, problem: Problem, condition: int, names: Sequence[str]) -> Inputs:
    free = {lower.slots[name]: symbol(name) for name in names}

    def declared(slot: int) -> Expr:
        return free.get(slot) or constant(lower.defaults[slot])

    settings = problem.conditions[condition].periods[0].settings
    return _layer(lower, _layer(lower, declared, problem.given), settings)


def _layer(lower: Lowering, base: Inputs, settings: Sequence[Setting]) -> Inputs:
    by_slot, begun = {slot_of(lower, setting): setting for setting in settings}, set()

    @functools.cache
    def inputs(slot: int) -> Expr:
        if slot not in by_slot:
            return base(slot)
        _, formula, span = by_slot[slot]
        assert isinstance(formula, Expr)
        if slot in begun:
            raise error("these values are given in terms of each other", span)
        begun.add(slot)
        lowered = lower(formula, at_start=True)
        value = resolved(lowered, lambda other: base(slot) if other == slot else inputs(other))
        if find("random", value):
            raise error("this needs a fixed value, but depends on a `random` one", span)
        return value

    return inputs
