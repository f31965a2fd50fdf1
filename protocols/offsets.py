"""Reading a sheet's targets from offsets, which are zero-based character indices with an exclusive
end.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise

lazy import pandas as pd

from protocols.errors import InputError
from protocols.files import quote_value
from protocols.items import TargetRange
from protocols.tables import columns

type MarkedText = tuple[str, tuple[TargetRange, ...]]

SUBWORD_COLUMN = "subword"
"""The column that is true in a row whose offsets intentionally highlight part of a word."""

_ADVICE = "count characters from 0, and end one past the last"
# The corrections for offsets that count from 1, that include their end, or both.
_OFF_BY_ONE_SHIFTS = ((-1, -1), (0, 1), (-1, 0))
# The codec and the bytes per unit of each other unit in which tools count offsets.
_CODE_UNITS = {"UTF-16 code units": ("utf-16-le", 2), "UTF-8 bytes": ("utf-8", 1)}
# The prefixes of the Unicode character names in scripts that put no space between words.
_UNSPACED_SCRIPTS = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO", "YI "),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "TAI ", "NEW TAI", "JAVANESE", "BALINESE"),
)
_MAX_LISTED_ROWS = 10


def parse_offset_targets(table: pd.DataFrame, targets: Sequence[str]) -> list[MarkedText]:
    """Return each `text` of `table` with the ranges of `targets` from the offset columns.

    Raises InputError if a range is outside its text, overlaps another or splits a word.
    """
    range_columns = [_parse_ranges(table, target, len(targets) == 1) for target in targets]
    marked_texts = []
    for line_number, text, *marks in zip(table.index, table["text"], *range_columns, strict=True):
        marks.sort()
        for message in _find_range_errors(text, marks):
            raise InputError(message, table.attrs["file"], line_number)
        marked_texts.append((text, tuple(marks)))
    _reject_split_words(table, marked_texts)
    return marked_texts


def _parse_ranges(table: pd.DataFrame, target: str, is_only_target: bool) -> list[TargetRange]:
    """Return the range of `target` in each row of `table`.

    If `is_only_target` is true, the offset columns may be named `start` and `end`.
    """
    column_names = [f"{target}_start", f"{target}_end"]
    if is_only_target and column_names[0] not in table and ("start" in table or "end" in table):
        column_names = ["start", "end"]
    columns.require_columns(table, column_names)
    start_offsets, end_offsets = (
        columns.parse_integers(table, column_name, low=0).tolist() for column_name in column_names
    )
    return [(start, end, target) for start, end in zip(start_offsets, end_offsets, strict=True)]


def _find_range_errors(text: str, marks: list[TargetRange]) -> Iterator[str]:
    for start, end, target in marks:
        if end > len(text):
            yield f"the {target} ends at {end}, but the text has {len(text)} characters; {_ADVICE}"
        if not text[start:end].strip():
            yield f"the {target}'s offsets, {start} to {end}, cover no word; {_ADVICE}"
    for left_mark, right_mark in pairwise(marks):
        if right_mark[0] < left_mark[1]:
            yield f"the {left_mark[2]} and the {right_mark[2]} overlap"


def _reject_split_words(table: pd.DataFrame, marked_texts: Sequence[MarkedText]) -> None:
    """Raise InputError if `marked_texts` split a word in a row of `table` that is not `subword`."""
    text_by_line = dict(zip(table.index, marked_texts, strict=True))
    if SUBWORD_COLUMN in table:
        is_subword = columns.parse_booleans(table, SUBWORD_COLUMN, optional=True).fillna(False)
        text_by_line = {line: text_by_line[line] for line in table.index[~is_subword]}
    highlight_by_line = {
        line_number: text[start:end]
        for line_number, (text, marks) in text_by_line.items()
        for start, end, _ in marks
        if _splits_word(text, start, end)
    }
    if not highlight_by_line:
        return
    line_numbers = list(highlight_by_line)[:_MAX_LISTED_ROWS]
    row_list = ", ".join(
        f"{quote_value(highlight_by_line[line])} on line {line}" for line in line_numbers
    )
    if unlisted_count := len(highlight_by_line) - len(line_numbers):
        row_list += f", and {unlisted_count:,} more"
    message = (
        f"the offsets split a word: {row_list}{_diagnose_offsets(list(text_by_line.values()))}; "
        f"{_ADVICE}. To highlight a part of a word, put true in a column {SUBWORD_COLUMN}"
    )
    raise InputError(message, table.attrs["file"], line_numbers[0])


def _diagnose_offsets(marked_texts: Sequence[MarkedText]) -> str:
    """Return an error message clause that names the offset convention under which `marked_texts`
    split no word, or `""`.
    """
    ranges = [(text, start, end) for text, marks in marked_texts for start, end, _ in marks]
    for unit_name, (codec, unit_bytes) in _CODE_UNITS.items():
        prefixes = (
            [text.encode(codec)[: offset * unit_bytes].decode(codec, "ignore") for offset in bounds]
            for text, *bounds in ranges
        )
        if not any(
            _splits_word(text, *map(len, prefix_pair))
            for (text, _, _), prefix_pair in zip(ranges, prefixes, strict=True)
        ):
            return f"; they seem to count {unit_name}"
    for start_shift, end_shift in _OFF_BY_ONE_SHIFTS:
        if not any(
            _splits_word(text, start + start_shift, end + end_shift) for text, start, end in ranges
        ):
            return "; they seem to be off by one"
    return ""


def _splits_word(text: str, *offsets: int) -> bool:
    """Return whether one of `offsets` lies between two letters of a word in `text`."""
    return any(
        0 < offset < len(text) and all(map(_is_word_character, text[offset - 1 : offset + 1]))
        for offset in offsets
    )


def _is_word_character(character: str) -> bool:
    """Return whether `character` is a letter or a combining mark of a script that separates words
    with spaces.
    """
    is_letter = unicodedata.category(character)[0] in "LM"
    return is_letter and not unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)
