import csv
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocols.tables import read_table
from protocols.tables.writer import replace_line_breaks, stream_frame, stream_table


def format_table(rows, delimiter=",", columns=("id", "x")):
    return "".join(stream_table(columns, rows, delimiter))


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+A1", "@SUM(A1)", " =1", "\t=1", "＝1"])
def test_formulas_are_escaped_in_headers_and_cells(text, delimiter):
    table_text = format_table([["a", text]], delimiter, columns=["id", text])

    header, row = csv.reader(io.StringIO(table_text), delimiter=delimiter)

    assert header[1][0] == row[1][0] == "'"


def test_numbers_are_not_escaped_and_missing_values_are_empty():
    cell_values = [-1, -0.25, "-3", -1e-07, None, float("nan"), True, 1]

    lines = format_table([["a", cell_value] for cell_value in cell_values]).splitlines()[1:]

    assert [line[2:] for line in lines] == ["-1", "-0.25", "-3", "-1e-07", "", "", "true", "1"]


def test_tsv_is_quoted_where_needed_with_a_line_for_each_row():
    assert format_table([['"Go," I said.', "a\tb,\r\nc"]], "\t") == (
        'id\tx\n"""Go,"" I said."\ta b, c\n'
    )


def test_a_frame_is_written_without_its_index():
    frame = pd.DataFrame(
        {"n": pd.array([-2, None], "Int64"), "ok": [True, False], "t": ["=x", None]}, index=[7, 9]
    )

    assert "".join(stream_frame(frame)) == "n,ok,t\n-2,true,'=x\n,false,\n"


CELL_STRATEGY = st.text("\"'=-1,;\t\n aé😀", max_size=6)


@settings(max_examples=300)
@given(st.lists(st.tuples(CELL_STRATEGY, CELL_STRATEGY), max_size=4), st.sampled_from([",", "\t"]))
def test_a_written_table_round_trips(write_file, cell_pairs, delimiter):
    normalize_cell = replace_line_breaks if delimiter == "\t" else str
    rows = [
        [normalize_cell(first_cell), "x", normalize_cell(last_cell)]
        for first_cell, last_cell in cell_pairs
    ]

    path = write_file(format_table(rows, delimiter, columns=["a", "b", "c"]))

    assert read_table(path, ["a", "b", "c"]).to_numpy().tolist() == rows
