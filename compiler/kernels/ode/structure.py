"""What the form of the equations tells an integrator."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence

from rxnc.compiler.ir.expr import (
    ONE,
    ZERO,
    Expr,
    components_in,
    fold,
    is_radical,
    postorder,
    state,
)
from rxnc.compiler.ir.operators import FUNCTIONS

_CHEAP = ("abs", "min", "max", "floor", "ceil")


def is_costly(node: Expr) -> bool:
    if node.op == "pow":
        return is_radical(node)
    return node.op in FUNCTIONS and node.op not in _CHEAP


def forcing_terms(roots: Sequence[Expr], moving: Container[int]) -> list[Expr]:
    """The outermost costly functions of time that read no moving component."""
    moves: dict[Expr, bool] = {}
    for node in postorder(roots, lambda node: bool(node.varies)):
        is_own = node.op == "delay" or (node.op == "state" and node.value in moving)
        moves[node] = is_own or (bool(node.varies) and any(moves[arg] for arg in node.args))

    def is_forcing(node: Expr) -> bool:
        return {"time"} <= node.varies <= {"time", "state"} and not moves[node] and is_costly(node)

    def is_open(node: Expr) -> bool:
        return "time" in node.varies and node.op != "delay" and not is_forcing(node)

    return [node for node in postorder(roots, is_open) if is_forcing(node)]


def gather_constants(roots: Iterable[Expr]) -> list[Expr]:
    """Each product with its constant factors and divisors as one, which a run works out once.

    That changes roundings, so conditions and whatever else jumps are left as they are.
    """

    def whole(parts: tuple[Expr, Expr]) -> Expr:
        return parts[0] * parts[1]

    def is_smooth(node: Expr) -> bool:
        return bool(node.varies) and not (node.is_boolean or node.op in ("floor", "ceil", "delay"))

    roots = list(roots)
    split: dict[Expr, tuple[Expr, Expr]] = {}
    for node in postorder(roots, is_smooth):
        if not is_smooth(node):
            split[node] = (ONE, node) if node.varies or node.is_boolean else (node, ONE)
        elif node.op in ("mul", "div"):
            (a, x), (b, y) = (split[arg] for arg in node.args)
            split[node] = node.with_args((a, b)), node.with_args((x, y))
        else:
            args = (arg if arg.is_boolean else whole(split[arg]) for arg in node.args)
            split[node] = ONE, node.with_args(args)
    return [whole(split[root]) for root in roots]


def under_roots(exprs: Iterable[Expr]) -> set[int]:
    """The components that might turn these into NaN by being a little below 0."""
    return set(components_in(*(node.args[0] for node in postorder(exprs) if is_radical(node))))


def self_renewing(slopes: Mapping[int, Expr]) -> set[int]:
    """The components that are made only from themselves, perhaps by way of others.

    Like a population or a virus, they can come back from any depth, and then that depth matters.
    """

    # For the positive and the negative terms: the components that they are products of, as bits.
    # The bit above all components marks a term that has none.
    source = 1 << (max(slopes, default=0) + 1)

    def combine(node: Expr, parts: list[tuple[int, int]]) -> tuple[int, int]:
        if node.op == "state" and node.value in slopes:
            return 1 << node.value, 0
        if node.op == "neg":
            return parts[0][::-1]
        if node.op in ("add", "sub"):
            (a, b), (c, d) = parts[0], parts[1] if node.op == "add" else parts[1][::-1]
            return a | c, b | d
        if node.op == "select":
            return parts[1][0] | parts[2][0], parts[1][1] | parts[2][1]
        if node.op == "mul":
            (a, b), (c, d) = parts
            return times(a, c) | times(b, d), times(a, d) | times(b, c)
        if node.op in ("div", "pow", "sqrt"):
            return parts[0]
        if node.is_constant and node.value <= 0:
            return 0, 0 if node is ZERO else source
        return source, 0

    def times(a: int, b: int) -> int:
        return ((a | b) & ~source) | (a & b) if a and b else 0

    known: dict[Expr, tuple[int, int]] = {}
    makers = {i: fold(slope, combine, known)[0] for i, slope in slopes.items()}
    makers = {i: bits for i, bits in makers.items() if not bits & source}
    for middle, above in makers.items():
        for i, bits in makers.items():
            if bits >> middle & 1:
                makers[i] = bits | above
    return {i for i, bits in makers.items() if bits >> i & 1}


def lasting(slopes: Mapping[int, Expr], signed: Iterable[int]) -> set[int]:
    """The components whose every loss is in proportion to themselves, and so never runs them out.

    Parameters count as positive. So do components, except those of `signed` that do not last.
    """
    found, signed = set(slopes), set(signed)
    while True:
        known = {state(i): (1 << i, 1 << i) for i in signed - found}
        kept = {i for i in found if fold(slopes[i], _common_factors, known)[1] >> i & 1}
        if not signed & (found - kept):
            return kept
        found = kept


def _common_factors(node: Expr, parts: list[tuple[int, int]]) -> tuple[int, int]:
    """Of all the positive terms, and of all the negative ones: the components that are factors, as
    bits. Where there is no such term, all bits are set."""
    if node.op == "state":
        return 1 << node.value, -1
    if node.is_constant:
        return -(node.value <= 0), -(node.value >= 0)
    if node.op == "neg":
        return parts[0][::-1]
    if node.op in ("add", "sub", "select", "override"):
        (a, b), (c, d) = parts[-2], parts[-1][::-1] if node.op == "sub" else parts[-1]
        return a & c, b & d
    if node.op == "mul":
        (a, b), (c, d) = parts
        return (a | c) & (b | d), (a | d) & (b | c)
    if node.op == "div":
        (a, b), (c, d) = parts
        a, b = (x if x < 0 else x & ~(c & d) for x in (a, b))
        return (a, b) if d < 0 else (a & b, a & b)
    if node.op == "pow" and parts[0][1] < 0:
        return parts[0] if node.args[1].is_constant and node.args[1].value >= 1 else (0, -1)
    is_positive = node.op in ("input", "random", "time", "exp", "sqrt", "abs")
    is_positive |= node.op in ("min", "max", "delay") and all(x[1] < 0 for x in parts)
    return 0, -is_positive
