"""SBML, in and out. libsbml is imported only when a file is not in the cache."""

from __future__ import annotations

import hashlib
import pickle
from pathlib import Path

from rxnc.compiler import cache
from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.model import Model


def read_sbml(path: Path) -> Model:
    """The model in an SBML file of level 1, 2 or 3."""
    try:
        # Messages give the file's name, and comp finds other files beside it.
        name = cache.key("sbml", path.read_bytes(), bytes(path), bytes(path.absolute()))
        if entry := cache.load(name):
            stored: tuple[Model, dict[Path, bytes]] = pickle.loads(entry)
            if all(_digest(file) == digest for file, digest in stored[1].items()):
                return stored[0]

        from rxnc.compiler.formats.sbml.document import open_document
        from rxnc.compiler.formats.sbml.reader import translate

        document = open_document(path)
    except OSError as fault:
        raise error(f"cannot read {fault.filename}: {fault.strerror}") from None
    model = translate(document)
    external_files = {file: _digest(file) for file in document.external_files}
    cache.store(name, pickle.dumps((model, external_files)))
    return model


def write_sbml(model: Model, path: Path) -> list[str]:
    """Writes Level 3 Version 2, and returns notes for the user on what had to be left out."""
    from rxnc.compiler.formats.sbml.writer import render

    content, notes = render(model, path.stem)
    try:
        path.write_bytes(content)
    except OSError as fault:
        raise error(f"cannot write {path}: {fault.strerror}") from None
    return notes


def _digest(path: Path) -> bytes | None:
    return hashlib.sha256(path.read_bytes()).digest() if path.is_file() else None
