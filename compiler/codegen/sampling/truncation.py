"""Exact draws from any interval of a distribution with one peak, however little mass it holds.

On each side of the peak, the steps of a staircase double in width, and each is as high as the
density at its inner edge. A step then has at most twice the mass under the one before it, so
about half or more of the candidates from the staircase are accepted.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from rxnc.compiler.codegen.lanes import (
    Operand,
    Value,
    ceil,
    floor,
    fma,
    maximum,
    minimum,
    round_even,
    select,
)
from rxnc.compiler.codegen.maths import exp
from rxnc.compiler.codegen.random import Generator
from rxnc.compiler.codegen.sampling.continuous import until_accepted

_NEGLIGIBLE = 50.0
"""The staircase ends once the log density has fallen by this."""
_STEPS = 32
"""On each side."""


@dataclass(frozen=True)
class Peak:
    """A distribution, in a coordinate in which its density falls away on both sides of `mode`."""

    log_density: Callable[[Value], Value]
    """Up to a constant."""
    mode: Operand
    support: tuple[Operand, Operand] = (-math.inf, math.inf)
    """Of the variate."""
    coordinate: Callable[[Value], Value] = lambda x: x
    variate: Callable[[Value], Value] = lambda y: y
    is_discrete: bool = False


def _reach(log_height: Callable[[Value], Value], room: Value) -> Value:
    """How far the density matters on the side of the signed `room`, to within a factor of 2."""
    code = room.code
    bits = code.variable(0)
    with code.range(51, start=62, step=-1) as bit:
        further = bits.value | (code.constant(1) << bit)
        offset = select(room < 0.0, -further.from_bits(), further.from_bits())
        bits.set(further, (abs(offset) < abs(room)) & (log_height(offset) > -_NEGLIGIBLE))
    reach = minimum(bits.value.from_bits() * 2.0, abs(room))
    return select(room < 0.0, -reach, reach)


def _offset(
    generator: Generator,
    log_height: Callable[[Value], Value],
    room: tuple[Value, Value],
    where: Value,
) -> Value:
    """A distance from the peak, between the ends of `room`. `log_height` is 0 at the peak."""
    code = where.code
    reaches = [_reach(log_height, side) for side in room]
    inners, widths, heights, starts = (code.scratch(2 * _STEPS) for _ in range(4))
    mass = code.variable(0.0)
    with code.range(2 * _STEPS) as step:
        halvings = step >> 1
        outer = select((step & 1) == 0, *reaches) * ((1023 - halvings) << 52).from_bits()
        inner = select(halvings == _STEPS - 1, 0.0, outer * 0.5)
        height = log_height(inner)
        inners[step], widths[step], heights[step] = inner, outer - inner, height
        starts[step] = mass.value
        mass.add(abs(outer - inner) * exp(height))

    def trial(lanes: Value) -> tuple[Value, Value]:
        target, chosen = generator.uniform(lanes) * mass.value, code.variable(0)
        with code.range(2 * _STEPS, start=1) as step:
            chosen.set(step, starts[step] < target)
        offset = fma(generator.uniform(lanes), widths[chosen.value], inners[chosen.value])
        shortfall = heights[chosen.value] - log_height(offset)
        return offset, generator.exponential(1.0, lanes) >= shortfall

    return until_accepted(where, trial)


def draw_between(generator: Generator, peak: Peak, lo: Value, hi: Value, where: Value) -> Value:
    """NaN where the interval misses the support."""
    lo, hi = maximum(lo, peak.support[0]), minimum(hi, peak.support[1])
    if peak.is_discrete:
        lo, hi = ceil(lo), floor(hi)
    first, last = peak.coordinate(lo), peak.coordinate(hi)
    mode = minimum(last, maximum(first, peak.mode))
    top = peak.log_density(mode)

    def position(offset: Value) -> Value:
        # A count owns the reals within 1/2 of it.
        moved = mode + (round_even(offset) if peak.is_discrete else offset)
        return minimum(last, maximum(first, moved))

    def log_height(offset: Value) -> Value:
        return peak.log_density(position(offset)) - top

    margin = 0.5 if peak.is_discrete else 0.0
    room = (first - mode - margin, last - mode + margin)
    offset = _offset(generator, log_height, room, where & (lo <= hi) & (abs(top) < math.inf))
    return minimum(hi, maximum(lo, peak.variate(position(offset))))
