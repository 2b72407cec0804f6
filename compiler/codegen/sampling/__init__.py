"""Draws from the distributions of the language, across lanes.

Only the lanes of `where` advance their generators, and no lane's draws depend on another's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from rxnc.compiler.codegen.lanes import Value, maximum, minimum, select
from rxnc.compiler.codegen.random import Generator
from rxnc.compiler.codegen.sampling.continuous import gamma, normal, normal_pair, until_accepted
from rxnc.compiler.codegen.sampling.counts import binomial, poisson
from rxnc.compiler.codegen.sampling.families import FAMILIES
from rxnc.compiler.codegen.sampling.truncation import draw_between

__all__ = ["binomial", "gamma", "normal", "normal_pair", "poisson", "sample"]

_PLAIN_TRIES = 16
"""Draws from the whole distribution, before a truncated one takes the slower, sure method."""


def sample(
    generator: Generator,
    family: str,
    args: Sequence[Value],
    bounds: tuple[Value, Value] | None,
    where: Value,
) -> Value:
    """One draw, truncated to the closed interval of `bounds`. It takes one word of the stream.

    Lanes give NaN if they are outside `where`, if their arguments are invalid or not finite, or if
    their bounds hold no value of the distribution.
    """
    # With a generator of its own, a family is one subroutine however often a model draws from it.
    key, operands = generator.bits(where), (x.broadcast() for x in (where, *args, *(bounds or ())))
    body = _draw if bounds is None else _draw_truncated
    result: Value = where.code.call(body, family, key, *operands)
    return result


def _valid(family: str, where: Value, args: Sequence[Value]) -> Value:
    for arg in args:
        where = where & (abs(arg) < math.inf)
    return where & FAMILIES[family].valid(*args)


def _draw(family: str, key: Value, where: Value, *args: Value) -> Value:
    where = _valid(family, where, args)
    return select(where, FAMILIES[family].draw(Generator.at(key), where, *args), math.nan)


def _draw_truncated(family: str, key: Value, where: Value, *operands: Value) -> Value:
    *args, lo, hi = operands
    code, (_, draw, peak), where = key.code, FAMILIES[family], where & (lo <= hi)
    if peak is None:
        return _draw(family, key, where, maximum(lo, args[0]), minimum(hi, args[1]))
    generator, where = Generator.at(key), _valid(family, where, args)

    def trial(lanes: Value) -> tuple[Value, Value]:
        x = draw(generator, lanes, *args)
        return x, (x >= lo) & (x <= hi)

    result = code.variable(until_accepted(where, trial, _PLAIN_TRIES))
    missing = where & result.value.is_nan()
    with code.when(missing):
        result.set(draw_between(generator, peak(*args), lo, hi, missing), missing)
    return result.value
