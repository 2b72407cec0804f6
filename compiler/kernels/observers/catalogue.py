"""Which observer serves which path operator."""

from __future__ import annotations

from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir import paths
from rxnc.compiler.ir.expr import Expr
from rxnc.compiler.ir.operators import TEMPORAL
from rxnc.compiler.kernels.contracts import PathObserver
from rxnc.compiler.kernels.observers.flat import FlatMonitor
from rxnc.compiler.kernels.run import Run


def observer_for(run: Run, node: Expr) -> PathObserver:
    if node.op in TEMPORAL and paths.is_flat(node):
        return FlatMonitor(run, node)
    raise error(f"this use of `{node.op}` is not supported")
