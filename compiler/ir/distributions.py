"""The probability distributions that the language names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.expr import Expr, make

FAMILIES: dict[str, tuple[str, ...]] = {
    "uniform": ("lo", "hi"),
    "loguniform": ("lo", "hi"),
    "flat": ("lo", "hi"),
    "normal": ("mean", "sd"),
    "lognormal": ("mu", "sigma"),
    "halfnormal": ("sd",),
    "gamma": ("shape", "scale"),
    "beta": ("a", "b"),
    "exponential": ("rate",),
    "laplace": ("location", "scale"),
    "student_t": ("df", "location", "scale"),
    "poisson": ("mean",),
    "binomial": ("n", "p"),
    "negbinomial": ("n", "p"),  # failures before the n-th success
    "bernoulli": ("p",),
}

FOREIGN_FAMILIES = {"loglaplace": ("location", "scale"), "rayleigh": ("scale",)}
"""PEtab's further priors. They serve searches and inference, but kernels cannot draw from them."""


class Draw(NamedTuple):
    """The value of a `draw` or `random` node, whose operands are `Distribution.operands`."""

    family: str
    truncated: bool
    site: str
    """Unique to the place of the draw, so that hash-consing never merges two of them."""


@dataclass(frozen=True)
class Distribution:
    family: str
    args: tuple[Expr, ...]
    bounds: tuple[Expr, Expr] | None = None
    """Set by `truncated(dist, lo, hi)`."""

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args + (self.bounds or ())

    def draw(self, site: str, op: str = "draw") -> Expr:
        if self.family in FOREIGN_FAMILIES:
            raise error(f"values cannot be drawn from a `{self.family}` prior")
        return make(op, *self.operands, value=Draw(self.family, self.bounds is not None, site))
