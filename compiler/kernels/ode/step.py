"""What the steppers share: the vectors of one step, and the measure of its error."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rxnc.compiler.codegen.lanes import Operand, Value, fma, maximum, minimum, select
from rxnc.compiler.kernels.ode.field import Field
from rxnc.compiler.kernels.ode.vectors import each

DEGREE = 4
"""Of the dense output."""
RTOL = 1e-7
_DEPTH = 1e-6
_FLOOR = 1e-20


class Step:
    """A stepper reads `y` and `slope`, and writes `trial`, `trial_slope` and the dense output."""

    def __init__(self, field: Field) -> None:
        run, size = field.run, field.size
        self.run, self.field, self.size = run, field, size
        self.y, self.slope, self.trial, self.trial_slope = (run.array(size) for _ in range(4))
        self.peak, self.error = run.array(size), run.array(size)
        self._rtol, self._depth, self._floor = (run.variable() for _ in range(3))
        self._dense = run.array(size * DEGREE)

    def dense(self, i: Operand) -> list[Value]:
        """A component's coefficients in the fraction of the step, constant first."""
        return [self.y[i], *(self._dense[i + d * self.size] for d in range(DEGREE))]

    def set_dense(self, i: Operand, terms: Sequence[Value], where: Value | None = None) -> None:
        for d, term in enumerate(terms):
            self._dense.set(i + d * self.size, term, where)

    def start(self, lanes: Value) -> None:
        for i in each(self.run.code, self.size):
            self.peak.set(i, 0.0, lanes)

    def rescale(self, lanes: Value) -> None:
        """`y` is new in these lanes."""
        code = self.run.code
        least = code.variable(math.inf)
        for i in each(code, self.size):
            peak = maximum(abs(self.y[i]), self.peak[i])
            self.peak.set(i, peak, lanes)
            least.set(minimum(peak, least.value), peak > 0.0)
        rtol, atol = self.run.setting("rtol", RTOL), self.run.setting("atol", math.nan)
        floor = select(least.value < math.inf, least.value, 1.0) * (rtol * _FLOOR)
        self._floor.set(maximum(select(atol.is_nan(), floor, atol), 1e-300), lanes)
        self._depth.set(select(atol.is_nan(), rtol * _DEPTH, 0.0))
        self._rtol.set(rtol)

    def weight(self, i: Operand, trial: Value) -> Value:
        """One over the error that a component may have. It is NaN unless `trial` is finite."""
        floor = fma(self.peak[i], self._depth.value, self._floor.value)
        tolerance = fma(maximum(abs(self.y[i]), abs(trial)), self._rtol.value, floor)
        return 1.0 / tolerance + (trial - trial)
