"""The analyses of Reisinger et al. (2015) and of Govindarajan, Van Durme and White (2019).

Each module computes one analysis and builds its report section. This module holds the selection of
items, properties and data splits that they share. A `responses` parameter is `Responses.table`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.features.matrix import get_strings
from analysis.measures import Scales
from analysis.responses import Responses
from protocols.errors import InputError
from protocols.files import quote_value
from protocols.question_types import MeasurementLevel, Scale

PAPER_PROPERTIES = (
    "instigation",
    "volition",
    "awareness",
    "sentient",
    "change_of_location",
    "exists_as_physical",
    "created",
    "destroyed",
    "changes_possession",
    "change_of_state",
    "stationary",
)
"""The proto-role properties that the 2015 paper reports on."""
SPLIT_NAMES = ("train", "dev", "test")
HELD_OUT_FRACTION = 0.1


def get_items(responses: pd.DataFrame) -> pd.DataFrame:
    """Return the item columns of `responses`, with one row for each item, indexed by sorted id."""
    return Responses(responses, {}).items


def get_verb_tokens(items: pd.DataFrame) -> pd.Series[str]:
    """Return `SENTENCE:ROOT` for each of `items`, from those columns or its id; otherwise NaN."""
    verb_tokens = items.index.to_series().astype(str).str.extract(r"^(.+:\d+):\d+$", expand=False)
    if "sentence" in items and "root" in items:
        has_columns = (items["sentence"] != "") & items["root"].notna()
        column_tokens = items["sentence"].astype(str) + ":" + items["root"].astype(str)
        return verb_tokens.mask(has_columns, column_tokens)
    return verb_tokens


def has_grammatical_functions(responses: pd.DataFrame) -> bool:
    """Return whether any item of `responses` is a verb's argument with a grammatical function."""
    return "function" in responses and bool((responses["function"] != "").any())


def select_ordinal_scales(
    responses: pd.DataFrame, scales: Scales, property_names: Sequence[str] = ()
) -> dict[str, Scale]:
    """Return the scales of the ordinal properties to analyze.

    These are `property_names` if given. Otherwise they are the properties in `scales` with more
    than half as many `responses` as the most frequent property, restricted to PAPER_PROPERTIES if
    all of those qualify. A rare property, such as a pilot question, would leave few items with
    every rating. Raises InputError if one of `property_names` is not an ordinal property with
    responses.
    """
    response_counts = responses["property"].value_counts()
    ordinal_counts = {
        property_name: response_counts[property_name]
        for property_name, scale in scales.items()
        if response_counts.get(property_name, 0) and scale.level is MeasurementLevel.ORDINAL
    }
    if unknown_names := [
        property_name for property_name in property_names if property_name not in ordinal_counts
    ]:
        message = f"{quote_value(unknown_names[0])} is not a rated property"
        raise InputError(f"{message}; the study has {', '.join(ordinal_counts) or 'none'}")
    common_names = [
        ordinal_name
        for ordinal_name, response_count in ordinal_counts.items()
        if 2 * response_count > max(ordinal_counts.values())
    ]
    default_names = PAPER_PROPERTIES if set(PAPER_PROPERTIES) <= set(common_names) else common_names
    return {
        property_name: scales[property_name] for property_name in property_names or default_names
    }


def collapse_ratings(ratings: pd.Series[float], scale: Scale) -> pd.Series[float]:
    """Map `ratings` to the nearer bound of `scale`, except its midpoint: 1–5 becomes 1, 3 and 5."""
    min_rating, max_rating = scale.bounds
    midpoint = (min_rating + max_rating) / 2
    return ratings.mask(ratings < midpoint, min_rating).mask(ratings > midpoint, max_rating)


@dataclass(frozen=True)
class DataSplit:
    """A partition of items into train, dev and test."""

    assignment: pd.Series[str]
    """Each item's split, indexed by its id."""
    sampled_splits: tuple[str, ...]
    """The splits that the study lacked, and that were sampled from train."""

    @property
    def sizes(self) -> dict[str, int]:
        """The number of items in each split."""
        return {
            split_name: int((self.assignment == split_name).sum()) for split_name in SPLIT_NAMES
        }

    def format_summary(self) -> str:
        """Return the sentences that describe the partition in a report."""
        size_list = ", ".join(
            f"{item_count:,} {split_name}" for split_name, item_count in self.sizes.items()
        )
        split_names = " and ".join(self.sampled_splits)
        sampling_note = split_names and f" The sentences of {split_names} were drawn at random."
        return f"The items are {size_list}.{sampling_note}"


def split_items(items: pd.DataFrame, seed: int) -> DataSplit:
    """Partition `items` by their column `split`, and sample any missing split from train.

    A sampled split gets HELD_OUT_FRACTION of train's sentences, each with all of its items. If no
    item is in train, all items are repartitioned.

    `seed` seeds the sampling.
    """
    split = pd.Series(get_strings(items, "split"), items.index)
    split = split.where(split.isin(SPLIT_NAMES), "train")
    if not (split == "train").any():
        split[:] = "train"
    missing_splits = tuple(name for name in SPLIT_NAMES if not (split == name).any())
    sentence_ids = pd.Series(get_strings(items, "sentence"), items.index)
    id_prefix = get_verb_tokens(items).str.replace(r":[^:]*$", "", regex=True)
    sentence_ids = sentence_ids.where(sentence_ids != "", id_prefix.fillna(items.index.to_series()))
    id_pool = np.random.default_rng(seed).permutation(sorted(set(sentence_ids[split == "train"])))
    sample_size = max(1, round(HELD_OUT_FRACTION * len(id_pool)))
    for split_index, split_name in enumerate(missing_splits):
        is_sampled = sentence_ids.isin(id_pool[split_index * sample_size :][:sample_size])
        split = split.mask(is_sampled & (split == "train"), split_name)
    return DataSplit(split, missing_splits)


def format_names(names: Sequence[str], max_count: int = 10) -> str:
    """Return the first `max_count` of `names`, comma-separated, with an ellipsis for the rest."""
    return ", ".join(names[:max_count]) + (", …" if len(names) > max_count else "")
