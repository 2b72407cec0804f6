"""A system's equations, taken apart into drift and diffusion."""

from __future__ import annotations

from collections import Counter

from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.expr import ONE, ZERO, Expr, fold, make, postorder
from rxnc.compiler.ir.system import System

Terms = dict[str | None, Expr]
"""The coefficient of each noise, and under None the rest."""


class Equations:
    """dx[i] = drift[i] dt + the sum over noises w of columns[w][i] dw. Zeros are left out.

    A step can take the argument of a root a little below zero, where the true path would not go.
    Such a root is 0 (the full truncation of Lord, Koekkoek and van Dijk, 2010).
    """

    def __init__(self, system: System) -> None:
        self.drift: dict[int, Expr] = {}
        self.columns: dict[str, dict[int, Expr]] = {}
        for i, component in enumerate(system.components):
            terms = {} if component.equation is None else _terms(component.equation, component.name)
            for noise, term in terms.items():
                (self.drift if noise is None else self.columns.setdefault(noise, {}))[i] = term

        self.radicands = {
            node.args[0]: i
            for column in self.columns.values()
            for i, size in column.items()
            for node in _unguarded(size)
            if _is_root(node) and node.varies & {"state", "delay"}
        }
        """What stands under a root in the size of a noise, with the component that it moves."""
        self.floored = {i for x, i in self.radicands.items() if _counts_as_factor(x)[i] == 1}
        """The components whose own noise dies away at zero, so that they cannot pass it."""
        for terms_of in (self.drift, *self.columns.values()):
            terms_of.update({i: fold(term, self._truncated) for i, term in terms_of.items()})

    def expressions(self) -> list[Expr]:
        return [*self.drift.values(), *(x for c in self.columns.values() for x in c.values())]

    def _truncated(self, node: Expr, args: list[Expr]) -> Expr:
        if _is_root(node) and node.args[0] in self.radicands:
            args[0] = make("max", args[0], ZERO)
        return node.with_args(args)


def _unguarded(root: Expr) -> list[Expr]:
    """The nodes that count whichever way an `if` goes."""
    return list(postorder([root], lambda node: node.op != "select"))


def _is_root(node: Expr) -> bool:
    """A square root, or a power that may be fractional and so has no value below zero."""
    if node.op == "pow" and node.args[1].is_constant:
        return not node.args[1].value.is_integer()
    return node.op in ("sqrt", "pow")


def _counts_as_factor(root: Expr) -> Counter[int]:
    def combine(node: Expr, inner: list[Counter[int]]) -> Counter[int]:
        if node.op == "state":
            return Counter([node.value])
        if node.op == "mul":
            return inner[0] + inner[1]
        return inner[0] if node.op == "div" else Counter()

    return fold(root, combine)


def _terms(equation: Expr, name: str) -> Terms:
    def combine(node: Expr, parts: list[Terms]) -> Terms:
        if "noise" not in node.varies:
            return {} if node is ZERO else {None: node}
        if node.op == "noise":
            return {node.value: ONE}
        noisy = [k for k, arg in enumerate(node.args) if "noise" in arg.varies]
        if node.op == "select" and 0 not in noisy:
            noisy = [1, 2]
        elif node.op in ("add", "sub"):
            noisy = [0, 1]
        elif (node.op, *noisy) not in (("neg", 0), ("mul", 0), ("mul", 1), ("div", 0)):
            raise error(
                f"the equation of `{name}` must be linear in its noises",
                hint="write it as `drift + size * noise(w)`",
            )
        return {
            key: node.with_args(
                parts[k].get(key, ZERO) if k in noisy else arg for k, arg in enumerate(node.args)
            )
            for key in dict.fromkeys(key for k in noisy for key in parts[k])
        }

    return fold(equation, combine)
