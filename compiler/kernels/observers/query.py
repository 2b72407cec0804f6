"""A request's values, from an observer for each outermost path operator in them."""

from __future__ import annotations

from rxnc.compiler.codegen.lanes import Value
from rxnc.compiler.ir import paths
from rxnc.compiler.ir.expr import Expr, fold, postorder
from rxnc.compiler.ir.operators import PATH
from rxnc.compiler.kernels.observers.catalogue import observer_for
from rxnc.compiler.kernels.point import Point
from rxnc.compiler.kernels.run import Run


class Query:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._roots = [paths.as_observed(value) for value in run.request.values]
        run.horizon = paths.latest(map(paths.horizon, self._roots))
        outermost = postorder(self._roots, lambda node: node.op not in PATH)
        self.observers = [observer_for(run, node) for node in outermost if node.op in PATH]
        run.constants.on_setup(self._check_windows)

    def _check_windows(self, lanes: Value) -> None:
        run = self._run
        for node in filter(paths.has_window, postorder(self._roots)):
            lo, hi = (run.constants[end] for end in node.args[:2])
            run.fail(
                lanes & ~((lo >= 0) & (lo <= hi) & (hi < float("inf"))),
                "a time window [a, b] needs finite bounds with 0 <= a <= b",
                is_input=True,
            )

    def _point(self) -> Point:
        return self._run.now({observer.node: observer.result for observer in self.observers})

    def _is_known(self, root: Expr, point: Point) -> Value:
        """One operand can decide a connective while the other is still open."""
        code = self._run.code

        def combine(node: Expr, known: list[Value]) -> Value:
            result = code.all_of(known if "path" in node.varies else ())
            if node.op in ("and", "or") and "path" in node.varies:
                for arg, is_known in zip(node.args, known, strict=True):
                    result |= is_known & (point(arg) if node.op == "or" else ~point(arg))
            return result

        return fold(root, combine, {observer.node: observer.settled for observer in self.observers})

    def settled(self) -> Value:
        point = self._point()
        return self._run.code.all_of(self._is_known(root, point) for root in self._roots)

    def rejected(self) -> Value:
        """Where the first value is known to be false."""
        point = self._point()
        return self._is_known(self._roots[0], point) & ~point(self._roots[0])

    def values(self) -> list[Value]:
        point = self._point()
        return [point(root).to_real() for root in self._roots]
