"""Finds which quantity each algebraic rule determines: SBML leaves that to the reader."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence

from rxnc.compiler.diagnostics import Span, error
from rxnc.compiler.formats.sbml.quantities import Quantity
from rxnc.compiler.ir.expr import Expr
from rxnc.compiler.ir.inlining import Inliner, names_in
from rxnc.compiler.ir.model import Constraint


def match_rules(
    rules: Sequence[tuple[Expr, Span | None]], quantities: Mapping[str, Quantity]
) -> tuple[Constraint, ...]:
    inline = Inliner({name: q.assigned for name, q in quantities.items() if q.assigned})
    appears_in: dict[str, list[int]] = {}
    for index, (residual, _) in enumerate(rules):
        for name in names_in(inline(residual)):
            q = quantities.get(name)
            if q and not (q.is_constant or q.has_rule or q.reacts):
                appears_in.setdefault(name, []).append(index)

    def reluctance(name: str) -> tuple[bool, ...]:
        """Where several could be meant, the author most likely meant one that has no value."""
        q = quantities[name]
        return q.jumps, q.initial is not None, q.kind != "species", q.is_boundary

    unknowns = _match(sorted(appears_in, key=reluctance), appears_in)
    backwards = list(reversed(appears_in))
    rivals = _match(sorted(backwards, key=reluctance), appears_in)
    for index, (_, span) in enumerate(rules):
        if index not in unknowns:
            raise error(
                "the model is overdetermined: all that this algebraic rule mentions is constant, "
                "or is determined by reactions or by another rule",
                span,
            )
        if (name := unknowns[index]) not in rivals.values():
            rival = next(other for other in rivals.values() if other not in unknowns.values())
            raise error(
                f"the algebraic rules could determine either `{name}` or `{rival}`",
                span,
                'mark the one that keeps its value with constant="true"',
            )
    return tuple(Constraint(unknowns[index], *rule) for index, rule in enumerate(rules))


def _match(candidates: list[str], appears_in: Mapping[str, list[int]]) -> dict[int, str]:
    """A largest matching of rules to names, by augmenting paths. Earlier names are preferred."""
    unknowns: dict[int, str] = {}
    rule_of: dict[str, int] = {}
    for candidate in candidates:
        reached_from: dict[int, str] = {}
        queue = deque([candidate])
        free = None
        while queue and free is None:
            name = queue.popleft()
            for rule in appears_in[name]:
                if rule not in reached_from:
                    reached_from[rule] = name
                    if rule not in unknowns:
                        free = rule
                        break
                    queue.append(unknowns[rule])
        while free is not None:
            name = unknowns[free] = reached_from[free]
            rule_of[name], free = free, rule_of.get(name)
    return unknowns
