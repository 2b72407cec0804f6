"""What the steppers share: the vectors of one step, and the measure of its error."""

from __future__ import annotations

from collections.abc import Sequence

from rxnc.compiler.codegen.lanes import Operand, Value, fma, maximum, select
from rxnc.compiler.kernels.ode.field import Field

DEGREE = 4
"""Of the dense output."""
RTOL = 1e-7
_DEPTH = 1e-6
_FLOOR = 1e-30


class Step:
    """A stepper reads `y` and `slope`, and writes `trial`, `trial_slope` and the dense output."""

    def __init__(self, field: Field) -> None:
        run, size = field.run, field.size
        self.run, self.field, self.size = run, field, size
        self.y, self.slope, self.trial, self.trial_slope = (run.array(size) for _ in range(4))
        self.peak = run.array(size)
        self._dense = run.array(size * DEGREE)

    def dense(self, i: Operand) -> list[Value]:
        """A component's coefficients in the fraction of the step, constant first."""
        return [self.y[i], *(self._dense[i + d * self.size] for d in range(DEGREE))]

    def set_dense(self, i: Operand, terms: Sequence[Value], where: Value | None = None) -> None:
        for d, term in enumerate(terms):
            self._dense.set(i + d * self.size, term, where)

    def tolerance(self, i: Operand, trial: Value) -> Value:
        """The error that a component may have after this step."""
        rtol, atol = self.run.setting("rtol", RTOL), self.run.setting("atol", float("nan"))
        floor = select(atol.is_nan(), fma(self.peak[i], rtol * _DEPTH, _FLOOR), atol + 1e-300)
        return fma(maximum(abs(self.y[i]), abs(trial)), rtol, floor)
