"""BioNetGen's named rate laws, as `rxn_rate` of its simulator Network3 works them out.

Each gives a rate, and whether that is the whole flux. Otherwise it multiplies the reactants as a
mass-action constant does, so that a repeated reactant enters as n(n - 1) where counts are held.
"""

from __future__ import annotations

from collections.abc import Sequence

from rxnc.compiler.diagnostics import Span, error
from rxnc.compiler.ir.expr import Expr, make, product, total


def named_law(name: Span, args: Sequence[Expr], reactants: Sequence[Expr]) -> tuple[Expr, bool]:
    def require(is_met: bool, needs: str) -> None:
        if not is_met:
            raise error(f"the rate law `{name.text}` takes {needs}", name)

    if name.text == "Ele":
        require(len(args) == 1, "one constant")
        return args[0], False
    if name.text == "Sat":
        require(len(args) <= len(reactants) + 1, "a rate, and at most one constant for a reactant")
        rate, *halves = args
        return rate / product(k + x for k, x in zip(halves, reactants, strict=False)), not halves
    if name.text == "MM":
        require(len(args) == 2 and len(reactants) > 1, "kcat and Km, a substrate and an enzyme")
        (kcat, km), substrate, enzyme = args, reactants[0], total(reactants[1:])
        excess = substrate - km - enzyme
        root = make("sqrt", excess * excess + 4 * substrate * km)
        # The complex itself: the free substrate, (excess + root) / 2, can be lost to cancellation.
        return 2 * kcat * enzyme * substrate / (substrate + km + enzyme + root), True
    if name.text == "Hill":
        require(len(args) == 3 and bool(reactants), "Vmax, K and n, and a reactant")
        (vmax, half, n), (x, *others) = args, reactants
        if len(set(reactants)) < len(reactants):
            return vmax * x ** (n - 1) / (half**n + x**n), False
        return vmax * x**n / (half**n + x**n) * product(others), True
    raise error(
        f"the rate law `{name.text}` is not supported",
        name,
        "the supported ones are a constant, a function, `Sat`, `MM` and `Hill`",
    )
