"""Each case of messages.txt is a bad model, a line `---`, and all that is said about it."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rxnc.compiler.diagnostics import SourceError
from rxnc.compiler.syntax.reader import parse_program

HERE = Path(__file__).parent
CASES = [
    case.split("\n---\n")
    for case in (HERE / "messages.txt").read_text(encoding="utf-8").split("===\n")
]
PIECES = re.findall(r"\w+|<?->|[ ]+|.|\n", (HERE / "everything.rxn").read_text(encoding="utf-8"))


@pytest.mark.parametrize(("text", "expected"), CASES, ids=[text[-40:] for text, _ in CASES])
def test_message(text, expected):
    with pytest.raises(SourceError) as raised:
        parse_program(text, "bad.rxn")
    assert str(raised.value) == expected.rstrip("\n")


def test_control_characters_never_reach_the_terminal():
    with pytest.raises(SourceError) as raised:
        parse_program("param k = `\x1b[2J`")
    assert "[2J" in str(raised.value)
    assert "\x1b" not in str(raised.value)


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.integers(0, len(PIECES) - 1), st.sampled_from(["", *sorted(set(PIECES))])),
        min_size=1,
        max_size=3,
    )
)
def test_a_damaged_file_is_accepted_or_gets_located_errors(changes):
    pieces = PIECES.copy()
    for index, piece in changes:
        pieces[index] = piece
    try:
        parse_program("".join(pieces))
        diagnostics = ()
    except SourceError as fault:
        diagnostics = fault.diagnostics[:20]
    assert all(diagnostic.span is not None for diagnostic in diagnostics)
