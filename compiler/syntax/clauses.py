"""The parts that several kinds of statement have: lists of assignments, and clauses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rxnc.compiler.diagnostics import did_you_mean
from rxnc.compiler.syntax.scope import Scope
from rxnc.compiler.syntax.tree import Node


def by_name(assignments: Iterable[Node], verb: str) -> dict[str, Node]:
    """The `name = value` nodes by name, none of which may repeat."""
    found: dict[str, Node] = {}
    for assignment in assignments:
        name = assignment.children[0]
        if found.setdefault(name.text, assignment) is not assignment:
            raise name.error(f"`{name.text}` is {verb} twice")
    return found


def options_of(clause: Node | None, known: Iterable[str]) -> dict[str, Node]:
    """The right sides of a declaration's `with` clause."""
    found = by_name(clause.children[1:] if clause else (), "set")
    for name, assignment in found.items():
        if name not in known:
            hint = did_you_mean(name, known) or f"choose from {', '.join(known)}"
            raise assignment.children[0].error(f"unknown option `{name}`", hint)
    return {name: assignment.children[1] for name, assignment in found.items()}


def flag(node: Node | None) -> bool:
    if node is not None and (node.kind != "NAME" or node.text not in ("true", "false")):
        raise node.error("expected `true` or `false`")
    return node is not None and node.text == "true"


def distinct_clauses(scope: Scope, clauses: list[Node]) -> Iterator[Node]:
    seen = set()
    for clause in clauses:
        if clause.kind in seen:
            word = {"steady": "from steady", "options": "with"}.get(clause.kind, clause.kind)
            fault = clause.error(f"a statement takes one `{word}`", "separate items with commas")
            scope.faults.add(fault)
        else:
            seen.add(clause.kind)
            yield clause
