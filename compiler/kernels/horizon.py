"""How far a run goes."""

from __future__ import annotations

from rxnc.compiler.codegen.lanes import Value, maximum
from rxnc.compiler.kernels.run import Run


def last_time(run: Run) -> Value:
    """The later of the formulas' horizon and the last output time."""
    horizon = run.constants[run.horizon]
    if not run.request.recorded:
        return horizon
    return maximum(run.argument_array("times")[run.argument("points") - 1], horizon)
