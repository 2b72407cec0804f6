"""The exact stochastic simulation algorithm: which of its forms suits a model."""

from __future__ import annotations

from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.system import System
from rxnc.compiler.kernels.contracts import Choice
from rxnc.compiler.kernels.engines.delayed_direct import DelayedDirectMethod
from rxnc.compiler.kernels.engines.direct import DirectMethod
from rxnc.compiler.kernels.engines.tables.engine import choose_tables
from rxnc.compiler.kernels.request import Request

MAX_UNROLLED = 16


def choose(request: Request, vector_lanes: int) -> Choice:
    system = request.system
    for component in system.components:
        if component.equation is not None:
            raise error(
                f"`ssa` cannot honour the equation of `{component.name}`",
                hint="use `engine = hybrid` or `engine = ode`",
            )
    for channel in system.channels:
        if not channel.rate.varies <= {"state"}:
            raise error(f"`ssa` cannot honour the changing rate of `{channel.name}`")
    if system.channels and request.choice("shape", _shape(system)) == "tables":
        return choose_tables(request)
    has_delays = any(channel.delay for channel in system.channels)
    engine = DelayedDirectMethod if has_delays else DirectMethod
    return Choice(engine, _unrolled_lanes(request, vector_lanes))


def _shape(system: System) -> str:
    """The shapes use random numbers differently, so the choice rests on the model alone."""
    return "unrolled" if len(system.channels) <= MAX_UNROLLED else "tables"


def _unrolled_lanes(request: Request, vector_lanes: int) -> int:
    if request.is_lone:
        # With one lane, masks would become branches that cannot be predicted.
        return 2
    # A short step is a chain of dependent instructions, and a second register fills its gaps.
    is_short = len(request.system.channels) <= 8 or vector_lanes < 8
    return 2 * vector_lanes if is_short else vector_lanes
