"""Everything in an SBML model that has an id and a value, as its attributes declare it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from rxnc.compiler.diagnostics import Span
from rxnc.compiler.formats.sbml.document import Document
from rxnc.compiler.ir.expr import ONE, ZERO, Expr, constant, symbol
from rxnc.compiler.ir.model import Location


@dataclass
class Quantity:
    name: str
    kind: Literal["compartment", "species", "parameter", "stoichiometry"]
    initial: Expr | None
    is_constant: bool
    span: Span | None
    location: Location | None = None
    is_boundary: bool = False
    conversion_factor: str = ""
    # What rules, reactions and events do to it.
    assigned: Expr | None = None
    rate: Expr | None = None
    is_algebraic: bool = False
    reacts: bool = False
    jumps: bool = False

    @property
    def has_rule(self) -> bool:
        return self.assigned is not None or self.rate is not None or self.is_algebraic


def declared_quantities(document: Document) -> Iterator[Quantity]:
    model = document.handle.getModel()
    # Level 1 has no `constant`: whatever has a rule varies.
    says_constant = model.getLevel() > 1

    def quantity(element: Any, kind: Any, initial: Expr | None) -> Quantity:
        is_constant = says_constant and element.getConstant()
        return Quantity(element.getId(), kind, initial, is_constant, document.span(element))

    points = set()
    for compartment in model.getListOfCompartments():
        is_set = compartment.isSetSize() or model.getLevel() == 1
        if compartment.getSpatialDimensionsAsDouble() == 0 and not is_set:
            points.add(compartment.getId())
            yield quantity(compartment, "compartment", ONE)
        else:
            yield quantity(compartment, "compartment", _value(is_set, compartment.getSize()))

    for species in model.getListOfSpecies():
        is_amount = species.getHasOnlySubstanceUnits() or species.getCompartment() in points
        location = Location(symbol(species.getCompartment()), is_amount)
        declared = quantity(species, "species", _initial_value(species, location))
        declared.location, declared.is_boundary = location, species.getBoundaryCondition()
        declared.conversion_factor = species.getConversionFactor() or model.getConversionFactor()
        yield declared

    for parameter in model.getListOfParameters():
        yield quantity(parameter, "parameter", _value(parameter.isSetValue(), parameter.getValue()))

    for reaction in model.getListOfReactions():
        for reference in (*reaction.getListOfReactants(), *reaction.getListOfProducts()):
            if has_name(reference):
                yield quantity(reference, "stoichiometry", literal_stoichiometry(reference))


def has_name(reference: Any) -> bool:
    """Before level 3, the id of a species reference means nothing in mathematics."""
    return bool(reference.getLevel() >= 3 and reference.isSetId())


def literal_stoichiometry(reference: Any) -> Expr | None:
    if reference.getLevel() < 3:
        return constant(reference.getStoichiometry() / reference.getDenominator())
    return _value(reference.isSetStoichiometry(), reference.getStoichiometry())


def _value(is_set: bool, value: float) -> Expr | None:
    return constant(value) if is_set else None


def _initial_value(species: Any, location: Location) -> Expr | None:
    """In the unit that the species' name has."""
    if species.isSetInitialAmount():
        amount = constant(species.getInitialAmount())
        return amount if location.is_amount or amount is ZERO else amount / location.volume
    if species.isSetInitialConcentration():
        level = constant(species.getInitialConcentration())
        return level * location.volume if location.is_amount and level is not ZERO else level
    return None
