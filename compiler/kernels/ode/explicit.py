"""One step of an explicit Runge-Kutta pair."""

from __future__ import annotations

from rxnc.compiler.codegen.lanes import Value, fma, select
from rxnc.compiler.kernels.ode.step import Step
from rxnc.compiler.kernels.ode.tableaus import RungeKutta
from rxnc.compiler.kernels.ode.vectors import combine, each


class ExplicitStepper:
    def __init__(self, step: Step, tableau: RungeKutta) -> None:
        self.step, self.tableau = step, tableau
        inner = [step.run.array(step.size) for _ in tableau.rows[1:]]
        self.slopes = [step.slope, *inner, step.trial_slope]
        self._stage = step.run.array(step.size)

    def attempt(self, time: Value, h: Value, lanes: Value) -> tuple[Value, Value]:
        """Gives the squares of the error, in tolerances, and of `h` times the fastest rate that
        the step met. It spoils the results of other lanes."""
        h = select(lanes, h, 0.0)
        step, tableau, code = self.step, self.tableau, time.code
        for stage, row in enumerate(tableau.rows, 1):
            point = step.trial if row is tableau.rows[-1] else self._stage
            for i in each(code, step.size):
                point[i] = fma(combine(row, (k[i] for k in self.slopes)), h, step.y[i])
            step.field.evaluate(fma(h, tableau.nodes[stage], time), point, self.slopes[stage])

        error, rise, gap = sums = [code.variable(0.0) for _ in range(3)]
        for i in each(code, step.size):
            k, trial = [slope[i] for slope in self.slopes], step.trial[i]
            weight = step.weight(i, trial)
            terms = combine(tableau.error, k) * h, (k[-1] - k[-2]) * h, trial - self._stage[i]
            step.error[i] = terms[0]
            for total, term in zip(sums, terms, strict=True):
                scaled = term * weight
                total.set(fma(scaled, scaled, total.value))
            first, change = k[0] * h, trial - step.y[i]
            quartic = combine(tableau.quartic, k) * h
            bend = change - first
            cubic = fma(bend + quartic, -2.0, fma(k[-1], h, -first))
            step.set_dense(i, [first, bend - cubic - quartic, cubic, quartic])
        return error.value, rise.value / gap.value
