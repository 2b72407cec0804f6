"""Linear hybrid automata, as in HASL (Ballarini et al.).

An `automaton` node's value is an `Automaton` whose expressions are positions among the node's
operands, so whatever rewrites operands need know nothing of automata.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from rxnc.compiler.ir.expr import Expr, make

X = TypeVar("X")
Y = TypeVar("Y")


@dataclass(frozen=True)
class Location(Generic[X]):
    name: str
    invariant: X
    is_final: bool


@dataclass(frozen=True)
class Flow(Generic[X]):
    """How a variable changes while the automaton is in one of some locations."""

    variable: int
    locations: tuple[int, ...]
    kind: str
    """It has the `rate` expr, or keeps the `max` or `min` of itself and expr."""
    expr: X


@dataclass(frozen=True)
class Edge(Generic[X]):
    source: int
    target: int
    labels: tuple[str, ...]
    """The reactions and events that it fires with. With none, it fires once its guard holds."""
    guard: X
    updates: tuple[tuple[int, X], ...]


@dataclass(frozen=True)
class Automaton(Generic[X]):
    """It starts in its first location when its window opens. Variable i is `register` i."""

    name: str
    initial: tuple[X, ...]
    locations: tuple[Location[X], ...]
    flows: tuple[Flow[X], ...]
    edges: tuple[Edge[X], ...]
    accepts_at_end: X
    result: X
    """Read when it accepts."""
    result_name: str | None = None
    """Without one, the node is infinite: positive if the path is accepted, negative if not."""
    arguments: tuple[X, ...] = ()
    """Those of its call, if it takes any, for printing."""

    def map(self, convert: Callable[[X], Y]) -> Automaton[Y]:
        def edge(old: Edge[X]) -> Edge[Y]:
            updates = tuple((variable, convert(x)) for variable, x in old.updates)
            return Edge(old.source, old.target, old.labels, convert(old.guard), updates)

        return Automaton(
            self.name,
            tuple(map(convert, self.initial)),
            tuple(Location(x.name, convert(x.invariant), x.is_final) for x in self.locations),
            tuple(Flow(x.variable, x.locations, x.kind, convert(x.expr)) for x in self.flows),
            tuple(map(edge, self.edges)),
            convert(self.accepts_at_end),
            convert(self.result),
            self.result_name,
            tuple(map(convert, self.arguments)),
        )

    def describe(self, edge: Edge[X]) -> str:
        return f"{self.locations[edge.source].name} -> {self.locations[edge.target].name}"


def register(index: int) -> Expr:
    return make("register", value=index)


def node_of(automaton: Automaton[Expr], lo: Expr, hi: Expr) -> Expr:
    operands = [lo, hi]

    def position(expr: Expr) -> int:
        operands.append(expr)
        return len(operands) - 1

    shape = automaton.map(position)
    return make("automaton", *operands, value=shape)


def automaton_of(node: Expr) -> Automaton[Expr]:
    shape: Automaton[int] = node.value
    return shape.map(node.args.__getitem__)


def is_acceptance(expr: Expr) -> bool:
    """Whether it is the condition that an automaton accepts."""
    return expr.op == "gt" and expr.args[0].op == "automaton" and not expr.args[0].value.result_name
