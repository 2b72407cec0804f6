"""Keeps error from taking a decay to 0 or below, where a condition such as `x > 0` would see it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from rxnc.compiler.codegen.lanes import Value, fma, maximum, minimum, select
from rxnc.compiler.ir.expr import components_in, postorder
from rxnc.compiler.ir.invariants import flows
from rxnc.compiler.ir.operators import COMPARISONS
from rxnc.compiler.ir.system import System
from rxnc.compiler.kernels.ode.field import Field
from rxnc.compiler.kernels.ode.step import DEGREE, Step
from rxnc.compiler.kernels.ode.structure import lasting
from rxnc.compiler.kernels.ode.vectors import each, look_up
from rxnc.compiler.kernels.request import Request

_TRACE = 1e-100
"""What is left of a positive value. A product of three is still not 0."""
_ROUNDING = 2.0**-44
"""A share of a polynomial's size that evaluating it cannot lose."""


def watched_and_lasting(system: System, request: Request, field: Field) -> list[int]:
    """The places in the field of the components that are compared, and can never run out."""
    compared = [x for x in postorder(request.recorded) if x.op in COMPARISONS]
    read = set(components_in(*system.conditions(), *request.values, *compared))
    read &= field.positions.keys()
    if not read:
        return []
    signed = {i for i in field.positions if system.components[i].equation is not None}
    return sorted(field.positions[i] for i in read & lasting(flows(system, read | signed), signed))


def keep_positive(step: Step, positions: Sequence[int], lanes: Value, end: Value) -> None:
    """Raises the step's polynomials where their Bernstein coefficients are below 0 by an error.

    What starts the step above 0 stays above it, and what starts at 0 does not go below."""
    from rxnc.compiler.kernels.crossings.ranges import bernstein

    code = step.run.code
    has_moved = code.variable(False)
    for k in each(code, len(positions)):
        i = look_up(code, positions, k)
        start, *terms = step.dense(i)
        _, *controls = bernstein([start, *terms])
        lowest, size = reduce(minimum, controls), reduce(maximum, controls, start)
        least = fma(size, _ROUNDING, select(start > 0.0, _TRACE, 0.0))
        is_low = lanes & (lowest < least) & (start >= 0.0)
        with code.when(is_low, rare=True):
            is_low &= least - lowest < step.field.tolerance.doubt(i, size)
            least = maximum(least, lowest * -_ROUNDING)
            lifts = [maximum(least - control, 0.0) for control in controls]
            for d in range(1, DEGREE + 1):
                for j, lift in enumerate(lifts[:d], 1):
                    weight = math.comb(DEGREE, d) * math.comb(d, j) * (-1.0) ** (d - j)
                    terms[d - 1] = fma(lift, weight, terms[d - 1])
            step.set_dense(i, terms, is_low)
            ends_low = is_low & (lifts[-1] > 0.0)
            has_moved.set(has_moved.value | (ends_low & (step.trial[i] < 0.0)))
            step.trial.set(i, least, ends_low)
    with code.when(has_moved.value, rare=True):
        step.field.evaluate(end, step.trial, step.error)
        with code.range(step.size) as i:
            step.trial_slope.set(i, step.error[i], has_moved.value)
