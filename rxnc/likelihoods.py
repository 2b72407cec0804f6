"""A problem and the names that are free in it, as a compiled `Likelihood`."""

from __future__ import annotations

from collections.abc import Sequence

from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.problem import Problem
from rxnc.options import Options
from rxnc.runtime.likelihood import Likelihood
from rxnc.variants import Variants


def likelihood_of(
    variants: Variants,
    problem: Problem,
    names: Sequence[str],
    options: Options,
    *,
    only_steers: bool = False,
) -> Likelihood:
    """`names` are parameters or initial values. Of the options it reads `rtol`, `atol`,
    `max_steps` and `lanes`. If gradients `only_steer`, as in a sampler that judges each move by
    the value, their error goes unchecked, which is quicker."""
    raise error("likelihoods are not available yet")
