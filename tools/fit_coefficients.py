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


def fits() -> list[str]:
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


if __name__ == "__main__":
    OUTPUT.write_text("\n".join([HEADER, *fits()]), encoding="utf-8")
