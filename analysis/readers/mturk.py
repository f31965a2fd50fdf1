"""MTurk's batch-results CSV: one row per assignment, with columns that the HIT's author named."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NoReturn

import pandas as pd

from analysis.readers.mapping import NUMBER_PLACEHOLDER, ColumnMapping
from analysis.responses.columns import map_distinct
from analysis.sections import format_count
from protocols.errors import InputError
from protocols.tables.columns import (
    normalize_text,
    parse_identifiers,
    reject_repeated_columns,
    reject_rows,
    require_columns,
)

_FORM_DATA_COLUMN = "Answer.taskAnswers"
_WORK_COLUMNS = {"hit": "HITId", "assignment": "AssignmentId", "seconds": "WorkTimeInSeconds"}
COLUMNS = ("WorkerId", "AssignmentStatus", _FORM_DATA_COLUMN, *_WORK_COLUMNS.values())
_BLANK_VALUES = ("", "{}")
"""The cell values that mean no answer. Older exports write `{}` for an empty form field."""


def matches_format(table: pd.DataFrame) -> bool:
    """Return whether `table` has MTurk's worker or assignment column."""
    return "WorkerId" in table or "AssignmentId" in table


def convert_to_long(
    table: pd.DataFrame, mapping: ColumnMapping | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return `table` as a long table, and descriptions of the omitted rows.

    Rejected assignments and blank answers are omitted. Raises InputError if `mapping` is None or
    does not match the columns.
    """
    require_columns(table, ["WorkerId"])
    reject_repeated_columns(table, COLUMNS)
    table, omissions = _expand_form_data(table), []
    if mapping is None:
        message = "these are MTurk batch results, which need a column mapping (--mapping)"
        _raise_error(table, message)
    statuses = table.get("AssignmentStatus", pd.Series("", table.index))
    if (is_rejected := map_distinct(statuses, normalize_text) == "rejected").any():
        table = table[~is_rejected]
        omissions.append(format_count(int(is_rejected.sum()), "rejected assignment"))
    metadata = {
        long_column: table[column]
        for long_column, column in _WORK_COLUMNS.items()
        if column in table
    }
    metadata["annotator"] = parse_identifiers(table, "WorkerId")
    long_table = pd.concat(
        _extract_answers(table, mapping, item_number).assign(position=str(position), **metadata)
        for position, item_number in enumerate(_find_item_numbers(table, mapping), 1)
    )
    long_table = long_table.fillna("").sort_index(kind="stable")
    long_table.attrs = table.attrs
    has_answer, has_item = long_table["response"] != "", long_table["item"] != ""
    if "applicable" in long_table:
        has_answer |= long_table["applicable"] != ""
    reject_rows(long_table, has_answer & ~has_item, "response", "but its item's column is empty")
    if blank_count := int((~has_answer & has_item).sum()):
        omissions.append(format_count(blank_count, "blank answer"))
    return long_table[has_answer], omissions


def _match_columns(table: pd.DataFrame, template: str) -> dict[int | None, str]:
    """Return the columns of `table` that match `template` case-insensitively, keyed by the value of
    `{n}`, or by None if it has no placeholder.
    """
    pattern = re.escape(template).replace(re.escape(NUMBER_PLACEHOLDER), r"(\d{1,4})")
    matches = filter(None, map(re.compile(pattern, re.IGNORECASE).fullmatch, table.columns))
    return {int(match[1]) if match.groups() else None: match[0] for match in matches}


def _find_item_numbers(table: pd.DataFrame, mapping: ColumnMapping) -> Sequence[int | None]:
    """Return the values of `{n}` in the columns of `table`, or `[None]` if `mapping` has none.

    Raises InputError unless every value has all the columns of `mapping`.
    """
    answer_templates = [t for columns in mapping.answer_columns.values() for t in columns.values()]
    templates = dict.fromkeys([*mapping.item, *mapping.item_columns.values(), *answer_templates])
    templates.pop(NUMBER_PLACEHOLDER, None)
    columns_by_template = {template: _match_columns(table, template) for template in templates}
    item_numbers = sorted(
        item_number
        for item_number in set().union(*columns_by_template.values())
        if item_number is not None
    )
    missing_columns = []
    for template, columns in columns_by_template.items():
        reject_repeated_columns(table, columns.values())
        if NUMBER_PLACEHOLDER in template and item_numbers:
            missing_numbers = (str(number) for number in item_numbers if number not in columns)
            missing_columns += [
                template.replace(NUMBER_PLACEHOLDER, item_number) for item_number in missing_numbers
            ]
        elif not columns:
            missing_columns.append(template)
    if missing_columns:
        message = f"the mapping names columns that are missing: {_join_names(missing_columns)}"
        _raise_error(table, message)
    item_templates = (":".join(mapping.item), *answer_templates)
    if len(item_numbers) > 1 and not all(NUMBER_PLACEHOLDER in text for text in item_templates):
        message = f"the item and each answer need {NUMBER_PLACEHOLDER} in the mapping"
        _raise_error(table, f"answers cannot be tied to items: {message}")
    return item_numbers or [None]


def _extract_answers(
    table: pd.DataFrame, mapping: ColumnMapping, item_number: int | None
) -> pd.DataFrame:
    """Return the long rows that `mapping` selects for `item_number` in each HIT of `table`.

    `item` is `""` where a HIT has no item with that number.
    """

    def get_cells(template: str) -> pd.Series[str]:
        if template == NUMBER_PLACEHOLDER:
            return pd.Series(str(item_number), table.index, dtype=str)
        column = item_number if NUMBER_PLACEHOLDER in template else None
        return table[_match_columns(table, template)[column]]

    item_ids, *id_parts = map(get_cells, mapping.item)
    is_unused = map_distinct(item_ids, str.strip) == ""
    for id_part in id_parts:
        item_ids = item_ids + ":" + id_part
        is_unused |= map_distinct(id_part, str.strip) == ""
    item_cells = {column: get_cells(template) for column, template in mapping.item_columns.items()}
    items = pd.DataFrame({"item": item_ids.mask(is_unused, ""), **item_cells})
    replacements = {str(column): values for column, values in mapping.values.items()}
    property_tables = []
    for property_name, templates in mapping.answer_columns.items():
        answers = {
            column: _replace_values(get_cells(template), replacements.get(column, {}))
            for column, template in templates.items()
        }
        property_tables.append(items.assign(property=property_name, **answers))
    return pd.concat(property_tables)


def _replace_values(cells: pd.Series[str], replacements: Mapping[str, str]) -> pd.Series[str]:
    lookup_table = dict.fromkeys(_BLANK_VALUES, "")
    lookup_table |= {normalize_text(cell): value for cell, value in replacements.items()}
    return map_distinct(cells, lambda cell: lookup_table.get(normalize_text(cell), cell))


def _expand_form_data(table: pd.DataFrame) -> pd.DataFrame:
    """Add to `table` a column `Answer.FIELD` for each JSON field that Crowd HTML forms submit."""
    if _FORM_DATA_COLUMN not in table:
        return table
    form_records = []
    for line_number, cell in table[_FORM_DATA_COLUMN].items():
        try:
            form_fields = [field for form in json.loads(cell or "[]") for field in form.items()]
            form_records.append(
                {f"Answer.{field_name}": _format_field(value) for field_name, value in form_fields}
            )
        except ValueError, TypeError, AttributeError, RecursionError:
            message = "but must be a JSON list of forms"
            reject_rows(table, table.index == line_number, _FORM_DATA_COLUMN, message)
    answers = pd.DataFrame(form_records, table.index, dtype=str).fillna("")
    return table.assign(
        **{
            field_name: answers[field_name]
            for field_name in answers.columns
            if field_name not in table
        }
    )


def _format_field(field_value: object) -> str:
    """Return the JSON `field_value` as text. A radio group maps each button to a boolean."""
    if not isinstance(field_value, dict):
        return "" if field_value is None else str(field_value)
    if "label" in field_value and not isinstance(field_value["label"], bool):
        return str(field_value["label"])
    if list(field_value) == ["on"]:  # A single checkbox.
        return str(field_value["on"])
    return "|".join(button_name for button_name, is_checked in field_value.items() if is_checked)


def _raise_error(table: pd.DataFrame, message: str) -> NoReturn:
    """Raise InputError with `message`, followed by the Input and Answer columns of `table`."""
    columns = list(table.columns[table.columns.str.match(r"(input|answer)\.", case=False)])
    message += f"; the file has {_join_names(columns) or 'no Input or Answer columns'}"
    raise InputError(message, table.attrs["file"], table.attrs["header_line"])


def _join_names(column_names: Sequence[str], max_count: int = 12) -> str:
    suffix = f" and {len(column_names) - max_count} more" if len(column_names) > max_count else ""
    return ", ".join(column_names[:max_count]) + suffix
