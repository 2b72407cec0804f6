"""What `--out` writes for people: a table and a picture for each result, and one HTML report."""

from __future__ import annotations

import base64
import html
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rxnc import pictures
from rxnc.runtime.abi import InputError
from rxnc.runtime.storage import atomically

_LONGEST_LISTING = 200_000
# A missing extra, or numbers that leave nothing to draw.
_CANNOT_RENDER = (InputError, ValueError, ArithmeticError)
_STYLE = """
body { font: 16px/1.45 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em; }
pre { background: #f5f5f2; padding: 0.8em; overflow: auto; max-height: 32em; font-size: 13.5px; }
h2 { font: 600 17px ui-monospace, monospace; overflow-wrap: anywhere; }
h2 { border-top: 1px solid #ccc; padding-top: 1em; }
img { max-width: 100%; }
summary { cursor: pointer; font-weight: 600; }
td, th { text-align: left; padding-right: 1.5em; }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_UNANSWERED = "<p><strong>No answer.</strong> This experiment failed, or has not finished.</p>"
_GUARANTEES = {
    "exact": "exact: the stated error bound holds at this number of runs, whatever the true value",
    "asymptotic": "asymptotic: the stated error bound holds only in the limit of many runs",
    "bayesian": "Bayesian: the statement rests on a prior",
    "deterministic": "deterministic: there is no randomness, so only the solver's error remains",
    "none": "none: no error bound is claimed",
}


def _inert(cell: Any) -> Any:
    """A spreadsheet takes text that starts with one of these signs for a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell


def csv(result: Any) -> bytes:
    frame = result.to_pandas()
    if frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(names=frame.index.name or "name")
    frame = frame.rename(columns=_inert)
    texts = frame.select_dtypes(exclude=["number", "bool"]).columns
    frame[texts] = frame[texts].map(_inert)
    return bytes(frame.to_csv(index=False).encode("utf-8-sig"))


def write_views(result: Any, stem: Path) -> list[str]:
    """Gives a note for each that cannot be made. The result itself must be stored all the same."""
    notes = []
    for suffix, render in ((".csv", csv), (".png", pictures.png)):
        try:
            content = render(result)
        except _CANNOT_RENDER as fault:
            notes.append(f"no {suffix} file was written: {fault}")
            continue
        with atomically(stem.with_name(stem.name + suffix)) as file:
            file.write(content)
    return notes


def _listing(text: str) -> str:
    cut = f"\n… and {len(text) - _LONGEST_LISTING:,} more characters" * (
        len(text) > _LONGEST_LISTING
    )
    return f"<pre>{html.escape(text[:_LONGEST_LISTING])}{cut}</pre>"


def section(result: Any, picture: bytes | None) -> str:
    """A result's answer, guarantee and picture."""
    parts = [_listing("\n".join(line.removeprefix("  ") for line in str(result).split("\n")[1:]))]
    kinds = getattr(result, "guarantee", None)
    for kind in dict.fromkeys(kinds if isinstance(kinds, list) else [kinds]):
        if kind in _GUARANTEES:
            parts.append(f"<p>Guarantee: {_GUARANTEES[kind]}.</p>")
    if picture:
        source = f"data:image/png;base64,{base64.b64encode(picture).decode()}"
        parts.append(f'<img src="{source}" alt="{html.escape(result.heading)}">')
    return "\n".join(parts)


def _title(heading: str) -> str:
    return f"<h2>{html.escape(heading)}</h2>\n"


def titled(result: Any, picture: bytes | None) -> str:
    return _title(result.heading) + section(result, picture)


def _every_question(run: Mapping[str, Any], sections: Iterable[str]) -> Iterator[str]:
    """The sections, and in its place each experiment that has none."""
    waiting = list(sections)
    for label, statement in run["experiments"]:
        title = _title(f"{label}: {statement}" if label else statement)
        is_answered = waiting and waiting[0].startswith(title)
        yield waiting.pop(0) if is_answered else title + _UNANSWERED


def notebook_view(result: Any) -> str:
    try:
        picture = pictures.png(result)
    except _CANNOT_RENDER:
        picture = None
    return f"<div><b><code>{html.escape(result.heading)}</code></b>{section(result, picture)}</div>"


def page(run: Mapping[str, Any], equations: str, sections: Iterable[str]) -> str:
    facts = {
        "rxnc": run["rxnc"],
        "seed": run["seed"],
        **{f"--set {k}": x for k, x in run["settings"].items()},
    }
    rows = (f"<tr><th>{html.escape(k)}<td>{html.escape(str(x))}" for k, x in facts.items())
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>rxnc report</title><style>{_STYLE}</style><h1>rxnc report</h1>",
            f"<table>{''.join(rows)}</table>",
            f"<details open><summary>Model</summary>{_listing(run['model'])}</details>",
            f"<details open><summary>Equations</summary>{_listing(equations)}</details>",
            *_every_question(run, sections),
            "</html>",
        ]
    )
