"""A statement's data, with each condition's inputs as formulas of the free names."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.expr import Expr, find
from rxnc.compiler.ir.lowering import Lowering
from rxnc.compiler.ir.problem import Problem
from rxnc.datasets import Data, gather
from rxnc.estimators.binding import shared_inputs, substituted, with_settings
from rxnc.planning import Plan
from rxnc.runtime.control import Control
from rxnc.runtime.space import Space
from rxnc.searching import space_of

Inputs = list[Expr]
"""For each slot, a formula of the free names' symbols. NaN leaves it to its declared formula."""


def data_and_space(
    plan: Plan[Any], control: Control, engine: str | None = None
) -> tuple[Data, Space]:
    """As if the statement named `engine`. A `per` parameter is in the space as its copies."""
    space, named = space_of(plan), copy.copy(plan)
    named.options = replace(plan.options, engine=engine or plan.options.engine)
    data = gather(named, control, space.names)
    return data, data.space_with_copies(plan, space)


def obstacle(problem: Problem) -> str | None:
    """What keeps the data from being independent measurements of paths that start at time 0."""
    if any(len(c.periods) > 1 or c.periods[0].start for c in problem.conditions):
        return "`from steady`, or an experiment of several periods"
    if any(np.isinf(series.times).any() for series in problem.series):
        return "measurements of the steady state, at time `inf`"
    return "correlated measurement errors" if problem.correlations else None


def inputs_of(lower: Lowering, problem: Problem, condition: int, names: Sequence[str]) -> Inputs:
    shared = shared_inputs(lower, problem, names)
    inputs = with_settings(lower, shared, problem.conditions[condition].periods[0].settings)
    if find("random", *inputs):
        raise error("a value in `given` must be fixed, but depends on a `random` one")
    return inputs


def resolved(lowered: Expr, inputs: Inputs) -> Expr:
    return substituted(lowered, inputs.__getitem__)
