"""The exact stochastic simulation algorithm: which of its forms suits a model."""

from __future__ import annotations

from rxnc.compiler.diagnostics import error
from rxnc.compiler.kernels.contracts import Choice
from rxnc.compiler.kernels.engines.direct import DirectMethod
from rxnc.compiler.kernels.request import Request


def choose(request: Request, vector_lanes: int) -> Choice:
    system = request.system
    for component in system.components:
        if component.equation is not None:
            raise error(
                f"`ssa` cannot honour the equation of `{component.name}`",
                hint="use `engine = hybrid` or `engine = ode`",
            )
    for channel in system.channels:
        if channel.delay is not None or not channel.rate.varies <= {"state"}:
            raise error(f"`ssa` cannot honour the delay or the changing rate of `{channel.name}`")
    # A step is a long chain of dependent instructions, and a second register fills its gaps.
    return Choice(DirectMethod, 1 if request.is_lone else 2 * vector_lanes)
