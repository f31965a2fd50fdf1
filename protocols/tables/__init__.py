"""Reading CSV, TSV and Excel tables as strings.

pandas and openpyxl are imported lazily, so a caller of `protocols.tables.writer` loads neither.
"""

import io
from collections.abc import Iterable, Sequence

lazy import numpy as np
lazy import pandas as pd

from protocols import files
from protocols.tables.columns import (
    MAX_ROW_CHARACTERS,
    KnownColumns,
    check_shape,
    reject_repeated_columns,
    require_columns,
)
from protocols.tables.writer import FORMULA_ESCAPE, unescape_formula
lazy from protocols.tables.delimited import read_delimited_cells
lazy from protocols.tables.workbook import read_workbook_cells

MAX_TABLE_BYTES = 500 * files.MEGABYTE


def read_table(
    path: files.FilePath,
    required: Sequence[str] = (),
    optional: Iterable[str] = (),
    *,
    defer_repeats: bool = False,
) -> pd.DataFrame:
    """Read a CSV, TSV or .xlsx file as strings, indexed by the line on which each row begins.

    The header is the row that names most of the `required` and `optional` columns, and these get
    the caller's spelling. Other columns keep the file's spelling. An empty cell is `""`.
    `attrs["file"]` holds `path`, for the errors of the column parsers. Raises InputError if the
    file is invalid, or has two columns with one known name. With `defer_repeats`, an optional name
    may repeat: the caller passes the columns that it uses to `reject_repeated_columns`.
    """
    optional = tuple(optional)
    known_columns = KnownColumns(required, optional, str(path))
    if files.get_suffix(path) in files.WORKBOOK_SUFFIXES:
        cells, has_escapes = read_workbook_cells(path, known_columns), True
    else:
        content = _read_utf8_bytes(path)
        cells = read_delimited_cells(content, known_columns)
        has_escapes = FORMULA_ESCAPE.encode() in content
        del content
    header_cells = list(map(unescape_formula, cells.iloc[0]))
    table = known_columns.select_columns(cells.iloc[1:], header_cells, int(cells.index[0]))
    require_columns(table, required)
    reject_repeated_columns(table, () if defer_repeats else optional)
    attributes, table = table.attrs, _drop_empty_rows(table)
    if has_escapes and len(table):
        table = table.apply(_unescape_column)
    table = table.astype(str).rename_axis("line")
    table.attrs = attributes
    return table


def _read_utf8_bytes(path: files.FilePath) -> bytes:
    """Return the validated text of `path` as UTF-8. In a `str`, one emoji quadruples the size."""
    buffer, line_number, partial_line_length = io.BytesIO(), 1, 0
    for block in files.read_blocks(path, MAX_TABLE_BYTES):
        # Only a line that spans blocks can be too long.
        first_line, newline, _ = block.partition("\n")
        partial_line_length += len(first_line)
        files.check_length("line", partial_line_length, MAX_ROW_CHARACTERS, str(path), line_number)
        if newline:
            partial_line_length = len(block.rpartition("\n")[2])
        line_number += block.count("\n")
        check_shape(line_number - 1, 1, str(path))
        buffer.write(block.encode())
    return buffer.getvalue()


def _drop_empty_rows(table: pd.DataFrame) -> pd.DataFrame:
    empty_row_indices = np.arange(len(table))
    for _, column in table.items():
        cells = column.to_numpy()[empty_row_indices]
        blank_cells = [cell for cell in set(cells) if not cell.strip()]
        empty_row_indices = empty_row_indices[pd.Index(cells, dtype=object).isin(blank_cells)]
    return table.drop(index=table.index[empty_row_indices]) if len(empty_row_indices) else table


def _unescape_column(column: pd.Series[str]) -> pd.Series[str]:
    prefixed_cells = (cell for cell in set(column.to_numpy()) if cell[:1] == FORMULA_ESCAPE)
    if any(cell != unescape_formula(cell) for cell in prefixed_cells):
        return column.map(unescape_formula)
    return column
