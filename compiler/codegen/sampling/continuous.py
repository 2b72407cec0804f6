"""Standard normal and gamma variates."""

from __future__ import annotations

import math
from collections.abc import Callable

from rxnc.compiler.codegen.lanes import Value, fma, polynomial, select, sqrt
from rxnc.compiler.codegen.maths import coefficients, exp, log1p
from rxnc.compiler.codegen.maths.logarithm import ln_of_normal
from rxnc.compiler.codegen.random import Generator


def until_accepted(
    where: Value, trial: Callable[[Value], tuple[Value, Value]], tries: int = 1000
) -> Value:
    """Each lane's first accepted candidate, or NaN if it has none or is not in `where`.

    `trial` takes the lanes that are still waiting, and gives candidates and which to accept. Where
    one in ten is accepted, the default number of tries fails with a probability below 1e-45.
    """
    code = where.code
    result, waiting, left = (
        code.variable(math.nan),
        code.variable(where),
        code.variable(tries, False),
    )
    with code.while_any(lambda: waiting.value & (left.value > 0)) as lanes:
        candidate, accepted = trial(lanes)
        result.set(candidate, lanes & accepted)
        waiting.set(lanes & ~accepted)
        left.add(-1)
    return result.value


def _polar(generator: Generator, where: Value | None) -> tuple[Value, Value, Value]:
    """Box and Muller's radius, an angle in (-1/2, 1/2) half turns, and its sine to 2e-13."""
    radius = sqrt(generator.exponential(0.5, where))
    angle = generator.uniform(where) - 0.5
    return radius, angle, angle * polynomial(angle * angle, coefficients.SIN_PI_SHORT)


def normal(generator: Generator, where: Value | None = None) -> Value:
    """A standard normal, with no branch. Its tails end at 8.57, which cuts off 1e-17."""
    radius, _, sine = _polar(generator, where)
    return radius * sine


def normal_pair(generator: Generator, where: Value | None = None) -> tuple[Value, Value]:
    """Two independent standard normals, for little more than the cost of one."""
    radius, angle, sine = _polar(generator, where)
    cosine = polynomial(angle * angle, coefficients.COS_PI_SHORT)
    # Doubling the angle covers the whole circle.
    twice = sine + sine
    return radius * (twice * cosine), radius * fma(-twice, sine, 1.0)


def gamma_factors(generator: Generator, shape: Value, where: Value) -> tuple[Value, Value]:
    """g and b, where g exp(b) is a standard gamma variate, which may underflow as they do not.

    The method is Marsaglia and Tsang's (2000).
    """
    code = shape.code
    where = where & (shape > 0.0) & (shape < math.inf)
    boosted = where & (shape < 1.0)
    d = shape + select(shape < 1.0, 2 / 3, -1 / 3)
    c = (1 / 3) / sqrt(d)

    def trial(lanes: Value) -> tuple[Value, Value]:
        x, u = normal(generator, lanes), generator.uniform(lanes)
        t, square = c * x, x * x
        root = t + 1.0
        accepted = code.variable(u < fma(square * square, -0.0331, 1.0))
        unsure = lanes & ~accepted.value
        with code.when(unsure):
            # 1 - v + ln(v) for v = (1 + t)^3, arranged to keep its digits at large shapes.
            deficit = fma(log1p(t), 3.0, -t * fma(t, t + 3.0, 3.0))
            accepted.set(ln_of_normal(u) < fma(d, deficit, square * 0.5), unsure)
        return d * (root * root * root), accepted.value & (root > 0.0)

    variate, boost = until_accepted(where, trial), code.variable(0.0)
    with code.when(boosted):
        boost.set(-generator.exponential(shape, boosted), boosted)
    return variate, boost.value


def gamma(generator: Generator, shape: Value, where: Value) -> Value:
    """With scale 1. NaN unless the shape is positive and finite."""
    variate, boost = gamma_factors(generator, shape, where)
    return variate * exp(boost)
