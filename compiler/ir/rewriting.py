"""Applying one change to every expression of a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from rxnc.compiler.ir.expr import Expr
from rxnc.compiler.ir.model import Model, Side


def map_expressions(model: Model, change: Callable[[Expr], Expr]) -> Model:
    """Covers what decides a run's path, and so leaves priors and definitions as they are."""

    def optional(expr: Expr | None) -> Expr | None:
        return expr and change(expr)

    def pairs(side: Side) -> Side:
        return tuple((name, change(value)) for name, value in side)

    return replace(
        model,
        parameters={n: replace(p, value=change(p.value)) for n, p in model.parameters.items()},
        states={
            name: replace(s, initial=change(s.initial), equation=optional(s.equation))
            for name, s in model.states.items()
        },
        lets={name: replace(let, value=change(let.value)) for name, let in model.lets.items()},
        reactions=tuple(
            r._replace(
                reactants=pairs(r.reactants),
                products=pairs(r.products),
                rate=change(r.rate),
                delay=optional(r.delay),
            )
            for r in model.reactions
        ),
        events=tuple(event.map(change) for event in model.events),
        constraints=tuple(replace(c, residual=change(c.residual)) for c in model.constraints),
    )


def expressions(model: Model) -> list[Expr]:
    """All that `map_expressions` would change."""
    found: list[Expr] = []

    def collect(expr: Expr) -> Expr:
        found.append(expr)
        return expr

    map_expressions(model, collect)
    return found
