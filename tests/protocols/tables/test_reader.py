import csv
import gzip
import io

import pytest

from protocols.tables import columns, read_table
from tests.protocols.samples import build_workbook

COLUMNS = ["item", "worker_id", "text"]
ROWS = [
    ["007", "None", 'She said "go, now"; he went.'],
    ["1e3", "NA", " Größe 😀 "],
    ["1.50", "null", "two\nlines"],
]


def format_csv(rows=(COLUMNS, *ROWS), **dialect):
    csv_buffer = io.StringIO()
    csv.writer(csv_buffer, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return csv_buffer.getvalue()


TABLE_VARIANTS = {
    "clean.csv": format_csv(),
    "windows.csv": "\ufeff" + format_csv().replace("\n", "\r\n"),
    "semicolons.csv": format_csv(delimiter=";"),
    "hint.csv": "sep=;\n" + format_csv(delimiter=";"),
    "tabs.tsv": format_csv(delimiter="\t"),
    "quoted.tsv": format_csv(delimiter="\t", quoting=csv.QUOTE_ALL),
    "zipped.csv.gz": gzip.compress(format_csv().encode()),
    "header.csv": format_csv([[" ITEM", "Worker ID ", "Text"], *ROWS]),
    "title.csv": format_csv([["Pilot, item list", "", ""], ["text"], [], COLUMNS, *ROWS]),
    "gaps.csv": format_csv([COLUMNS, [], ROWS[0], ["", " ", ""], *ROWS[1:], ["", "", ""], []]),
    "margins.csv": format_csv([["", *row, "", ""] for row in (COLUMNS, *ROWS)]),
    "unended.csv": format_csv().rstrip("\n"),
    "book.xlsx": build_workbook([["Notes"]], [["Pilot"], [], COLUMNS, *ROWS]),
}


@pytest.mark.parametrize("file_name", TABLE_VARIANTS)
def test_every_file_variant_parses_to_the_same_table(write_file, file_name):
    table = read_table(write_file(TABLE_VARIANTS[file_name], file_name), COLUMNS)

    assert (list(table.columns), table.to_numpy().tolist()) == (COLUMNS, ROWS)


def test_rows_are_indexed_by_the_line_that_they_begin_on(write_file):
    table = read_table(write_file('Title\nitem,text\n\na,"two\nlines"\nb,one\n'), ["item", "text"])

    assert list(table.index) == [4, 6]


def test_a_space_after_every_comma_is_stripped(write_file):
    table = read_table(write_file('item, text\na, "b, c"\n'), ["item", "text"])

    assert table.to_numpy().tolist() == [["a", "b, c"]]


@pytest.mark.parametrize("texts", [['"', '"'], ['"Go," I said', "x"], ['"open', 'shut"'], ['"a"']])
def test_quotes_in_unquoted_tsv_are_text(write_file, texts):
    path = write_file("item\ttext\n" + "".join(f"i\t{text}\n" for text in texts))

    assert read_table(path, ["text"])["text"].tolist() == texts


def test_unknown_columns_keep_their_names_and_short_rows_are_filled(write_file):
    table = read_table(write_file("Item,Answer.Q1\na\n"), ["item"], ["absent"])

    assert table.to_dict("records") == [{"item": "a", "Answer.Q1": ""}]


def test_a_header_alone_is_an_empty_table(write_file):
    assert read_table(write_file("item,text\n"), ["item"]).shape == (0, 2)


@pytest.mark.parametrize(
    ("file_content", "expected_line", "expected_message"),
    [
        ("", None, "no header"),
        ("a,b\n1,2\n", None, "no header in the first 50 lines names columns such as item, text"),
        ("\nitem,words\n", 2, "no column is named text; the header has item, words"),
        ("item,text,Text\n", 1, "two columns are named 'text'"),
        ("item,text\na,b\nc,d, e\n", 3, "the row has 3 cells but the header has 2"),
        ('item,text\na,"b\nc,d\n', 2, "closing quote"),
        ('item,text\na,"b" c\n', 2, "closing quote"),
        ("item,text\na,b\nc,Größe\n".encode("cp1252"), 3, "not UTF-8"),
        ("item,text\n".encode("utf-16"), 1, "save the file as UTF-8"),
    ],
)
def test_an_error_names_its_line_and_cause(
    write_file, catch_input_error, file_content, expected_line, expected_message
):
    path = write_file(file_content)

    error = catch_input_error(read_table, path, ["item", "text"])

    assert (error.file, error.line) == (str(path), expected_line)
    assert expected_message in error.cause


@pytest.mark.parametrize(
    ("file_content", "file_name", "expected_message"),
    [
        (build_workbook([COLUMNS], [COLUMNS]), "a.xlsx", "both hold a table"),
        (build_workbook([COLUMNS])[:-30], "a.xlsx", "not a readable .xlsx"),
        (b"\xd0\xcf\x11\xe0", "a.xls", "save the table as .xlsx or as CSV"),
    ],
    ids=["two sheets", "truncated", "old format"],
)
def test_an_invalid_workbook_raises_an_error_with_the_cause(
    write_file, catch_input_error, file_content, file_name, expected_message
):
    assert (
        expected_message
        in catch_input_error(read_table, write_file(file_content, file_name), COLUMNS).cause
    )


@pytest.fixture
def build_column_table(write_file):
    return lambda *cells: read_table(
        write_file("n;x\n" + "".join(f"n;{cell}\n" for cell in cells)), ["n", "x"]
    )


def test_booleans_are_read_in_any_spelling(build_column_table):
    table = build_column_table("TRUE", " yes", "1", "False", "N", "0")

    assert columns.parse_booleans(table, "x").tolist() == [True] * 3 + [False] * 3


def test_integers_may_have_a_zero_fractional_part(build_column_table):
    assert columns.parse_integers(build_column_table("4", " 4.0", "4,0", "−2"), "x").tolist() == [
        4,
        4,
        4,
        -2,
    ]


def test_a_decimal_comma_is_inferred_from_the_column(build_column_table):
    assert columns.parse_numbers(build_column_table("0,5", "1,250", "-1E-2"), "x").tolist() == [
        0.5,
        1.25,
        -0.01,
    ]


def test_missing_values_are_allowed_only_where_optional(build_column_table, catch_input_error):
    table = build_column_table("3", "", "NA")

    assert columns.parse_integers(table, "x", optional=True).isna().tolist() == [False, True, True]
    assert catch_input_error(columns.parse_integers, table, "x").line == 3


def test_categories_are_returned_in_the_callers_spelling(build_column_table):
    table = build_column_table("Generic  Sentence", "NONE", "")

    categories = columns.parse_categories(table, "x", ["generic_sentence", "none"], optional=True)

    assert categories.tolist() == ["generic_sentence", "none", ""]


@pytest.mark.parametrize(
    ("parse", "cell", "expected_message"),
    [
        (columns.parse_booleans, "maybe", "x is 'maybe', but must be true or false"),
        (
            lambda table, column: columns.parse_integers(table, column, 1, 5),
            "99",
            "a whole number from 1 to 5",
        ),
        (columns.parse_integers, "2.5", "a whole number"),
        (columns.parse_integers, "1,000", "a whole number"),
        (columns.parse_numbers, "1,250", "could mark decimals or thousands"),
        (columns.parse_numbers, "1e999", "must be a number"),
        (columns.parse_identifiers, " ", "every row needs one"),
        (columns.parse_identifiers, "1 ", "only by spaces"),
    ],
)
def test_an_invalid_cell_names_its_line_even_in_a_selection_of_rows(
    build_column_table, catch_input_error, parse, cell, expected_message
):
    error = catch_input_error(parse, build_column_table("skipped", "1", cell).iloc[1:], "x")

    assert (error.file.endswith("file.csv"), error.line) == (True, 4)
    assert expected_message in error.cause


@pytest.mark.parametrize(
    "file_content",
    [
        '"item" "text"\n"1" "a" "Owls hunt, too."\n"7" "b" "Yes"\n',
        '"item" "text"\n"a" "Owls hunt, too."\n"b" "Yes"\n',
        '"item"\t"text"\n"1"\t"a"\t"Owls hunt, too."\n"7"\t"b"\t"Yes"\n',
        "item\ttext\n1\ta\tOwls hunt, too.\n7\tb\tYes\n",
    ],
)
def test_the_layouts_of_rs_write_table_are_read(write_file, file_content):
    table = read_table(write_file(file_content), ["item", "text"])

    assert table.to_dict("split") == {
        "index": [2, 3],
        "columns": ["item", "text"],
        "data": [["a", "Owls hunt, too."], ["b", "Yes"]],
    }


def test_a_numbered_item_is_not_parsed_as_a_row_number(write_file, catch_input_error):
    trailing_tab_table = read_table(write_file("item\ttext\n1\tYes\t\n"), ["item", "text"])

    assert trailing_tab_table["item"].tolist() == ["1"]
    assert (
        "has 3 cells"
        in catch_input_error(read_table, write_file("item,text\n1,Yes, do\n"), ["item"]).cause
    )
