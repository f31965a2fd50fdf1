"""Lexicons: user-supplied tables of information about lemmas.

A lexicon has a `lemma` column and at least one other. A numeric column is a score, such as
concreteness. Any other column holds class names, with one row for each class of a lemma.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from analysis.features import normalize_token
from protocols.errors import InputError
from protocols.files import FilePath, get_file_name
from protocols.tables import read_table
from protocols.tables.columns import (
    MISSING_VALUES,
    parse_numbers,
    reject_repeated_columns,
    reject_rows,
)

_LEXICON_SUFFIXES = (".tsv", ".csv", ".xlsx")
_NUMBER_PATTERN = r"\s*[-+−]?[\d.,]*\d([eE][-+]?\d+)?\s*"


@dataclass(frozen=True)
class Lexicons:
    """The columns of some lexicons, keyed by the name `FILE.COLUMN` and then by lemma."""

    scores: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The ranks of the numeric columns, scaled to a mean of 0 and a variance near 1."""
    classes: Mapping[str, Mapping[str, list[str]]] = field(default_factory=dict)


def load_lexicons(directory: FilePath) -> Lexicons:
    """Read every CSV, TSV and .xlsx file in `directory`.

    Raises InputError if there is no such file, if a file is malformed, or if two columns have the
    same name.
    """
    scores: dict[str, Mapping[str, float]] = {}
    classes: dict[str, Mapping[str, list[str]]] = {}
    for path in _list_lexicon_files(Path(directory)):
        for column, table in _read_columns(path):
            file_stem = Path(get_file_name(path)).stem
            lexicon = normalize_token(f"{file_stem}.{column}").replace("=", "_")
            if lexicon in scores or lexicon in classes:
                raise InputError(f"another file already defines the lexicon {lexicon}", str(path))
            # A majority of numbers suffices, so that a mistyped score is an error and not a class.
            if table[column].str.fullmatch(_NUMBER_PATTERN).mean() > 0.5:
                scores[lexicon] = _parse_scores(table, column)
            else:
                classes[lexicon] = _parse_classes(table, column)
    return Lexicons(scores, classes)


def _list_lexicon_files(directory: Path) -> list[Path]:
    if not directory.is_dir():
        raise InputError("this is not a directory; put the lexicon files in one", str(directory))
    paths = [
        path
        for path in sorted(directory.iterdir())
        # Editors and archivers leave hidden files and lock files with the same suffixes.
        if get_file_name(path).lower().endswith(_LEXICON_SUFFIXES)
        and not path.name.startswith((".", "~$"))
    ]
    if not paths:
        raise InputError(
            f"the directory contains no {', '.join(_LEXICON_SUFFIXES)} file", str(directory)
        )
    return paths


def _read_columns(path: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name of each nonempty value column at `path`, with the rows that have a value."""
    table = read_table(path, required=["lemma"])
    reject_repeated_columns(table, table.columns)
    table["lemma"] = table["lemma"].map(normalize_token)
    reject_rows(table, table["lemma"] == "", "lemma", "but every row needs one")
    value_masks = {
        column: ~table[column].str.strip().str.casefold().isin(MISSING_VALUES)
        for column in table.columns.drop("lemma")
    }
    if not any(mask.any() for mask in value_masks.values()):
        raise InputError("a lexicon needs scores or classes in a column beside lemma", str(path))
    yield from ((column, table[mask]) for column, mask in value_masks.items() if mask.any())


def _parse_scores(table: pd.DataFrame, column: str) -> dict[str, float]:
    """Return the standardized rank of each lemma's mean in `column` of `table`.

    Ranks are robust to outliers and to skewed scores such as frequency.
    """
    lemma_means = parse_numbers(table, column).groupby(table["lemma"]).mean()
    scores = ((lemma_means.rank() - 0.5) / len(lemma_means) - 0.5) * 12**0.5
    return dict(zip(scores.index, scores.round(6).tolist(), strict=True))


def _parse_classes(table: pd.DataFrame, column: str) -> dict[str, list[str]]:
    """Return each lemma's distinct values in `column` of `table`, sorted."""
    classes: dict[str, list[str]] = {}
    class_names = map(normalize_token, table[column].tolist())
    for lemma, class_name in sorted(set(zip(table["lemma"].tolist(), class_names, strict=True))):
        classes.setdefault(lemma, []).append(class_name)
    return classes
