"""The right-hand side of a system of differential equations, as subroutines of a kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rxnc.compiler.codegen.lanes import Operand, Value
from rxnc.compiler.codegen.memory import Array
from rxnc.compiler.ir.expr import Expr
from rxnc.compiler.kernels.point import Point
from rxnc.compiler.kernels.run import Run


class Field:
    """The slopes of some components of the state, which are packed into vectors in that order.

    Any other component that they mention is read from the engine's state, which must be an array.
    """

    def __init__(self, run: Run, slopes: Mapping[int, Expr]) -> None:
        self.run, self.size = run, len(slopes)
        self.components = list(slopes)
        self.positions = {index: i for i, index in enumerate(slopes)}
        self.slopes = tuple(slopes.values())
        self.is_autonomous = all(slope.varies <= {"state"} for slope in self.slopes)

    def evaluate(self, time: Value, y: Array, out: Array) -> None:
        self.run.code.call(self._slopes, time, y, out)

    def _slopes(self, time: Value, y: Array, out: Array) -> None:
        self._store(self.slopes, time, y, out)

    def _store(self, exprs: Sequence[Expr], time: Value, y: Array, out: Array) -> None:
        def component(index: Operand) -> Value:
            assert isinstance(index, int)
            moves = index in self.positions
            return y[self.positions[index]] if moves else self.run.engine.state[index]

        point = Point(self.run, time, component)
        for i, expr in enumerate(exprs):
            out[i] = point(expr)
