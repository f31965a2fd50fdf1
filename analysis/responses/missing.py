"""Missing responses: the spellings that other tools write, and the codes that a user declares."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from analysis.sections import format_count
from protocols.errors import InputError
from protocols.files import quote_value
from protocols.question_types import Scale
from protocols.tables.columns import MISSING_VALUES, normalize_text, parse_booleans, parse_number

POSSIBLE_CATEGORIES = frozenset({"none", "undefined", "."})
"""Spellings of a missing response that are categories if they occur among other categories."""
MISSING_RESPONSES = MISSING_VALUES | POSSIBLE_CATEGORIES | {"<na>", "#null!", "\\n"}
"""Normalized, so that MySQL's `\\N` is in lower case."""


def clear_missing_codes(table: pd.DataFrame, missing_codes: Sequence[str]) -> pd.DataFrame:
    """Return the long `table` with an empty `response` wherever it is one of `missing_codes`."""
    if not missing_codes:
        return table
    cells, code_keys = table["response"], set(map(_normalize_code, missing_codes))
    code_cells = [cell for cell in cells.unique() if _normalize_code(cell) in code_keys]
    return table.assign(response=cells.mask(cells.isin(code_cells), ""))


def drop_missing_responses(
    tables: Sequence[pd.DataFrame], scales: Mapping[str, Scale], missing_codes: Sequence[str]
) -> tuple[list[pd.DataFrame], list[str]]:
    """Return the long `tables` without their missing responses, and notes with the numbers dropped.

    A response is missing if it is one of `missing_codes`, or if it is in `MISSING_RESPONSES` and
    its scale in `scales` has no such value. Raises InputError if every response is missing.
    """
    filtered_tables, notes = [], []
    cell_counts: Counter[str] = Counter()
    for table in tables:
        cleared_table = clear_missing_codes(table, missing_codes)
        is_blank, is_dropped = _find_missing_rows(cleared_table, scales)
        if is_blank.any():
            cell_counts.update(map(str.strip, table["response"][is_dropped]))
            table = table.assign(response=table["response"].mask(is_blank, ""))[~is_dropped]
        filtered_tables.append(table)
    if cell_counts:
        count_texts = (
            f"{quote_value(cell) if cell else 'empty'} ({row_count:,})"
            for cell, row_count in sorted(cell_counts.items())
        )
        summary = f"{format_count(cell_counts.total(), 'missing response')}: "
        summary += ", ".join(count_texts)
        if not any(map(len, filtered_tables)):
            raise InputError(f"there is nothing but {summary}", tables[0].attrs["file"])
        notes.append(f"Left out {summary}.")
    for code in missing_codes:
        used_keys = (_normalize_code(cell) for rows in tables for cell in rows["response"].unique())
        if _normalize_code(code) not in used_keys:
            notes.append(f"{quote_value(code)} is declared missing, but no response has it.")
    return filtered_tables, notes


def _normalize_code(text: str) -> str | float:
    """Return a key that is equal for the spellings of `text`, such as `-1`, `−1` and `-1.0`."""
    numeric_code = parse_number(text)
    return normalize_text(text) if numeric_code is None else numeric_code


def _find_missing_rows(
    table: pd.DataFrame, scales: Mapping[str, Scale]
) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the rows of `table` that have no response, and a mask of the rows to drop.

    A row without a response is kept if its scale in `scales` allows N/A and `applicable` is false.
    A row with an unknown property is kept too, so that parsing reports it.
    """
    cells = table["response"]
    missing_cells = [cell for cell in cells.unique() if normalize_text(cell) in MISSING_RESPONSES]
    row_indices = np.flatnonzero(cells.isin(missing_cells))
    rows = table.iloc[row_indices]
    is_blank, is_not_applicable = np.zeros((2, len(table)), bool)
    scale_by_name = {normalize_text(name): scale for name, scale in scales.items()}
    for indices in rows.groupby(["property", "response"]).indices.values():
        property_name, cell = rows[["property", "response"]].iloc[int(indices[0])]
        scale = scale_by_name.get(normalize_text(property_name))
        if scale is None:
            is_blank[row_indices[indices]] = not property_name.strip()
        elif scale.parse_value(cell) is None:
            is_blank[row_indices[indices]] = True
            if scale.allows_not_applicable and "applicable" in rows:
                applicable_flags = parse_booleans(rows.iloc[indices], "applicable", optional=True)
                is_not_applicable[row_indices[indices]] = ~applicable_flags.fillna(True)
    return is_blank, is_blank & ~is_not_applicable
