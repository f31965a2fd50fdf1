"""Detecting the dialect of CSV and TSV text, and splitting it into cells."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from protocols.errors import InputError
from protocols.tables.columns import MAX_HEADER_LINE, MAX_ROW_CHARACTERS, KnownColumns, check_shape

# A header of one column matches them all. The tab is first as the least likely to be in a cell.
DELIMITERS = "\t,;"
_QUOTED_CELL_PATTERN = re.compile(rb'"(?<![^\t\n]")(?:[^"]++|"")*+"(?![^\t\n])')

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS + 1))


class _Header(NamedTuple):
    """A candidate header: a line, at a byte `offset`, split by one `delimiter`."""

    line: int
    offset: int
    delimiter: str
    skip_initial_space: bool
    cells: list[str]


def read_delimited_cells(content: bytes, known_columns: KnownColumns) -> pd.DataFrame:
    """Return the header and data rows of the valid UTF-8 `content`, indexed by line number.

    The header is the line that matches the most `known_columns`.
    """
    header_candidates = _generate_header_candidates(content)
    header = max(
        header_candidates, key=lambda row: known_columns.count_matches(row.cells), default=None
    )
    if header is None or not known_columns.count_matches(header.cells):
        raise known_columns.build_missing_header_error()
    body, delimiter = content[header.offset :], header.delimiter.encode()
    if _has_row_numbers(body, header):
        body = (b'""' if body.startswith(b'"') else b"") + delimiter + body
        header = header._replace(cells=["", *header.cells])
    column_count = len(header.cells)
    line_count = body.count(b"\n") + (not body.endswith(b"\n"))
    delimiters_per_line = body.count(delimiter) // line_count
    check_shape(line_count, max(column_count, delimiters_per_line), known_columns.file)
    is_quoted = b'"' in body and (header.delimiter != "\t" or _is_quoted_tsv(body))
    dialect: dict[str, Any] = {
        "delimiter": header.delimiter,
        "quoting": csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        "skipinitialspace": header.skip_initial_space,
    }
    # pandas is fast, but silently repairs unbalanced quotes and reports no line numbers.
    # The csv module therefore validates any table that is quoted or not rectangular.
    is_rectangular = _is_rectangular(body, delimiter)
    line_numbers: pd.Index[Any] = pd.RangeIndex(header.line, header.line + line_count)
    if is_quoted or not is_rectangular:
        row_lines = _validate_rows(body, dialect, header, known_columns.file)
        line_numbers = pd.Index(np.fromiter(row_lines, np.int64))
    cells: pd.DataFrame = pd.read_csv(
        io.BytesIO(body),
        header=None,
        names=range(column_count),
        usecols=range(column_count),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        low_memory=is_rectangular,  # Otherwise a chunk of short rows would set the width.
        **dialect,
    )
    return cells.set_axis(line_numbers)


def _generate_header_candidates(content: bytes) -> Iterator[_Header]:
    """Yield each of the first `MAX_HEADER_LINE` lines of `content`, split by each delimiter."""
    byte_offset = 0
    for line_number, line in enumerate(islice(io.BytesIO(content), MAX_HEADER_LINE), 1):
        text = line.decode()
        for delimiter in DELIMITERS + " " * text.startswith('"'):  # A space is R's default.
            is_padded = f'{delimiter} "' in text
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=is_padded))
            skip_initial_space = 0 < text.count(delimiter + " ") == len(cells) - 1
            yield _Header(line_number, byte_offset, delimiter, skip_initial_space, cells)
        byte_offset += len(line)


def _has_row_numbers(body: bytes, header: _Header) -> bool:
    """Return whether the rows in `body` begin with a row number that `header` omits.

    R's `write.table` produces this layout.
    """
    if header.delimiter != "\t" and not body.startswith(b'"'):
        return False  # The extra cell is more likely part of a sentence that has a comma.
    lines = islice(io.BytesIO(body), 1, MAX_HEADER_LINE)
    rows = [next(csv.reader([line.decode()], delimiter=header.delimiter)) for line in lines]
    return any(row[-1].strip() for row in rows if row) and all(
        len(row) == len(header.cells) + 1 and row[0].isdecimal() for row in rows if row
    )


def _is_rectangular(body: bytes, delimiter: bytes) -> bool:
    """Return whether every line of `body` contains `delimiter` equally often."""
    return len(set(map(methodcaller("count", delimiter), io.BytesIO(body)))) == 1


def _is_quoted_tsv(body: bytes) -> bool:
    """Return True if the quotes in `body` enclose cells, as in a spreadsheet's output, and False if
    they are literal text.
    """
    if body.startswith(b'"'):  # Even the header is quoted.
        return True
    unquoted_text = _QUOTED_CELL_PATTERN.sub(b"", body)
    if b'"' in unquoted_text:
        return False
    quoted_text = b" ".join(cell[1:-1] for cell in _QUOTED_CELL_PATTERN.findall(body))
    if b"\n" in quoted_text or b"\t" in quoted_text:
        # In a rectangular table, these are quotations that open in one cell and close in another.
        return not _is_rectangular(body, b"\t")
    # A spreadsheet that quotes a cell for a special character quotes every cell that has it.
    return any(byte in quoted_text and byte not in unquoted_text for byte in b'",;')


def _validate_rows(
    body: bytes, dialect: dict[str, Any], header: _Header, file_name: str
) -> Iterator[int]:
    """Yield the first line number of each row of `body`, parsed with the csv options `dialect`.

    Raises InputError, naming `file_name`, for an unclosed quote or a row longer than `header`.
    """
    rows = csv.reader(map(bytes.decode, io.BytesIO(body)), strict=True, **dialect)
    line_number, column_count = header.line, len(header.cells)
    try:
        for row in rows:
            if len(row) > column_count and any(map(str.strip, row[column_count:])):
                message = (
                    f"the row has {len(row)} cells but the header has {column_count}; "
                    f"put quotes around any cell that holds {header.delimiter!r}"
                )
                raise InputError(message, file_name, line_number)
            yield line_number
            line_number = header.line + rows.line_num
    except csv.Error as error:
        message = (
            "a cell opens with a quote but does not end with its closing quote; "
            "put quotes around the whole cell and double those inside it"
        )
        raise InputError(message, file_name, line_number) from error
