"""What follows from a distribution's arguments: whether they make sense, and its median."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.distributions import FAMILIES, FOREIGN_FAMILIES, Distribution
from rxnc.compiler.ir.expr import Expr, constant, make

_QUARTILE_OF_NORMAL = 0.6744897501960817

_CLOSED_FORMS: dict[str, Callable[..., Expr]] = {
    "uniform": lambda lo, hi: (lo + hi) / 2,
    "flat": lambda lo, hi: (lo + hi) / 2,
    "loguniform": lambda lo, hi: make("sqrt", lo * hi),
    "normal": lambda mean, sd: mean,
    "lognormal": lambda mu, sigma: make("exp", mu),
    "halfnormal": lambda sd: sd * _QUARTILE_OF_NORMAL,
    "exponential": lambda rate: math.log(2) / rate,
    "laplace": lambda location, scale: location,
    "student_t": lambda df, location, scale: location,
}

SCIPY_LAWS: dict[str, Callable[..., Any]] = {
    "uniform": lambda stats, lo, hi: stats.uniform(lo, hi - lo),
    "loguniform": lambda stats, lo, hi: stats.loguniform(lo, hi),
    "normal": lambda stats, mean, sd: stats.norm(mean, sd),
    "lognormal": lambda stats, mu, sigma: stats.lognorm(sigma, scale=make("exp", mu).value),
    "halfnormal": lambda stats, sd: stats.halfnorm(scale=sd),
    "gamma": lambda stats, shape, scale: stats.gamma(shape, scale=scale),
    "beta": lambda stats, a, b: stats.beta(a, b),
    "exponential": lambda stats, rate: stats.expon(scale=1 / rate),
    "laplace": lambda stats, location, scale: stats.laplace(location, scale),
    "student_t": lambda stats, df, location, scale: stats.t(df, location, scale),
    "poisson": lambda stats, mean: stats.poisson(mean),
    "binomial": lambda stats, n, p: stats.binom(n, p),
    "negbinomial": lambda stats, n, p: stats.nbinom(n, p),
    "bernoulli": lambda stats, p: stats.bernoulli(p),
}
_DISCRETE = ("poisson", "binomial", "negbinomial", "bernoulli")

_Rule = tuple[Callable[[float], bool], str]
_FINITE: _Rule = (math.isfinite, "finite")
_POSITIVE: _Rule = (lambda x: 0 < x < math.inf, "positive and finite")
_NOT_NEGATIVE: _Rule = (lambda x: 0 <= x < math.inf, "finite and at least 0")
_ANY: _Rule = (lambda x: not math.isnan(x), "a number")
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("shape", "scale", "rate", "a", "b", "df"), _POSITIVE),
    **dict.fromkeys(("loguniform.lo", "loguniform.hi", "negbinomial.n"), _POSITIVE),
    **dict.fromkeys(("sd", "sigma", "poisson.mean"), _NOT_NEGATIVE),
    **dict.fromkeys(("flat.lo", "flat.hi"), _ANY),
    "p": (lambda x: 0 <= x <= 1, "between 0 and 1"),
    "binomial.n": (lambda x: x >= 0 and x.is_integer(), "a whole number, at least 0"),
}


def complaint(distribution: Distribution) -> str | None:
    """What is wrong with those arguments that are constants."""
    family, names = distribution.family, (FAMILIES | FOREIGN_FAMILIES)[distribution.family]
    for name, arg in zip(names, distribution.args, strict=True):
        holds, wanted = _RULES.get(f"{family}.{name}") or _RULES.get(name, _FINITE)
        if arg.is_constant and not holds(arg.value):
            return f"`{name}` of `{family}` must be {wanted}, not {arg.value:g}"
    for ends in (distribution.args if names == ("lo", "hi") else None, distribution.bounds):
        if ends and all(end.is_constant for end in ends) and not ends[0].value <= ends[1].value:
            return f"the range from {ends[0].value:g} to {ends[1].value:g} is empty"
    return None


def median(distribution: Distribution) -> Expr:
    """Raises `SourceError`, with no place, if there is none or it cannot follow the arguments."""
    family, args, bounds = distribution.family, distribution.args, distribution.bounds
    if family == "flat" and bounds:
        args, bounds = (make("max", args[0], bounds[0]), make("min", args[1], bounds[1])), None
    if family in _CLOSED_FORMS and bounds is None:
        middle = _CLOSED_FORMS[family](*args)
    elif all(operand.is_constant for operand in distribution.operands):
        middle = constant(_numerical_median(distribution))
    else:
        raise error(f"the median of this `{family}` prior cannot follow other parameters")
    if middle.is_constant and not math.isfinite(middle.value):
        raise error(f"this `{family}` prior has no median")
    return middle


def _numerical_median(distribution: Distribution) -> float:
    import numpy as np
    import scipy.stats

    lo, hi = (end.value for end in distribution.bounds or map(constant, (-math.inf, math.inf)))
    if distribution.family in _DISCRETE:
        lo = float(np.ceil(lo)) - 1
    with np.errstate(all="ignore"):
        law = SCIPY_LAWS[distribution.family](
            scipy.stats, *(arg.value for arg in distribution.args)
        )
        if not (law.cdf(lo) < law.cdf(hi) or law.sf(lo) > law.sf(hi)):
            return math.nan
        # Far in the upper tail, only the survival function keeps its digits.
        if law.cdf(lo) > 0.5:
            return float(law.isf((law.sf(lo) + law.sf(hi)) / 2))
        return float(law.ppf((law.cdf(lo) + law.cdf(hi)) / 2))
