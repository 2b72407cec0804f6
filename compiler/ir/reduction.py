"""Turns algebraic rules and fast reactions into `let`s, which leaves an ordinary ODE."""

from __future__ import annotations

from dataclasses import replace

from rxnc.compiler.ir.model import Model
from rxnc.compiler.ir.reduction_algebraic import solve_constraints
from rxnc.compiler.ir.reduction_fast import equilibrate


def reduce(model: Model) -> Model:
    """An equivalent model with neither. It may have further vars, which are not recorded."""
    model = replace(model, default_record=model.default_record or tuple(model.states))
    if model.constraints:
        model = solve_constraints(model)
    if any(reaction.is_fast for reaction in model.reactions):
        model = equilibrate(model)
    return model
