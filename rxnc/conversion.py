"""`rxnc convert`: a model, written in another format."""

from __future__ import annotations

import tempfile
from pathlib import Path

from rxnc.compiler.syntax.printer import format_model
from rxnc.compiler.syntax.reader import read_program
from rxnc.runtime.abi import InputError


def convert(source: Path, destination: Path, force: bool = False) -> list[str]:
    """Gives notes on what the new file leaves out."""
    suffix = destination.suffix.lower()
    if suffix not in (".rxn", ".xml", ".sbml"):
        raise InputError(f"cannot tell what to write from the name {destination}: use .rxn or .xml")
    if destination.exists() and not force:
        raise InputError(f"{destination} exists already; add --force to replace it")
    program = read_program(source)
    notes = [*program.model.notes, *["experiments are left out"] * bool(program.experiments)]
    try:
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            draft = Path(scratch, destination.name)
            if suffix == ".rxn":
                draft.write_text(format_model(program.model), encoding="utf-8")
            else:
                from rxnc.compiler.formats.sbml import write_sbml

                notes += write_sbml(program.model, draft)
            draft.replace(destination)
    except OSError as fault:
        raise InputError(f"cannot write {destination}: {fault.strerror}") from None
    return notes
