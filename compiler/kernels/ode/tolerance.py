"""The error that each component may have, in a way that does not depend on its unit.

It is `rtol` times its value, plus a floor. Unless `atol` gives that floor, it has two parts: a
share of the component's own peak so far, and `slack`, which matters only just after a start from 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from rxnc.compiler.codegen.lanes import INT, Operand, Value, fma, maximum, minimum, select
from rxnc.compiler.codegen.memory import Array
from rxnc.compiler.kernels.run import Run

RTOL = 1e-7
_LEAST_RTOL = 1e-15
"""Rounding would cost more than any tighter one could gain."""
_DEPTH = 1e-6
"""Down to this share of its peak, a component keeps its relative accuracy. A looser `rtol` than
the default raises it in proportion. Its cube serves where a tiny value may yet grow large."""
_ROUNDING, _LAST_RESORT = 1e-18, 1e-12
"""The most slack, as a share of the largest peak: as a rule, and for a run that has stalled."""
_RELAXING, _TIGHTENING = 30.0, 0.95
_LEAST = 1e-300


class Tolerance:
    def __init__(self, run: Run, is_deep: Sequence[bool]) -> None:
        self.run, self.code, self.size = run, run.code, len(is_deep)
        self._is_deep = is_deep
        self.peak, self._share = run.array(self.size), run.array(self.size)
        self._most_slack = run.array(1)
        self._rtol, self._slack, self._least_slack, self._unit = (run.variable() for _ in range(4))

    @property
    def rtol(self) -> Value:
        return maximum(self.run.setting("rtol", RTOL), _LEAST_RTOL)

    @property
    def _atol(self) -> Value:
        return self.run.setting("atol", math.nan)

    def _depths(self) -> tuple[Value, Value]:
        rtol = self._rtol.value
        depth = minimum(maximum(rtol, RTOL) * (_DEPTH / RTOL), 1e-2)
        return rtol * depth, rtol * depth * depth * depth

    def start(self, lanes: Value) -> None:
        self._rtol.set(self.rtol)
        self._most_slack.set(0, 0.0, lanes)
        shallow, deep = (select(self._atol.is_nan(), depth, 0.0) for depth in self._depths())
        is_deep = self.code.table(self._is_deep, INT)
        with self.code.range(self.size) as i:
            self.peak.set(i, 0.0, lanes)
            self._share[i] = select(is_deep[i] != 0, deep, shallow)

    def begin(self, lanes: Value) -> None:
        """`peak` is new in these lanes."""
        least = self.code.variable(math.inf)
        with self.code.range(self.size) as i:
            least.set(minimum(self.peak[i], least.value), self.peak[i] > 0.0)
        self._unit.set(select(least.value < math.inf, least.value, 1.0), lanes)
        slack = self._unit.value * self._depths()[1]
        slack = maximum(select(self._atol.is_nan(), slack, self._atol), _LEAST)
        self._least_slack.set(slack, lanes)
        self._set_slack(slack, lanes)

    def _set_slack(self, slack: Value, lanes: Value) -> None:
        self._slack.set(slack, lanes)
        self._most_slack.set(0, maximum(slack, self._most_slack[0]), lanes)

    def weight(self, i: Operand, old: Value, new: Value) -> Value:
        """1 / the error allowed in a step from `old` to `new`, or NaN unless `new` is finite."""
        floor = fma(self.peak[i], self._share[i], self._slack.value)
        return 1.0 / fma(maximum(abs(old), abs(new)), self._rtol.value, floor) + (new - new)

    def not_below_zero(self, i: Operand, value: Value) -> Value:
        """0 in place of a negative value that the tolerance cannot tell from it."""
        return select((value < 0.0) & (value > -self.doubt(i)), 0.0, value)

    def doubt(self, i: Operand, size: Value | None = None) -> Value:
        """How far error alone may have taken a value, which is near 0 unless `size` is given."""
        floor = fma(self.peak[i], self._share[i], self._most_slack[0])
        return (floor if size is None else fma(size, self._rtol.value, floor)) * 30.0

    def relax(self, lanes: Value, has_stalled: Value, y: Array, errors: Array) -> None:
        """Steps keep failing. A slope such as 1 + tanh(x) is at first nothing but rounding error,
        which no step size cures, so errors that small earn more slack for a while."""
        code = self.code
        largest, least_error = code.variable(self._unit.value), code.variable(math.inf)
        with code.range(self.size) as i:
            largest.set(maximum(self.peak[i], largest.value))
            error = abs(errors[i])
            is_over = error * self.weight(i, y[i], y[i]) > 1.0
            least_error.set(minimum(error, least_error.value), is_over)
        usual = select(self._atol.is_nan(), _ROUNDING, 0.0)
        most = select(has_stalled, _LAST_RESORT, usual) * largest.value
        slack = minimum(self._slack.value * _RELAXING, most)
        is_noise = least_error.value < most * 1e3
        self._set_slack(maximum(slack, self._slack.value), lanes & is_noise)

    def tighten(self, lanes: Value) -> None:
        self._slack.set(maximum(self._slack.value * _TIGHTENING, self._least_slack.value), lanes)
