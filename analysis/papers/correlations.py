"""Correlations between properties, with example items from each corner of their scatter plot.

Govindarajan, Van Durme and White (2019), section 7.
"""

from collections.abc import Mapping
from itertools import combinations, product

import numpy as np
import pandas as pd

from analysis.sections import Section, Table, format_value
lazy from analysis.papers.figures import draw_correlation_matrix, draw_label_densities

MIN_CORRELATION_ITEMS = 10
MAX_LISTED_PAIRS = 15
MAX_PLOTTED_PAIRS = 3
MAX_MATRIX_PROPERTIES = 30

_Z_95 = 1.959964
_MAX_CANDIDATES = 200
_SIGN_BY_DIRECTION = {"high": 1, "low": -1}


def by_property(labels: pd.DataFrame) -> pd.DataFrame:
    """Pivot the column `label` of `labels` to items (rows, sorted by id) by properties."""
    label_matrix = labels.pivot(index="item", columns="property", values="label")
    return label_matrix.reindex(columns=list(labels["property"].unique())).astype(float)


def correlations(label_matrix: pd.DataFrame) -> pd.DataFrame:
    """Return Pearson's r for each pair of columns of `label_matrix`, the result of `by_property`.

    The columns are `first`, `second`, `items`, `r`, `r_lower` and `r_upper`. With n the number of
    items that have both labels, the 95% interval uses Fisher's transformation: tanh(artanh(r) ±
    1.96 / √(n − 3)).

    A pair is omitted if n < MIN_CORRELATION_ITEMS, if r is undefined, or if both properties belong
    to one question (`KEY:a` and `KEY:b`), which makes them dependent by design.
    """
    has_label = label_matrix.notna().to_numpy(float)
    item_counts = has_label.T @ has_label
    r = label_matrix.corr(min_periods=MIN_CORRELATION_ITEMS).to_numpy()
    pair_rows = [
        (x_name, y_name, item_counts[i, j], r[i, j])
        for (i, x_name), (j, y_name) in combinations(enumerate(label_matrix.columns), 2)
        if not (":" in x_name and ":" in y_name and x_name.split(":")[0] == y_name.split(":")[0])
    ]
    table = pd.DataFrame(pair_rows, columns=["first", "second", "items", "r"])
    table = table.dropna().astype({"items": int, "r": float})
    with np.errstate(divide="ignore"):
        z = np.arctanh(table["r"].clip(-1, 1))
    margin = _Z_95 / np.sqrt(table["items"] - 3)
    return table.assign(r_lower=np.tanh(z - margin), r_upper=np.tanh(z + margin))


def corners(
    label_matrix: pd.DataFrame, pairs: pd.DataFrame, texts: Mapping[str, str], count: int = 2
) -> pd.DataFrame:
    """Return, for each row of `pairs`, the `count` most extreme items in each of four corners.

    `pairs` holds rows of `correlations`, and `texts` maps item ids to sentences. An item's score is
    the smaller of its two signed z-scores, so it must be extreme on both properties. Items with a
    text come first, and no text is repeated within a corner.

    `label_matrix` is the result of `by_property`.
    """
    example_rows = []
    for x_name, y_name in zip(pairs["first"], pairs["second"], strict=True):
        labels = label_matrix[[x_name, y_name]].dropna()
        z_scores = ((labels - labels.mean()) / labels.std()).to_numpy()
        for directions in product(_SIGN_BY_DIRECTION, repeat=2):
            scores = (z_scores * [_SIGN_BY_DIRECTION[side] for side in directions]).min(axis=1)
            ranked_indices = np.argsort(-scores, kind="stable")[:_MAX_CANDIDATES]
            candidate_ids = labels.index[ranked_indices[scores[ranked_indices] > 0]].tolist()
            items_by_text: dict[str, str] = {}
            for item in sorted(candidate_ids, key=lambda item: not texts.get(item)):
                items_by_text.setdefault(texts.get(item) or item, item)
            corner = f"{directions[0]} {x_name}, {directions[1]} {y_name}"
            example_rows += [
                (x_name, y_name, corner, item, *labels.loc[item], texts.get(item, ""))
                for item in list(items_by_text.values())[:count]
            ]
    column_names = ["first", "second", "corner", "item", "first_label", "second_label", "text"]
    return pd.DataFrame(example_rows, columns=column_names)


def build_correlation_section(
    labels: pd.DataFrame, label_matrix: pd.DataFrame, pairs: pd.DataFrame, texts: Mapping[str, str]
) -> Section:
    """Return the report section for `pairs`, which is `correlations(label_matrix)`.

    `label_matrix` is `by_property(labels)`, and `texts` maps item ids to sentences.
    """
    top_pairs = pairs.loc[pairs["r"].abs().nlargest(MAX_LISTED_PAIRS).index]
    plotted_pairs, is_truncated = top_pairs.head(MAX_PLOTTED_PAIRS), len(top_pairs) < len(pairs)
    x_name, y_name, r = top_pairs[["first", "second", "r"]].iloc[0]
    summary = (
        "Pearson's r between the labels of each pair of properties, with a 95% interval. The "
        f"strongest correlation is between {x_name} and {y_name} (r = {format_value(r)}). The "
        "examples are the most extreme items in each corner of a plot, where high and low mean "
        "above and below average."
    )
    frame = top_pairs.rename(columns={"first": "property"})
    headings = {"property": "Property", "second": "With", "items": "Items"}
    note = f"The {len(top_pairs)} strongest of {len(pairs):,}." if is_truncated else ""
    tables = [Table.from_frame("correlations-pairs", "Correlations", frame, headings, note=note)]
    figures = [draw_label_densities(label_matrix, plotted_pairs)]
    if is_truncated and len(label_matrix.columns) <= MAX_MATRIX_PROPERTIES:
        figures.append(draw_correlation_matrix(pairs, list(label_matrix.columns)))
    examples = corners(label_matrix, plotted_pairs, texts)
    examples["word"] = _describe_targets(labels, examples["item"])
    pair_groups = examples.groupby(["first", "second"], sort=False)
    for pair_number, (_, pair_examples) in enumerate(pair_groups, 1):
        tables.append(_build_corner_table(f"corners-{pair_number}", pair_examples))
    title = "Correlations between properties"
    return Section("correlations", title, (summary,), tuple(tables), tuple(figures))


def _describe_targets(labels: pd.DataFrame, item_ids: pd.Series[str]) -> list[str]:
    """Return the lemma and function in `labels` of each of `item_ids`, such as `chase subj`."""
    items = labels[labels["item"].isin(item_ids)].drop_duplicates("item").set_index("item")
    cells = items.reindex(index=item_ids, columns=["lemma", "function"]).astype(object).fillna("")
    return [f"{lemma} {function}".strip() for lemma, function in cells.to_numpy()]


def _build_corner_table(table_id: str, examples: pd.DataFrame) -> Table:
    """Return the table with the id `table_id` of one pair's `examples`, without empty columns."""
    x_name, y_name = examples["first"].iloc[0], examples["second"].iloc[0]
    headings = {"corner": "Corner", "word": "Word", "text": "Sentence", "item": "Item"}
    headings |= {"first_label": f"{x_name} label", "second_label": f"{y_name} label"}
    examples = examples[[column for column in headings if (examples[column] != "").any()]]
    return Table.from_frame(table_id, f"Examples: {x_name} and {y_name}", examples, headings)
