"""Looking into checked models."""

import dataclasses

from rxnc.compiler.ir.evaluate import evaluate
from rxnc.compiler.ir.expr import TIME, symbol
from rxnc.compiler.syntax.reader import parse_expression, parse_program


def model_of(text):
    return parse_program(text).model


def value_of(text, declarations="", time=0.0, **names):
    """The value of an expression, in which each keyword argument is a var."""
    model = model_of(declarations + "".join(f"\nvar {name} = 0" for name in names))
    leaves = {symbol(name): value for name, value in names.items()}
    return evaluate(parse_expression(model, text), {TIME: time, **leaves})


def _placeless(entry):
    if isinstance(entry, tuple):
        return entry._replace(span=None)
    return dataclasses.replace(entry, span=None)


def meaning(model):
    """All that decides how a model behaves, in a form that can be compared."""
    tables = (model.parameters, model.states, model.lets)
    return (
        [[(name, _placeless(entry)) for name, entry in table.items()] for table in tables],
        [list(map(_placeless, x)) for x in (model.reactions, model.events, model.constraints)],
        dict(model.locations),
        {column: entry.distribution for column, entry in model.observations.items()},
        (model.size, model.engine, model.rounds_counts, model.default_record or (*model.states,)),
    )
