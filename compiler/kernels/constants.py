"""What stays the same throughout a run: its inputs, and all that follows from them alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from rxnc.compiler.codegen.lanes import INT, MASK, REAL, Operand, Value
from rxnc.compiler.codegen.memory import Array
from rxnc.compiler.codegen.random import Generator
from rxnc.compiler.ir.expr import Expr
from rxnc.compiler.kernels.point import Point

if TYPE_CHECKING:
    from rxnc.compiler.kernels.run import Run


class Constants:
    """Index it with an expression anywhere, subroutines too; `write_setup` works them all out.

    Setup is skipped when a lane's next run has the same inputs and the model draws none.
    """

    def __init__(self, run: Run, inputs: int) -> None:
        self._run = run
        self._first_input = run.record_words
        self.inputs = run.array(inputs)
        self._words: dict[Expr, int] = {}
        self._steps: list[Callable[[Value], None]] = []
        self._setup: Point | None = None

    def __getitem__(self, expr: Expr) -> Value:
        if expr.is_constant:
            return self._run.code.constant(expr.value)
        if self._setup is not None:
            return self._setup(expr)
        return self._run.record.view(MASK if expr.is_boolean else REAL)[self._word(expr)]

    def _word(self, expr: Expr) -> int:
        if expr.op == "input":
            return self._first_input + int(expr.value)
        if expr not in self._words:
            self._words[expr] = self._run.record_words
            self._run.array(1)
        return self._words[expr]

    def table(self, exprs: Sequence[Expr]) -> Array:
        """The values in an array. Its code grows only with the distinct formulas among them."""
        run, code = self._run, self._run.code
        values = run.array(len(exprs))
        words = code.table([0 if x.is_constant else self._word(x) for x in exprs], INT)
        literals = code.table([x.value if x.is_constant else 0.0 for x in exprs], REAL)

        def fill(lanes: Value) -> None:
            with code.range(len(exprs)) as i:
                values[i] = literals[i]
                with code.when(words[i] != 0):
                    values[i] = run.record[words[i]]

        self.on_setup(fill)
        return values

    def on_setup(self, step: Callable[[Value], None]) -> None:
        """Adds a step that derives or checks constants, after those added before it.

        It is given the starting lanes, to pass to `run.fail`. It may store in every lane, as long
        as the same inputs give the same result.
        """
        self._steps.append(step)

    def write_setup(self, starting: Value, occupied: Value) -> None:
        run = self._run
        self._setup = _Setup(run, occupied, starting)
        for expr, word in self._words.items():
            run.record.view(MASK if expr.is_boolean else REAL)[word] = self._setup(expr)
        for step in self._steps:
            step(starting)


def _no_state(index: Operand) -> NoReturn:
    raise AssertionError("a run's constants cannot read its state")


class _Setup(Point):
    def __init__(self, run: Run, occupied: Value, starting: Value) -> None:
        super().__init__(run, run.code.constant(0.0), _no_state)
        self._occupied, self._starting = occupied, starting

    def _hoists(self, node: Expr) -> bool:
        return False

    def _write(self, node: Expr) -> Value:
        run = self.run
        if node.op == "input":
            return run.constants.inputs[node.value]
        if node.op != "random":
            return super()._write(node)
        # Each name has a stream of its own, so lanes in mid-run draw their old value again.
        generator = Generator.at(run.address(node.value.site, is_inherited=True))
        value = self.sample(node, generator, self._occupied)
        run.fail(
            self._starting & value.is_nan(),
            f"`{{culprit}}` cannot be drawn: the arguments of `{node.value.family}` are not valid",
            [node.value.site],
            is_input=True,
        )
        return value
