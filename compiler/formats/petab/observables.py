"""The observable table, with placeholders as columns that each measurement fills."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Literal, NamedTuple, cast

from rxnc.compiler.formats.petab.files import Files, Row
from rxnc.compiler.formats.petab.formulas import parse, resolve
from rxnc.compiler.ir.distributions import Distribution
from rxnc.compiler.ir.expr import Expr, find, make
from rxnc.compiler.ir.inlining import dependency_order, names_in

Scale = Literal["lin", "log", "log10"]
_NOISE = [f"{scale}{name}" for scale in ("", "log-", "log10-") for name in ("normal", "laplace")]
_KINDS = ("observable", "noise")


class Observable(NamedTuple):
    distribution: Distribution
    scale: Scale
    placeholders: dict[str, list[str]]
    """By the column of the measurement table that fills them."""
    row: Row


def read_observables(files: Files, scope: Mapping[str, Expr]) -> dict[str, Observable]:
    rows = files.by_id("observable")
    formulas = {
        name: {kind: parse(row, row.text(f"{kind}Formula")) for kind in _KINDS}
        for name, row in rows.items()
    }
    placeholders = {
        name: {
            f"{kind}Parameters": rows[name].items(f"{kind}Placeholders")
            if files.version == 2
            else _numbered(rows[name], f"{kind}Parameter", name, names_in(*both.values()))
            for kind in _KINDS
        }
        for name, both in formulas.items()
    }
    columns = {
        name: {x: make("column", value=x) for listed in lists.values() for x in listed}
        for name, lists in placeholders.items()
    }

    # Observables may use one another, but an id that the model has too means the model's.
    values: dict[str, Expr] = {}
    own = {name: both["observable"] for name, both in formulas.items()}
    order = dependency_order({name: x for name, x in own.items() if name not in scope})
    for name in dict.fromkeys([*order, *own]):
        values[name] = resolve(rows[name], own[name], ChainMap(columns[name], dict(scope), values))

    found = {}
    for name, row in rows.items():
        names = ChainMap(columns[name], {name: values[name]}, dict(scope), values)
        args = values[name], resolve(row, formulas[name]["noise"], names)
        if foreign := [x.value for x in find("column", *args) if x.value not in columns[name]]:
            raise row.fault(f"`{name}` needs `{foreign[0]}`, a placeholder of another observable")
        prefix, _, family = row.choice("noiseDistribution", _NOISE, "normal").rpartition("-")
        scale = row.choice("observableTransformation", ("lin", "log", "log10"), prefix or "lin")
        if prefix not in ("", scale):
            raise row.fault("`noiseDistribution` and `observableTransformation` name two scales")
        distribution = Distribution(family, args)
        found[name] = Observable(distribution, cast(Scale, scale), placeholders[name], row)
    return found


def _numbered(row: Row, stem: str, observable: str, names: list[str]) -> list[str]:
    """Version 1 knows placeholders by their names, such as `noiseParameter1_obs`."""
    used = {name for name in names if re.fullmatch(rf"{stem}\d+_{re.escape(observable)}", name)}
    expected = [f"{stem}{n + 1}_{observable}" for n in range(len(used))]
    if missing := [name for name in expected if name not in used]:
        raise row.fault(
            f"placeholders are numbered from 1 without gaps, but there is no `{missing[0]}`"
        )
    return expected
