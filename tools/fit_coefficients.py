"""Writes compiler/codegen/maths/coefficients.py: `python tools/fit_coefficients.py`.

Each polynomial interpolates at Chebyshev nodes, which is within a bit or two of the best fit.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpmath as mp

mp.mp.dps = 60
OUTPUT = Path(__file__).parents[1] / "compiler/codegen/maths/coefficients.py"
HEADER = '''"""Polynomials, constant term first. Written by tools/fit_coefficients.py.

The errors are absolute, and those of the fit before its coefficients are rounded.
"""
'''


def fit(name: str, meaning: str, f: Callable[[Any], Any], lo: float, hi: float, terms: int) -> str:
    # The nudge keeps every sample off the removable singularities at the ends and in the middle.
    coefficients, error = mp.chebyfit(f, [mp.mpf(lo) + 1e-9, hi], terms, error=True)
    rows = "".join(f"    {float(c)!r},\n" for c in reversed(coefficients))
    return f"# {meaning} on [{lo:g}, {hi:g}], to {float(error):.0e}\n{name} = (\n{rows})\n"


def log_tail(z: Any) -> Any:
    u = mp.sqrt(z)
    return (2 * mp.atanh(u / 2) - u) / u**3


def exponentials_and_logarithms() -> list[str]:
    r, z = 0.3466, 0.1178
    return [
        fit("EXP", "(exp(r) - 1 - r) / r^2", lambda r: (mp.expm1(r) - r) / r**2, -r, r, 10),
        fit("EXPM1", "(exp(r) - 1 - r) / r^2", lambda r: (mp.expm1(r) - r) / r**2, -r, r, 11),
        fit(
            "EXP_EXTENDED",
            "(exp(r) - 1 - r - r^2/2) / r^3",
            lambda r: (mp.expm1(r) - r - r**2 / 2) / r**3,
            -r,
            r,
            11,
        ),
        fit("EXP2_ROUGH", "(2^r - 1) / r", lambda r: (2**r - 1) / r, -0.5, 0.5, 4),
        fit("LOG", "(2 atanh(u/2) - u) / u^3 in z = u^2", log_tail, 0, z, 7),
        fit(
            "LOG_EXTENDED",
            "(2 atanh(u/2) - u - u^3/12) / u^5 in z = u^2",
            lambda z: (log_tail(z) - mp.mpf(1) / 12) / z,
            0,
            z,
            8,
        ),
        fit("LOG2_ROUGH", "log2(1 + f) / f", lambda f: mp.log(1 + f, 2) / f, -0.293, 0.415, 5),
    ]


def of_square(f: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda z: f(mp.sqrt(z))


def odd_tail(f: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return of_square(lambda x: (f(x) - x) / x**3)


def circular() -> list[str]:
    with mp.workprec(1300):
        words = [int(mp.ldexp(2 / mp.pi, 64 * i)) % 2**64 for i in range(20)]
    rows = "".join(f"    0x{word:016X},\n" for word in words)
    cos_tail = of_square(lambda x: (mp.cos(x) - 1) / x**2)
    sin_pi = of_square(lambda x: mp.sinpi(x) / x)
    return [
        f"# 2 / pi in base 2^64, from its whole part on\nTWO_OVER_PI = (\n{rows})\n",
        fit("SIN", "(sin(r) - r) / r^3 in z = r^2", odd_tail(mp.sin), 0, 0.6171, 7),
        fit("COS", "(cos(r) - 1) / r^2 in z = r^2", cos_tail, 0, 0.6171, 7),
        fit("ATAN", "(atan(r) - r) / r^3 in z = r^2", odd_tail(mp.atan), 0, 0.1716, 11),
        fit("ASIN", "(asin(r) - r) / r^3 in z = r^2", odd_tail(mp.asin), 0, 0.25, 13),
        fit("SINC", "sin(pi r) / (pi r) in z = r^2", of_square(mp.sincpi), 0, 0.25, 9),
        fit("SIN_PI_SHORT", "sin(pi r) / r in z = r^2", sin_pi, 0, 0.25, 7),
        fit("COS_PI_SHORT", "cos(pi r) in z = r^2", of_square(mp.cospi), 0, 0.25, 8),
    ]


def erfc_factor(t: Any) -> Any:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x**2) * mp.erfc(x) - 1


def lgamma_factor(t: Any) -> Any:
    x = t + 1.75
    return mp.loggamma(x) / ((x - 1) * (x - 2))


def stirling_tail(z: Any) -> Any:
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def special() -> list[str]:
    erf_tail = of_square(lambda x: mp.erf(x) / x - 1)
    return [
        fit("ERF", "erf(x) / x - 1 in z = x^2", erf_tail, 0, 1, 13),
        fit(
            "ERFC",
            "(1 + 2x) exp(x^2) erfc(x) - 1 in (x - 4) / (x + 4)",
            erfc_factor,
            -0.8,
            0.75,
            22,
        ),
        fit("LGAMMA", "lgamma(x) / ((x - 1) (x - 2)) in x - 1.75", lgamma_factor, -0.75, 0.75, 26),
        fit(
            "STIRLING", "x (lgamma(x) - Stirling's formula) in 1 / x^2", stirling_tail, 0, 1 / 64, 7
        ),
    ]


if __name__ == "__main__":
    sections = [HEADER, *exponentials_and_logarithms(), *circular(), *special()]
    OUTPUT.write_text("\n".join(sections), encoding="utf-8")
