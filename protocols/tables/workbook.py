"""Reading a table's cells from an Excel workbook."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

import openpyxl
import pandas as pd

from protocols.errors import InputError
from protocols.files import MEGABYTE, FilePath, check_size, read_bytes
from protocols.tables.columns import MAX_HEADER_LINE, KnownColumns, check_shape

MAX_WORKBOOK_BYTES = 100 * MEGABYTE
MAX_SHEETS = 50


def read_workbook_cells(path: FilePath, known_columns: KnownColumns) -> pd.DataFrame:
    """Return the header and data rows of the workbook at `path`, indexed by row number.

    Reads the worksheet that matches the most `known_columns`. Raises InputError if the workbook is
    unreadable or too large, or if two worksheets match equally.
    """
    content, file_name = read_bytes(path, MAX_WORKBOOK_BYTES), known_columns.file
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            unzipped_size = sum(member.file_size for member in archive.infolist())
        check_size(unzipped_size, MAX_WORKBOOK_BYTES, file_name)
        with warnings.catch_warnings(action="ignore"):  # About styles and other unread parts.
            workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            return _read_cells(*_find_header(workbook.worksheets, known_columns), file_name)
    except InputError:
        raise
    except Exception as error:  # openpyxl propagates whatever a corrupt part raises.
        message = "this is not a readable .xlsx workbook; save the table as .xlsx or as CSV UTF-8"
        raise InputError(message, file_name) from error


def _find_header(sheets: list[Any], known_columns: KnownColumns) -> tuple[Any, int]:
    """Return the worksheet in `sheets` and the row number that match the most `known_columns`."""
    if len(sheets) > MAX_SHEETS:
        message = f"the workbook has more than the limit of {MAX_SHEETS} sheets"
        raise InputError(message, known_columns.file)
    header_candidates = [
        (match_count, sheet, row_number)
        for sheet in sheets
        for row_number, row in enumerate(islice(_read_rows(sheet), MAX_HEADER_LINE), 1)
        if (match_count := known_columns.count_matches(row))
    ]
    if not header_candidates:
        raise known_columns.build_missing_header_error()
    max_match_count, sheet, row_number = max(header_candidates, key=lambda candidate: candidate[0])
    for match_count, other_sheet, _ in header_candidates:
        if match_count == max_match_count and other_sheet is not sheet:
            message = f"the sheets {sheet.title!r} and {other_sheet.title!r} both hold a table"
            raise InputError(f"{message}; keep one", known_columns.file)
    return sheet, row_number


def _read_cells(sheet: Any, header_line: int, file_name: str) -> pd.DataFrame:
    """Return the non-empty rows of `sheet` from `header_line`, truncated to the header's length.

    Raises InputError, naming `file_name`, if the table exceeds the limits of `check_shape`.
    """
    header = next(islice(_read_rows(sheet), header_line - 1, None))
    rows = {header_line: header}
    for row_number, row in islice(enumerate(_read_rows(sheet, len(header)), 1), header_line, None):
        check_shape(row_number, len(header), file_name)
        if any(row):
            rows[row_number] = row
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)


def _read_rows(sheet: Any, column_count: int | None = None) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
    for row in sheet.iter_rows(max_col=column_count, values_only=True):
        yield ["" if cell_value is None else str(cell_value) for cell_value in row]
