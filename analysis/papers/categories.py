"""User-supplied tables of categories, and their join with the labels of one or more studies."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from analysis.papers.correlations import by_property
from analysis.responses.columns import map_distinct
from protocols.errors import InputError
from protocols.files import FilePath, quote_value
from protocols.tables import read_table
from protocols.tables.columns import MISSING_VALUES, normalize_text, reject_rows

MIN_CATEGORY_SIZE = 10
"""The minimum item count of a category: one for each fold of the cross-validation."""

_MISSING_NAMES = MISSING_VALUES - {"none"}  # "None" is a valid name for a category.
_FORMULA_ERRORS = ("#div/0!", "#name?", "#null!", "#num!", "#ref!", "#spill!", "#value!")


@dataclass(frozen=True)
class CategoryDataset:
    """The items that have both a category and every label."""

    labels: pd.DataFrame
    """A row for each item, and a column for each property of each study."""
    categories: pd.Series[str]
    unlabeled_count: int
    """The number of items that have a category but were dropped for lack of a label."""
    rare_categories: tuple[str, ...]
    """The categories that were dropped for having fewer than MIN_CATEGORY_SIZE labeled items."""


def normalize_column(table: pd.DataFrame, column: str) -> pd.Series[str]:
    """Return `column` of `table` with `normalize_text` applied.

    Raises InputError if a cell holds a spreadsheet formula error.
    """
    cells = map_distinct(table[column], normalize_text)
    message = "which is a spreadsheet's error; repair its formula"
    reject_rows(table, cells.isin(_FORMULA_ERRORS), column, message)
    return cells


def parse_category_names(table: pd.DataFrame, column: str) -> pd.Series[str]:
    """Return each name in `column` of `table` in its most frequent spelling, or "" if missing."""
    match_keys = normalize_column(table, column).str.rstrip(". ")
    spellings = table[column].str.split().str.join(" ")
    canonical_names = spellings.groupby(match_keys).agg(lambda variants: variants.mode().iloc[0])
    return match_keys.map(canonical_names).mask(match_keys.isin(_MISSING_NAMES), "").astype(str)


def read_categories(path: FilePath) -> pd.Series[str]:
    """Return the column `category` of the table at `path`, indexed by its column `item`.

    Rows without a category are skipped. Raises InputError if none remains, or if an item is empty
    or has two categories.
    """
    table = read_table(path, required=["item", "category"])
    table["item"] = table["item"].str.strip()
    table["category"] = parse_category_names(table, "category")
    table = table[table["category"] != ""]
    if table.empty:
        raise InputError("no row has a category", str(path))
    reject_rows(table, table["item"] == "", "item", "but every row with a category needs one")
    table = table.drop_duplicates(["item", "category"])
    message = "which an earlier row puts in another category"
    reject_rows(table, table["item"].duplicated(), "item", message)
    categories = table.set_index("item")["category"]
    categories.attrs = {"file": str(path)}
    return categories


def categorize(labels: Mapping[str, pd.DataFrame], categories: pd.Series[str]) -> CategoryDataset:
    """Join `categories` by item with `labels`, which maps each study's name to its labels.

    A property that occurs in two studies is renamed `property (study)`. Raises InputError if a
    study has no item with a category, or if fewer than two categories have MIN_CATEGORY_SIZE items.
    """
    file_name = categories.attrs.get("file")
    studies = {
        study_name: by_property(table).dropna(axis=1, how="all")
        for study_name, table in labels.items()
    }
    study_counts = Counter(column for matrix in studies.values() for column in matrix)
    for study_name, matrix in studies.items():
        if matrix.empty:
            raise InputError(f"{study_name} has no labels yet")
        matrix.index = matrix.index.astype(str).str.strip()
        matrix.columns = [
            f"{property_name} ({study_name})" if study_counts[property_name] > 1 else property_name
            for property_name in matrix
        ]
        if not matrix.index.isin(categories.index).any():
            category_id, label_id = quote_value(categories.index[0]), quote_value(matrix.index[0])
            id_hint = f"this table's ids look like {category_id}, and those like {label_id}"
            raise InputError(f"no item has labels in {study_name}: {id_hint}", file_name)
    matrix = pd.concat([study.reindex(categories.index) for study in studies.values()], axis=1)
    is_labeled = matrix.notna().all(axis=1)
    support = categories[is_labeled].value_counts()
    if (support >= MIN_CATEGORY_SIZE).sum() < 2:
        size_text = ", ".join(
            f"{quote_value(str(category_name))} has {item_count}"
            for category_name, item_count in support.head(5).items()
        )
        raise InputError(
            f"the comparison needs two categories with {MIN_CATEGORY_SIZE} or more items that have "
            f"every label; {size_text or 'no item has them all'}",
            file_name,
        )
    rare_names = tuple(sorted(support.index[support < MIN_CATEGORY_SIZE]))
    is_kept = is_labeled & ~categories.isin(rare_names)
    return CategoryDataset(matrix[is_kept], categories[is_kept], int(sum(~is_labeled)), rare_names)
