"""Tests that pandas and spreadsheets read written tables correctly. The soak suite tests R's
readers.
"""

import io
import random

import pandas as pd
import pytest

from protocols.tables import read_table
from protocols.tables.writer import replace_line_breaks, stream_table

COLUMNS = ["id", "word", "text", "answer"]


def build_rows(delimiter):
    """Return 400 seeded rows whose cells mix quotes, `delimiter`, backslashes and line breaks."""
    rng = random.Random(0)
    normalize_cell = replace_line_breaks if delimiter == "\t" else str
    cells = ['"', '"Go," I said', '5" nail', '\\"', "a\\", "#1", "it's", '""']
    cells += ["".join(rng.choices('""\'\\,;#\t\n aé', k=rng.randint(1, 6))) for _ in range(792)]
    cells = [normalize_cell(cell) for cell in cells if not cell.startswith("'")] * 2
    return [[f"i{index}", cells[2 * index], cells[2 * index + 1], "yes"] for index in range(400)]


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_pandas_and_read_table_read_every_cell(write_file, delimiter):
    rows = build_rows(delimiter)

    table_text = "".join(stream_table(COLUMNS, rows, delimiter))

    assert pd.read_csv(io.StringIO(table_text), sep=delimiter).to_numpy().tolist() == rows
    assert read_table(write_file(table_text), COLUMNS).to_numpy().tolist() == rows


@pytest.mark.parametrize(
    "cell", ["-ish", "-LRB-", "-'s", "@user", "+ve", "-", "--", "+/-", "=", "@", "+1", "-ish:3"]
)
def test_a_word_or_punctuation_that_starts_with_a_sign_is_written_unchanged(cell):
    assert "".join(stream_table(["a", "b"], [["x", cell]])) == f"a,b\nx,{cell}\n"


@pytest.mark.parametrize(
    "cell",
    [
        *("=x", "=1+1", "-2+3", "+A1", "-a1", "-x-B2", "-A:A", "-R1C1", "@SUM(A1)", "-NOW()"),
        *("-cmd|' /C calc'!A0", "+Sheet1!x", "-x&y", "- a list item", " =x", "-ish\n=x"),
    ],
)
def test_a_call_a_reference_or_an_operation_is_escaped(cell):
    table_text = "".join(stream_table(["a", "b"], [["x", cell]]))

    assert pd.read_csv(io.StringIO(table_text))["b"].tolist() == [f"'{cell}"]


def test_the_apostrophes_of_release_0_1_0_are_still_removed(write_file):
    table = read_table(write_file("a\tb\n'-ish\t'\"=1\n"), ["a", "b"])

    assert table.to_numpy().tolist() == [["-ish", '"=1']]
