"""The files of the standard library."""

from __future__ import annotations

from pathlib import Path

import rxnc.stdlib
from rxnc.compiler.diagnostics import Source
from rxnc.compiler.ir.model import Definition

_FOLDER = Path(rxnc.stdlib.__file__).parent
_PREFIX = "<stdlib>/"


def modules() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.rxn"))


def library_source(module: str) -> Source:
    text = (_FOLDER / f"{module}.rxn").read_text(encoding="utf-8")
    return Source(f"{_PREFIX}{module}.rxn", text)


def library_of(definition: Definition) -> str | None:
    """The module that a definition came from, if any."""
    name = definition.span.source.name if definition.span else ""
    return Path(name).stem if name.startswith(_PREFIX) else None


def file_of(source: Source) -> Path:
    is_library = source.name.startswith(_PREFIX)
    return _FOLDER / source.name.removeprefix(_PREFIX) if is_library else Path(source.name)
