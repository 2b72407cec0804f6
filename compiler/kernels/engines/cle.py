"""The chemical Langevin equation: each reaction is its mean flux and a Gaussian noise."""

from __future__ import annotations

from rxnc.compiler.diagnostics import error
from rxnc.compiler.kernels.approximate.diffusion import Diffusion
from rxnc.compiler.kernels.approximate.space import lanes_for
from rxnc.compiler.kernels.contracts import Choice
from rxnc.compiler.kernels.request import Request


class Langevin(Diffusion):
    approximation = "the chemical Langevin equation, which needs many molecules of each species"


def choose(request: Request, vector_lanes: int) -> Choice:
    for channel in request.system.channels:
        if channel.delay is not None:
            raise error(
                f"`cle` cannot honour the delay of `{channel.name}`",
                hint="use `engine = ssa` or `engine = tau`",
            )
    return Choice(Langevin, lanes_for(request, vector_lanes))
